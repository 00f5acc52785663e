//! One run on one topology: start the servers and the workers, inject faults, look for leftovers.

mod crew;
mod network;
mod outages;
mod servers;
mod watch;

use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use fastrand::Rng;
use lock_checker::event::{Event, Shard};
use lock_checker::key::{GROUPS, Key, tag};

use self::crew::Crew;
use self::network::Network;
use self::outages::Outages;
use self::servers::Servers;
use crate::history::Recorder;
use crate::{Options, Topology};

const WARM_UP: Duration = Duration::from_secs(1);
/// Longer than any lease but those of the pool `Own`, and than the retries of a release.
const CLEAN_UP_TIME: Duration = Duration::from_secs(4);

struct Stage<'a> {
    options: &'a Options,
    history: &'a Path,
    recorder: Recorder,
    servers: Servers,
    network: Network,
    ends_at: Instant,
}

impl Stage<'_> {
    fn is_running(&self) -> bool {
        Instant::now() < self.ends_at
    }

    fn record_leftovers(&self) {
        for shard in (0..self.servers.shards()).map(Shard) {
            let names: Vec<String> = self.servers.roles(shard).0.query(&["KEYS", "lock:{*"]);
            for name in names {
                let key = Key::parse(&name["lock:".len()..]).unwrap_or_else(|| panic!("{name:?} is no worker's key"));
                self.recorder.record(Event::LeftBehind(key));
            }
        }
    }
}

pub fn run(options: &Options, topology: Topology, history: &Path) {
    let (servers, network) = (Servers::start(topology), Network::default());
    servers.nodes().map(|(_, node)| node).chain(servers.sentinels()).for_each(|server| network.watch(server));
    sleep(WARM_UP);
    servers.settle();
    let (recorder, ends_at) = (Recorder::open(history), Instant::now() + options.time);
    for group in 0..GROUPS {
        recorder.record(Event::Placed { group, shard: servers.shard_of(&tag(group)) });
    }
    let stage = &Stage { options, history, recorder, servers, network, ends_at };
    let mut random = Rng::with_seed(options.seed.wrapping_mul(3).wrapping_add(topology as u64));
    let (mut crew, outages) = (Crew::start(stage, random.fork()), Outages { stage, random });
    sleep(WARM_UP);

    let done = &AtomicBool::new(false);
    thread::scope(|scope| {
        for (shard, node) in stage.servers.nodes().filter(|_| topology != Topology::Standalone) {
            scope.spawn(move || watch::promotions(node, shard, &stage.recorder, done));
        }
        for sentinel in stage.servers.sentinels() {
            scope.spawn(|| watch::announcements(sentinel, &stage.recorder, done));
        }
        let lanes = [scope.spawn(|| crew.suffer_faults()), scope.spawn(|| outages.run())].map(|lane| lane.join());
        done.store(true, Relaxed);
        assert!(lanes.iter().all(Result::is_ok), "a fault could not be injected or healed");
    });
    crew.drain();
    sleep(CLEAN_UP_TIME);
    stage.record_leftovers();
}

fn pause(random: &mut Rng, millis: Range<u64>) {
    sleep(Duration::from_millis(random.u64(millis)));
}

/// Deals every card before any comes again, so that a short run has most kinds of fault.
struct Deck<T: 'static> {
    cards: &'static [T],
    left: Vec<T>,
    random: Rng,
}

impl<T: Copy> Deck<T> {
    fn new(cards: &'static [T], random: Rng) -> Self {
        Self { cards, left: Vec::new(), random }
    }

    fn draw(&mut self) -> T {
        if self.left.is_empty() {
            self.left = self.cards.to_vec();
        }
        self.left.swap_remove(self.random.usize(..self.left.len()))
    }
}
