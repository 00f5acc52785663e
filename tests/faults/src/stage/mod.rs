//! One run on one topology: start the servers and the workers, inject faults, look for leftovers.

mod authority;
mod canary;
mod crew;
mod deck;
mod endpoint;
mod network;
mod outages;
mod servers;

use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use fastrand::Rng;
use lock_checker::event::{Event, Shard};
use lock_checker::key::{GROUPS, Key, tag};
use lock_test_support::Server;

use self::authority::Authority;
use self::canary::Canary;
use self::crew::Crew;
use self::network::Network;
use self::outages::Outages;
use self::servers::Servers;
use crate::history::Recorder;
use crate::{Options, Topology};

/// A new server makes its first calls wait.
const WARM_UP: Duration = Duration::from_secs(2);
/// Lets the workers recover from the last fault before they stop.
const COOL_DOWN: Duration = Duration::from_secs(3);
/// Longer than any lease but those of the pool `Own`, and than the retries of a release.
const CLEAN_UP_TIME: Duration = Duration::from_secs(4);

struct Stage<'a> {
    options: &'a Options,
    history: &'a Path,
    recorder: Recorder,
    servers: Servers,
    network: Network,
    authority: Authority,
    ends_at: Instant,
}

impl Stage<'_> {
    fn is_running(&self) -> bool {
        Instant::now() < self.ends_at
    }

    /// The node that the authority names.
    fn primary(&self, shard: Shard) -> &Server {
        let port = self.authority.primary(shard);
        self.servers.nodes_of(shard).find(|node| node.port() == port).expect("the authority names a node")
    }

    /// The shard's other nodes, which are its replicas once it has settled.
    fn replicas(&self, shard: Shard) -> Vec<&Server> {
        let port = self.authority.primary(shard);
        self.servers.nodes_of(shard).filter(|node| node.port() != port).collect()
    }

    fn record_leftovers(&self) {
        for shard in (0..self.servers.shards()).map(Shard) {
            let names: Vec<String> = self.primary(shard).query(&["KEYS", "lock:{*"]);
            for name in names {
                let key = Key::parse(&name["lock:".len()..]).unwrap_or_else(|| panic!("{name:?} is no worker's key"));
                self.recorder.record(Event::LeftBehind(key));
            }
        }
    }
}

pub fn run(options: &Options, topology: Topology, history: &Path) {
    let servers = Servers::start(topology);
    let network = Network::between(&servers.all());
    servers.settle();
    let recorder = Recorder::open(history);
    for group in 0..GROUPS {
        recorder.record(Event::Placed { group, shard: servers.shard_of(&tag(group)) });
    }
    let authority = Authority::new(&servers);
    let ends_at = Instant::now() + WARM_UP + options.time;
    let stage = &Stage { options, history, recorder, servers, network, authority, ends_at };
    let mut random = Rng::with_seed(options.seed.wrapping_mul(5).wrapping_add(topology as u64));
    let mut crew = Crew::start(stage, random.fork());
    let outages = Outages::new(stage, topology, random);

    let done = &AtomicBool::new(false);
    let canaries: Vec<_> = (0..stage.servers.shards()).map(|shard| Canary::new(stage, Shard(shard))).collect();
    thread::scope(|scope| {
        for (shard, node) in stage.servers.nodes() {
            let canary = &canaries[usize::from(shard.0)];
            scope.spawn(move || canary.keep_on(node, done));
        }
        for voter in stage.servers.voters() {
            scope.spawn(move || authority::listen_to(voter, stage, done));
        }
        sleep(WARM_UP);
        let lanes = [scope.spawn(|| crew.suffer_faults()), scope.spawn(|| outages.run())].map(|lane| lane.join());
        sleep(COOL_DOWN);
        done.store(true, Relaxed);
        stage.servers.keep_logs(history);
        assert!(lanes.iter().all(Result::is_ok), "a fault could not be injected or healed");
    });
    crew.drain();
    sleep(CLEAN_UP_TIME);
    stage.record_leftovers();
}

fn pause(random: &mut Rng, millis: Range<u64>) {
    sleep(Duration::from_millis(random.u64(millis)));
}
