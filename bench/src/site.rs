//! The servers that a workload runs on.

use std::time::Duration;

use anyhow::{Result, ensure};
use lock_test_support::{Cluster, Direction, Proxy, Server};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Servers {
    Loopback,
    Delayed,
    Replicated,
    Cluster,
}

pub enum Site {
    /// The primary comes first.
    Standalone {
        servers: Vec<Server>,
        proxy: Option<Proxy>,
    },
    Cluster(Cluster),
}

impl Site {
    pub fn start(kind: Servers) -> Self {
        if kind == Servers::Cluster {
            return Self::Cluster(Cluster::start(0));
        }
        let mut servers = vec![Server::start()];
        if kind == Servers::Replicated {
            servers.push(Server::start());
            servers[1].replica_of(&servers[0]);
            servers[1].wait_for_sync(&servers[0]);
        }
        let proxy = (kind == Servers::Delayed).then(|| {
            let proxy = Proxy::to(servers[0].port());
            proxy.delay(Direction::Replies, Duration::from_millis(1));
            proxy
        });
        Self::Standalone { servers, proxy }
    }

    pub fn servers(&self) -> &[Server] {
        match self {
            Self::Standalone { servers, .. } => servers,
            Self::Cluster(cluster) => cluster.nodes(),
        }
    }

    /// The URL of one server, as the peers take it.
    pub fn node_url(&self) -> String {
        match self {
            Self::Standalone { proxy: Some(proxy), .. } => proxy.url(),
            _ => self.servers()[0].url(),
        }
    }

    pub fn url(&self) -> String {
        match self {
            Self::Cluster(cluster) => cluster.url(),
            Self::Standalone { .. } => self.node_url(),
        }
    }

    /// A lock that skipped its release would look fast. Markers and minimum holds soon expire.
    pub fn check_no_lock_is_left(&self) -> Result<()> {
        let locks = || {
            self.servers()
                .iter()
                .flat_map(|server| server.query::<Vec<String>>(&["KEYS", "*run[0-9]*"]))
                .filter(|key| !key.starts_with("count:"))
                .count()
        };
        if locks() > 0 {
            std::thread::sleep(Duration::from_millis(300));
        }
        ensure!(locks() == 0, "locks were left in Redis");
        Ok(())
    }

    pub fn clear(&self) {
        let primaries = match self {
            Self::Standalone { servers, .. } => &servers[..1],
            Self::Cluster(cluster) => cluster.nodes(),
        };
        for server in primaries {
            // A flush would have each run wait out a new reign.
            let mut deletions = redis::pipe();
            for key in server.query::<Vec<String>>(&["KEYS", "*"]).iter().filter(|key| !key.contains("%%reign")) {
                deletions.del(key);
            }
            deletions.ping().exec(&mut server.connection()).expect("delete the keys");
        }
    }

    /// The CPU time that all its servers have used.
    pub fn cpu(&self) -> Duration {
        let used = |server: &Server| {
            ["used_cpu_sys", "used_cpu_user"].map(|field| server.info::<f64>(field).expect("INFO cpu"))
        };
        Duration::from_secs_f64(self.servers().iter().flat_map(used).sum())
    }
}
