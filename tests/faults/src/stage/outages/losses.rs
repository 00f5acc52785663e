//! The faults that make a primary forget.

use std::time::{Duration, Instant};

use lock_checker::event::{Event, Fault, Shard, WorkerFault};
use lock_checker::key::Key;
use lock_test_support::Server;
use redis::{PubSub, RedisResult};

use super::{Outages, poll_until};
use crate::history::now;
use crate::stage::network::{Effect, Party, Path};
use crate::stage::servers::Servers;
use crate::stage::{Stage, canary, pause};

/// The cache has room for about as many entries as there are locks, so that both are evicted.
const CACHE_BYTES: u64 = 512 << 10;
const ENTRY_BYTES: usize = 16 << 10;
const ENTRY_PAUSE: Duration = Duration::from_millis(2);
/// A shard that is still waiting out an earlier loss may have few locks to evict.
const EVICTION_PATIENCE: Duration = Duration::from_secs(3);

pub fn flush(primary: &Server) {
    // It is refused by a node that has just been demoted.
    let _ = primary.try_query::<()>(&["FLUSHALL"]);
}

impl Outages<'_> {
    pub(super) fn crash(&mut self, primary: &Server, restart: fn(&Server)) {
        if self.random.bool() {
            restart(primary);
        } else {
            self.restart_unannounced(primary, restart);
        }
        if let Servers::Cluster(_) = self.stage.servers {
            // The outage is not over yet: a cluster's primary refuses writes for its first two seconds.
            poll_until(|| primary.query::<String>(&["CLUSTER", "INFO"]).contains("cluster_state:ok"));
        }
    }

    /// As after a power cut, one worker is not told that its connections have gone.
    fn restart_unannounced(&mut self, primary: &Server, restart: fn(&Server)) {
        let Stage { network, recorder, .. } = self.stage;
        let worker = self.any_worker();
        recorder.during(Fault::Worker(worker, WorkerFault::Silence), || {
            let _silent = network.block(Path::between(Party::Worker(worker), primary), Effect::Silence);
            restart(primary);
            pause(&mut self.random, 300..2500);
        });
    }

    pub(super) fn restore(&mut self, primary: &Server) {
        // It is refused while a replica syncs, and the snapshot is then older still, or missing.
        let _ = primary.try_query::<()>(&["SAVE"]);
        pause(&mut self.random, 100..1500);
        self.crash(primary, Server::restart);
    }

    pub(super) fn evict(&mut self, primary: &Server, shard: Shard) {
        let configure = |name, value: &str| primary.run(&["CONFIG", "SET", name, value]);
        let mut listener = primary.connection();
        let mut evictions = listener.as_pubsub();
        evictions.subscribe("__keyevent@0__:evicted").expect("listen for evictions");
        evictions.set_read_timeout(Some(ENTRY_PAUSE)).expect("set a timeout");
        configure("notify-keyspace-events", "Ee");

        let began_at = now();
        let used: u64 = primary.info("used_memory").expect("a primary reports its memory");
        let uncounted: u64 = primary.info("mem_not_counted_for_evict").unwrap_or(0);
        configure("maxmemory-policy", "volatile-lru");
        configure("maxmemory", &(used - uncounted + CACHE_BYTES).to_string());
        let record = |key| self.stage.recorder.record(Event::Evicted { key, after: began_at });
        let least_time = Duration::from_millis(self.random.u64(200..1500));
        // It ends early if the node is demoted meanwhile.
        let _ = fill_cache(primary, canary::key(shard), least_time, &mut evictions, record);

        configure("maxmemory", "0");
        configure("maxmemory-policy", "noeviction");
        configure("notify-keyspace-events", "");
        if let Servers::Sentinel(_) = self.stage.servers {
            // A Sentinel may have had it save the limit to its file.
            primary.run(&["CONFIG", "REWRITE"]);
        }
        evicted_locks(&mut evictions).for_each(record);
    }
}

/// Writes entries in the slot of `beside` for `least_time`, and on until a lock has been evicted.
fn fill_cache(
    primary: &Server,
    beside: &str,
    least_time: Duration,
    evictions: &mut PubSub<'_>,
    on_eviction: impl Fn(Key),
) -> RedisResult<()> {
    let mut cache = primary.try_connection()?;
    let value = vec![0_u8; ENTRY_BYTES];
    let began = Instant::now();
    let mut time = EVICTION_PATIENCE;
    for entry in (0_u32..).take_while(|_| began.elapsed() < EVICTION_PATIENCE) {
        let set = redis::cmd("SET").arg(format!("{beside}:{entry}")).arg(&value).arg("EX").arg(2).exec(&mut cache);
        set.or_else(|error| if error.code() == Some("OOM") { Ok(()) } else { Err(error) })?;
        for key in evicted_locks(evictions) {
            on_eviction(key);
            time = least_time;
        }
        if time < began.elapsed() {
            break;
        }
    }
    Ok(())
}

/// The workers' keys whose lock or marker the server has reported, until it has been quiet for a moment.
fn evicted_locks(evictions: &mut PubSub<'_>) -> impl Iterator<Item = Key> {
    let names = std::iter::from_fn(|| evictions.get_message().ok()?.get_payload::<String>().ok());
    names.filter_map(|name| Key::parse(&name[name.rfind('{')?..]))
}
