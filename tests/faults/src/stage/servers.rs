//! The deployments, behind one face.

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::thread::{self, sleep};
use std::time::Duration;

use lock_checker::event::{Shard, Worker};
use lock_test_support::{Cluster, Sentinel, Server, wait_for, wait_until};

use super::crew::WORKERS;
use super::endpoint::Endpoint;
use crate::Topology;

const CLUSTER_SHARDS: u8 = 3;
const REPLICAS: usize = 2;
/// Not the usual name, so that `Server::restart` keeps the file.
const SNAPSHOT: &str = "snapshot.rdb";
/// Each question costs a connection, and some answers take seconds to change.
const POLL_PAUSE: Duration = Duration::from_millis(50);

pub enum Servers {
    Standalone(Box<Server>),
    Endpoint(Endpoint),
    Sentinel(Sentinel),
    Cluster(Cluster),
}

pub fn is_primary(node: &Server) -> bool {
    node.info::<String>("role").is_some_and(|role| role == "master")
}

pub fn restart_empty(node: &Server) {
    node.kill();
    // A node that has neither saved nor been a replica has none.
    let _ = fs::remove_file(node.dir().join(SNAPSHOT));
    node.restart();
}

/// A primary's offset, and the least that its replicas have acknowledged, if that many are online.
fn offsets(primary: &Server, replicas: usize) -> Option<(u64, u64)> {
    let (_, written, online): (String, u64, Vec<(String, u16, u64)>) = primary.try_query(&["ROLE"]).ok()?;
    let acknowledged = online.iter().map(|&(.., acknowledged)| acknowledged).min()?;
    (online.len() == replicas).then_some((written, acknowledged))
}

impl Servers {
    pub fn start(topology: Topology) -> Self {
        let users = (0..WORKERS).map(|worker| format!("user {} on nopass ~* &* +@all", Worker(worker).user()));
        let config = users.fold(Server::config().proxied(), |config, user| config.set(user));
        let node = config.clone().set(format!("dbfilename {SNAPSHOT}"));
        match topology {
            Topology::Standalone => Self::Standalone(Box::new(node.start())),
            Topology::Pair => Self::Endpoint(Endpoint::start(1, &node)),
            Topology::Trio => Self::Endpoint(Endpoint::start(REPLICAS, &node)),
            Topology::Sentinel => {
                let set = Sentinel::start_with(REPLICAS, &node, &config);
                set.sentinels().iter().for_each(hurry_sentinel);
                Self::Sentinel(set)
            }
            Topology::Cluster => Self::Cluster(Cluster::start_with(REPLICAS, &node)),
        }
    }

    pub fn url(&self, worker: Worker, settings: &[&str]) -> String {
        let user = worker.user();
        let (url, login) = match self {
            Self::Standalone(server) => (server.url(), None),
            Self::Endpoint(endpoint) => (endpoint.front.url(), None),
            Self::Sentinel(set) => (set.url(), Some(format!("sentinel_username={user}&sentinel_password=any"))),
            Self::Cluster(cluster) => (cluster.url(), None),
        };
        let query: Vec<_> = login.as_deref().into_iter().chain(settings.iter().copied()).collect();
        let url = url.replacen("://", &format!("://{user}:any@"), 1);
        if query.is_empty() { url } else { format!("{url}?{}", query.join("&")) }
    }

    pub fn shards(&self) -> u8 {
        if matches!(self, Self::Cluster(_)) { CLUSTER_SHARDS } else { 1 }
    }

    /// Every data node, with the shard that it always belongs to.
    pub fn nodes(&self) -> impl Iterator<Item = (Shard, &Server)> {
        let nodes = match self {
            Self::Standalone(server) => std::slice::from_ref(&**server),
            Self::Endpoint(endpoint) => &endpoint.nodes,
            Self::Sentinel(set) => set.nodes(),
            Self::Cluster(cluster) => cluster.nodes(),
        };
        (0..self.shards()).map(Shard).cycle().zip(nodes)
    }

    /// The data nodes and the Sentinels.
    pub fn all(&self) -> Vec<&Server> {
        self.nodes().map(|(_, node)| node).chain(self.sentinels()).collect()
    }

