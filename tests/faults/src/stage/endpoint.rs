//! A primary and its replicas behind one address, as a hosted service has them.

use std::sync::atomic::{AtomicU16, Ordering::SeqCst};

use lock_test_support::{Proxy, Server, ServerConfig};

pub struct Endpoint {
    /// Leads to the primary's own proxy.
    pub front: Proxy,
    pub nodes: Vec<Server>,
    primary_port: AtomicU16,
}

impl Endpoint {
    pub fn start(replicas: usize, config: &ServerConfig) -> Self {
        let nodes: Vec<_> = (0..=replicas).map(|_| config.start()).collect();
        Self { front: Proxy::to(nodes[0].proxy().port()), primary_port: nodes[0].port().into(), nodes }
    }

    /// Promotes a node and leads new connections to it. The others, and open connections, stay as they are.
    pub fn move_to(&self, node: &Server) {
        node.run(&["REPLICAOF", "NO", "ONE"]);
        self.primary_port.store(node.port(), SeqCst);
        self.front.redirect(node.proxy().port());
    }

    /// Has every other node follow the primary. One that has restarted follows nobody.
    pub fn attach_replicas(&self) {
        let primary_port = self.primary_port.load(SeqCst);
        let (primary, replicas): (Vec<_>, Vec<_>) = self.nodes.iter().partition(|node| node.port() == primary_port);
        for replica in replicas {
            replica.run(&["REPLICAOF", "127.0.0.1", &primary[0].proxy().port().to_string()]);
        }
    }
}
