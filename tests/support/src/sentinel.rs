use std::collections::HashMap;

use crate::server::{Role, host_list};
use crate::{Port, Server, ServerConfig, wait_for, wait_until};

const NAME: &str = Sentinel::NAME;

/// A primary, its replicas and three Sentinels, which call a server down after a second.
#[derive(Debug)]
pub struct Sentinel {
    sentinels: Vec<Server>,
    nodes: Vec<Server>,
}

impl Sentinel {
    /// The name under which the Sentinels know the primary.
    pub const NAME: &str = "locks";

    /// Starts a set with this many replicas, ready to fail over.
    pub fn start(replicas: usize) -> Self {
        Self::start_with(replicas, &Server::config(), &Server::config())
    }

    /// Like [`start`](Self::start), configuring the data nodes and the Sentinels.
    pub fn start_with(replicas: usize, node: &ServerConfig, sentinel: &ServerConfig) -> Self {
        let nodes: Vec<_> = (0..=replicas).map(|_| node.start()).collect();
        for replica in &nodes[1..] {
            replica.replica_of(&nodes[0]);
        }
        let ports = [(); 3].map(|()| Port::reserve());
        let numbers = ports.each_ref().map(Port::number);
        let sentinels = ports.into_iter().map(|port| {
            let lines = sentinel_config(port.number(), &numbers, &nodes);
            sentinel.start_as(Role::Sentinel, port, &lines)
        });
        let set = Self { sentinels: sentinels.collect(), nodes };
        set.sentinels.iter().for_each(shorten_tilt);
        set.wait_until_settled();
        set
    }

    /// `redis+sentinel://<the Sentinels>/<NAME>`.
    pub fn url(&self) -> String {
        format!("{}+sentinel://{}/{NAME}", self.sentinels[0].scheme(), host_list(&self.sentinels))
    }

    /// The data nodes. The first began as the primary.
    pub fn nodes(&self) -> &[Server] {
        &self.nodes
    }

    /// The Sentinels.
    pub fn sentinels(&self) -> &[Server] {
        &self.sentinels
    }

    /// The primary, once all Sentinels that are up name the same one.
    pub fn primary(&self) -> &Server {
        wait_for("the Sentinels to agree", || {
            let mut named = self.sentinels.iter().filter_map(|sentinel| {
                let question = ["SENTINEL", "GET-MASTER-ADDR-BY-NAME", NAME];
                sentinel.try_query(&question).ok().map(|(_, port): (String, u16)| port)
            });
            let port = named.next().filter(|&first| named.all(|port| port == first))?;
            self.nodes.iter().find(|node| node.address().port() == port)
        })
    }

    /// The nodes other than the [`primary`](Self::primary).
    pub fn replicas(&self) -> Vec<&Server> {
        let primary = self.primary().port();
        self.nodes.iter().filter(|node| node.port() != primary).collect()
    }

    /// Forces a failover and returns the new primary. The old one goes on taking writes until the
    /// Sentinels demote it, some ten seconds later.
    pub fn failover(&self) -> &Server {
        let old = self.primary().port();
        wait_until("a Sentinel to begin a failover", || {
            let order = ["SENTINEL", "FAILOVER", NAME];
            self.sentinels.iter().any(|sentinel| sentinel.try_query::<()>(&order).is_ok())
        });
        wait_for("a new primary", || Some(self.primary()).filter(|new| new.port() != old))
    }

    /// Waits until every Sentinel sees every other node as a healthy replica of the primary.
    pub fn wait_until_settled(&self) {
        let is_healthy =
            |replica: &&HashMap<String, String>| replica["flags"] == "slave" && replica["master-link-status"] == "ok";
        for sentinel in &self.sentinels {
            wait_until("a Sentinel to see every replica", || {
                let replicas: Vec<_> = sentinel.query(&["SENTINEL", "REPLICAS", NAME]);
                replicas.iter().filter(is_healthy).count() == self.nodes.len() - 1
            });
        }
    }
}

/// A Sentinel that stalls for two seconds, as on a busy machine, enters TILT mode and starts no
/// failover until it has gone thirty without a stall. This makes that one, except on Redis 6.2.
fn shorten_tilt(sentinel: &Server) {
    let _ = sentinel.try_query::<()>(&["SENTINEL", "DEBUG", "TILT-PERIOD", "1000"]);
}

/// Names the replicas and the other Sentinels, which would take seconds to discover.
fn sentinel_config(own_port: u16, sentinel_ports: &[u16], nodes: &[Server]) -> Vec<String> {
    let id = |port: u16| format!("{port:040}");
    let mut lines = vec![
        format!("sentinel myid {}", id(own_port)),
        format!("sentinel monitor {NAME} 127.0.0.1 {} 2", nodes[0].address().port()),
        format!("sentinel down-after-milliseconds {NAME} 1000"),
        format!("sentinel failover-timeout {NAME} 3000"),
    ];
    if let Some(password) = &nodes[0].password {
        lines.push(format!("sentinel auth-pass {NAME} {password:?}"));
    }
    for replica in &nodes[1..] {
        lines.push(format!("sentinel known-replica {NAME} 127.0.0.1 {}", replica.address().port()));
    }
    for &port in sentinel_ports.iter().filter(|&&port| port != own_port) {
        lines.push(format!("sentinel known-sentinel {NAME} 127.0.0.1 {port} {}", id(port)));
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_follows_a_failover() {
        let node = Server::config().proxied().password("secret");
        let set = Sentinel::start_with(1, &node, &Server::config());
        set.primary().run(&["SET", "key", "value"]);
        set.replicas()[0].wait_for_sync(set.primary());

        let heir = set.failover();
        assert_eq!(heir.info::<String>("role").unwrap(), "master");
        assert_eq!(heir.port(), set.nodes()[1].port());
        assert_eq!(heir.query::<String>(&["GET", "key"]), "value");
    }
}