    pub fn nodes_of(&self, shard: Shard) -> impl Iterator<Item = &Server> {
        self.nodes().filter(move |(own, _)| *own == shard).map(|(_, node)| node)
    }

    /// The servers that may have a say in who is a primary.
    pub fn voters(&self) -> &[Server] {
        if let Self::Cluster(cluster) = self { cluster.nodes() } else { self.sentinels() }
    }

    pub fn sentinels(&self) -> &[Server] {
        if let Self::Sentinel(set) = self { set.sentinels() } else { &[] }
    }

    /// The shard that serves a Redis key.
    pub fn shard_of(&self, key: &str) -> Shard {
        let Self::Cluster(cluster) = self else { return Shard(0) };
        let owner = cluster.owner(key).port();
        self.nodes().find(|(_, node)| node.port() == owner).expect("a node owns the key").0
    }

    /// A shard's primary, once only one node calls itself that.
    pub fn sole_primary(&self, shard: Shard) -> &Server {
        wait_for("a shard to have one primary", || {
            let primaries: Vec<_> = self.nodes_of(shard).filter(|node| is_primary(node)).collect();
            if let [primary] = primaries[..] {
                return Some(primary);
            }
            sleep(POLL_PAUSE);
            None
        })
    }

    /// Whether a primary is still suspected, and so may be replaced although its fault has been healed.
    fn may_fail_over(&self) -> bool {
        sleep(POLL_PAUSE);
        match self {
            Self::Standalone(_) | Self::Endpoint(_) => false,
            Self::Sentinel(set) => set.sentinels().iter().any(|sentinel| {
                let master: HashMap<String, String> = sentinel.query(&["SENTINEL", "MASTER", Sentinel::NAME]);
                master["flags"] != "master"
            }),
            Self::Cluster(cluster) => {
                cluster.nodes().iter().any(|node| node.query::<String>(&["CLUSTER", "NODES"]).contains("master,fail"))
            }
        }
    }

    /// Online is not enough: a primary may hold its stream back for another second.
    fn await_replicas(&self, shard: Shard) {
        let replicas = self.nodes_of(shard).count() - 1;
        if replicas == 0 {
            return;
        }
        let mut goal = None;
        wait_until("every replica to acknowledge", || {
            sleep(POLL_PAUSE);
            let primary = self.sole_primary(shard);
            goal.take_if(|(port, _)| *port != primary.port());
            offsets(primary, replicas)
                .is_some_and(|(written, acknowledged)| goal.get_or_insert((primary.port(), written)).1 <= acknowledged)
        });
    }

    /// Copies each server's log to `<history>.<port>.log`.
    pub fn keep_logs(&self, history: &Path) {
        for server in self.all() {
            let copy = history.with_extension(format!("{}.log", server.port()));
            fs::copy(server.dir().join("server.log"), copy).expect("copy a server's log");
        }
    }

    /// Does for a plain URL what Sentinels and clusters do by themselves.
    pub fn reattach(&self) {
        if let Self::Endpoint(endpoint) = self {
            endpoint.attach_replicas();
        }
    }

    /// Waits until every shard could survive a failover again.
    pub fn settle(&self) {
        self.reattach();
        wait_until("failovers to end", || !self.may_fail_over());
        // Side by side, since a replica acknowledges only once a second unless it is asked to.
        thread::scope(|scope| {
            for shard in (0..self.shards()).map(Shard) {
                scope.spawn(move || self.await_replicas(shard));
            }
        });
        match self {
            Self::Standalone(_) | Self::Endpoint(_) => {}
            Self::Sentinel(set) => set.wait_until_settled(),
            Self::Cluster(cluster) => cluster.wait_until_settled(),
        }
    }
}

/// Has a Sentinel look at its nodes every second instead of every ten, so that more faults fit
/// in a run. Redis 6.2 cannot, and is only slower.
pub fn hurry_sentinel(sentinel: &Server) {
    let _ = sentinel.try_query::<()>(&["SENTINEL", "DEBUG", "INFO-PERIOD", "1000", "PUBLISH-PERIOD", "500"]);
}
