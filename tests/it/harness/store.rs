use std::any::Any;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use lock_test_support::{Cluster, HaProxy, Sentinel};

use super::{Locker, PATIENCE, Server, connect, queued};

// Shared by every test, each under a prefix of its own. The long timeouts keep a busy machine
// from causing a failover.
static STANDALONE: LazyLock<Server> = LazyLock::new(|| match Standalone::chosen() {
    Standalone::Kvrocks => Server::config().kvrocks().start(),
    Standalone::Redis | Standalone::BehindHaProxy => Server::start(),
});
static HAPROXY: LazyLock<HaProxy> = LazyLock::new(|| HaProxy::to(&STANDALONE));
static SENTINEL: LazyLock<Sentinel> = LazyLock::new(|| {
    let patient = format!("sentinel down-after-milliseconds {} 60000", Sentinel::NAME);
    Sentinel::start_with(1, &Server::config(), &Server::config().set(patient))
});
static CLUSTER: LazyLock<Cluster> =
    LazyLock::new(|| Cluster::start_with(1, &Server::config().set("cluster-node-timeout 15000")));

#[derive(Clone, Copy, PartialEq)]
pub enum Topology {
    Memory,
    Standalone,
    Sentinel,
    Cluster,
}

/// What the `standalone` cases run on. `tests/compatible` sets the variable.
#[derive(Clone, Copy, PartialEq)]
enum Standalone {
    Redis,
    BehindHaProxy,
    Kvrocks,
}

impl Standalone {
    fn chosen() -> Self {
        match std::env::var("LOCK_TEST_STANDALONE").as_deref() {
            Err(_) => Self::Redis,
            Ok("haproxy") => Self::BehindHaProxy,
            Ok("kvrocks") => Self::Kvrocks,
            Ok(other) => panic!("LOCK_TEST_STANDALONE is {other:?}, not haproxy or kvrocks"),
        }
    }
}

/// An empty place to lock in.
pub struct Store {
    /// Two processes' lockers. In memory, where there is only one process, they are the same.
    pub here: Locker,
    pub there: Locker,
    topology: Topology,
    prefix: String,
}

impl Store {
    /// Runs a test of the contract.
    pub fn test(topology: Topology, test: impl AsyncFnOnce(&Store)) {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
        runtime.unwrap().block_on(async {
            let store = Self::new(topology).await;
            tokio::time::timeout(2 * PATIENCE, test(&store)).await.expect("the test hangs");
        });
    }

    async fn new(topology: Topology) -> Self {
        static TESTS: AtomicUsize = AtomicUsize::new(0);
        let prefix = format!("test{}:", TESTS.fetch_add(1, SeqCst));
        let memory = Locker::in_memory();
        let mut store = Self { here: memory.clone(), there: memory, topology, prefix };
        store.here = store.another().await;
        store.there = store.another().await;
        store
    }

    /// One more process's locker.
    pub async fn another(&self) -> Locker {
        match self.topology {
            Topology::Memory => self.here.clone(),
            _ => connect(self.url()).await,
        }
    }

    /// The lockers of both processes, alternating, `count` in all.
    pub fn callers(&self, count: usize) -> impl Iterator<Item = Locker> {
        [self.here.clone(), self.there.clone()].into_iter().cycle().take(count)
    }

    pub fn url(&self) -> String {
        let base = match self.topology {
            Topology::Memory => panic!("the in-memory store has no URL"),
            Topology::Standalone if Standalone::chosen() == Standalone::BehindHaProxy => HAPROXY.url(),
            Topology::Standalone => STANDALONE.url(),
            Topology::Sentinel => SENTINEL.url(),
            Topology::Cluster => CLUSTER.url(),
        };
        // Each prefix has a reign of its own, which every test would have to wait out.
        format!("{base}?prefix={}&restart_grace=0s", self.prefix)
    }

    /// Takes the key from its holder without a word.
    pub fn lose(&self, key: &str) {
        match self.here.controls() {
            Some(controls) => controls.lose(key),
            None => assert_eq!(self.redis::<u8>("DEL", key, &[]), 1),
        }
    }

    /// Holds the key as another kind of client would, until the result is dropped.
    pub fn hold_elsewhere(&self, key: &str) -> Box<dyn Any> {
        struct Foreign(&'static Server, String);
        impl Drop for Foreign {
            fn drop(&mut self) {
                self.0.run(&["DEL", &self.1]);
            }
        }
        if let Some(controls) = self.here.controls() {
            return Box::new(controls.hold_elsewhere(key));
        }
        assert!(self.redis::<bool>("SET", key, &["foreign", "NX", "PX", "600000"]));
        Box::new(Foreign(self.owner(key), self.redis_key(key)))
    }

    /// Waits until `count` processes have queued. In memory, a call's first poll queues it.
    pub async fn queued(&self, key: &str, count: usize) {
        if self.topology != Topology::Memory {
            queued(&self.here, key, count).await;
        }
    }

    /// Runs a command on a lock's Redis key.
    pub fn redis<T: redis::FromRedisValue>(&self, command: &str, key: &str, arguments: &[&str]) -> T {
        self.owner(key).query(&[&[command, &self.redis_key(key)], arguments].concat())
    }

    /// What this test has in Redis, other than token counters and reign records.
    pub fn leftovers(&self) -> Vec<String> {
        let primaries = match self.topology {
            Topology::Cluster => CLUSTER.primaries(),
            _ => vec![self.owner("")],
        };
        let pattern = self.redis_key("*");
        let keys = primaries.iter().flat_map(|node| node.query::<Vec<String>>(&["KEYS", &pattern]));
        let lasting = ["%%token", "%%reign"].map(|name| self.redis_key(name));
        keys.filter(|key| !lasting.iter().any(|name| key.starts_with(name))).collect()
    }

    fn redis_key(&self, key: &str) -> String {
        format!("{}{key}", self.prefix)
    }

    fn owner(&self, key: &str) -> &'static Server {
        match self.topology {
            Topology::Memory => panic!("the in-memory store has no server"),
            Topology::Standalone => &STANDALONE,
            Topology::Sentinel => SENTINEL.primary(),
            Topology::Cluster => CLUSTER.owner(&self.redis_key(key)),
        }
    }
}
