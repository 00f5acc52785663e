use std::ops::RangeInclusive;

use crate::proxy::{Bus, Gate};
use crate::server::{Role, host_list};
use crate::{Isolation, Port, Server, ServerConfig, wait_for, wait_until};

const PRIMARIES: usize = 3;
const SLOTS: usize = 16_384;
const DEFAULTS: [&str; 5] = [
    "cluster-enabled yes",
    "cluster-node-timeout 1500",
    "cluster-require-full-coverage no",
    "cluster-replica-validity-factor 0",
    "cluster-allow-replica-migration no",
];

/// A cluster of three primaries, which call a node down after 1.5 seconds.
#[derive(Debug)]
pub struct Cluster {
    nodes: Vec<Server>,
    ids: Vec<String>,
    bus: Bus,
    /// One for each node, or none unless they are proxied.
    gates: Vec<Gate>,
}

impl Cluster {
    /// Starts a cluster with this many replicas of each primary, and waits until it serves.
    pub fn start(replicas_each: usize) -> Self {
        Self::start_with(replicas_each, &Server::config())
    }

    /// Like [`start`](Self::start), configuring the nodes.
    pub fn start_with(replicas_each: usize, node: &ServerConfig) -> Self {
        let mut cluster = Self { nodes: Vec::new(), ids: Vec::new(), bus: Bus::default(), gates: Vec::new() };
        (0..PRIMARIES * (1 + replicas_each)).for_each(|_| cluster.start_node(node));
        cluster.form();
        cluster.wait_until_settled();
        cluster
    }

    fn start_node(&mut self, config: &ServerConfig) {
        let port = Port::reserve();
        let gate = config.proxied.then(|| self.bus.gate(port.cluster_bus()));
        let mut lines = DEFAULTS.map(String::from).to_vec();
        lines.extend(gate.iter().map(|gate| format!("cluster-announce-bus-port {}", gate.port())));
        let node = config.start_as(Role::ClusterNode, port, &lines);
        let id: String = node.query(&["CLUSTER", "MYID"]);
        self.gates.extend(gate.inspect(|gate| gate.open(&id)));
        self.nodes.push(node);
        self.ids.push(id);
    }

    fn form(&self) {
        for (index, primary) in self.nodes[..PRIMARIES].iter().enumerate() {
            let slots = index * SLOTS / PRIMARIES..(index + 1) * SLOTS / PRIMARIES;
            let slots: Vec<_> = slots.map(|slot| slot.to_string()).collect();
            let slots = slots.iter().map(String::as_str);
            primary.run(&["CLUSTER", "ADDSLOTS"].into_iter().chain(slots).collect::<Vec<_>>());
        }
        for (index, node) in self.nodes.iter().enumerate() {
            node.run(&["CLUSTER", "SET-CONFIG-EPOCH", &(index + 1).to_string()]);
            for (index, earlier) in self.nodes[..index].iter().enumerate() {
                let port = earlier.address().port().to_string();
                let bus_port = self.gates.get(index).map(|gate| gate.port().to_string());
                let order = ["CLUSTER", "MEET", "127.0.0.1", &port].into_iter().chain(bus_port.as_deref());
                node.run(&order.collect::<Vec<_>>());
            }
        }
        let replicas = || self.nodes.iter().enumerate().skip(PRIMARIES);
        for (index, replica) in replicas() {
            let order = ["CLUSTER", "REPLICATE", &self.ids[index % PRIMARIES]];
            wait_until("a replica to meet its primary", || replica.try_query::<()>(&order).is_ok());
        }
        for (index, replica) in replicas() {
            replica.wait_for_sync(&self.nodes[index % PRIMARIES]);
        }
    }

    /// `redis+cluster://<every node>`.
    pub fn url(&self) -> String {
        format!("{}+cluster://{}", self.nodes[0].scheme(), host_list(&self.nodes))
    }

    /// Every node. The first three began as the primaries.
    pub fn nodes(&self) -> &[Server] {
        &self.nodes
    }

    /// The slot of a Redis key, which includes the locker's prefix.
    pub fn slot(&self, key: &str) -> u16 {
        self.ask(&["CLUSTER", "KEYSLOT", key])
    }

    /// The primary that serves a Redis key, as the first node that is up sees it.
    pub fn owner(&self, key: &str) -> &Server {
        self.slot_owner(self.slot(key))
    }

    /// The primary that serves a slot, as the first node that is up sees it.
    pub fn slot_owner(&self, slot: u16) -> &Server {
        wait_for("the slot to have an owner", || self.select(|member| member.serves(slot)).pop())
    }

    /// The node that serves a slot according to `listing`, one node's answer to `CLUSTER NODES`.
    pub fn owner_in(&self, listing: &str, slot: u16) -> Option<&Server> {
        let owner = listing.lines().filter_map(member).find(|member| member.serves(slot))?;
        self.nodes.iter().find(|node| self.id(node) == owner.id)
    }

    /// The nodes that are primaries now.
    pub fn primaries(&self) -> Vec<&Server> {
        self.select(|member| member.primary.is_none())
    }

    /// The nodes that are replicas of `primary` now.
    pub fn replicas_of(&self, primary: &Server) -> Vec<&Server> {
        self.select(|member| member.primary.as_deref() == Some(self.id(primary)))
    }

    /// Has a replica of a running `primary` take over, and returns it once the cluster has settled.
    /// For an unplanned failover, kill or freeze the primary instead.
    pub fn failover(&self, primary: &Server) -> &Server {
        let heir = self.promote_replica(primary);
        self.wait_until_settled();
        heir
    }

    /// Like [`failover`](Self::failover), but returns as soon as the two have changed places.
    pub fn promote_replica(&self, primary: &Server) -> &Server {
        let heir = self.replicas_of(primary).pop().expect("the primary has no replica");
        heir.wait_for_sync(primary);
        let mut polls = 0..;
        wait_until("the replica's promotion", || {
            // An attempt lapses after five seconds, and a new order would restart one under way.
            if polls.next().is_some_and(|poll| poll % 500 == 0) {
                let _ = heir.try_query::<()>(&["CLUSTER", "FAILOVER"]);
            }
            heir.info::<String>("role").is_some_and(|role| role == "master")
        });
        wait_until("the primary to step down", || primary.info::<String>("role").is_some_and(|role| role == "slave"));
        // Redis 6.2 stays paused for ten seconds, and acknowledges none of its heir's writes meanwhile.
        primary.run(&["CLIENT", "UNPAUSE"]);
        heir
    }

    /// Holds all bus traffic to and from a node of a [`proxied`](ServerConfig::proxied) cluster, as a
    /// partition does, even if it restarts. Clients and replication come through [`Server::proxy`], and go on.
    ///
    /// Meanwhile this type's other methods go by what the other nodes see.
    #[track_caller]
    pub fn isolate(&self, node: &Server) -> Isolation {
        assert!(!self.gates.is_empty(), "the cluster is not proxied");
        self.bus.isolate(self.id(node))
    }

    /// Marks `slot` as moving to the primary `target`. No key has moved yet.
    pub fn begin_migration<'a>(&'a self, slot: u16, target: &'a Server) -> Migration<'a> {
        let source = self.slot_owner(slot);
        let slot = slot.to_string();
        target.run(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", self.id(source)]);
        source.run(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", self.id(target)]);
        Migration { cluster: self, slot, source, target }
    }

    /// Waits until all nodes that are up serve, and agree on roles and slots.
    pub fn wait_until_settled(&self) {
        wait_until("the cluster to settle", || {
            let mut views = self.nodes_on_the_bus().filter_map(|node| {
                let info: String = node.try_query(&["CLUSTER", "INFO"]).ok()?;
                let listing: String = node.try_query(&["CLUSTER", "NODES"]).ok()?;
                Some(info.contains("cluster_state:ok").then(|| members(&listing)))
            });
            let first = views.next().flatten();
            first.as_ref().is_some_and(|members| members.len() == self.nodes.len()) && views.all(|view| view == first)
        });
    }

    fn nodes_on_the_bus(&self) -> impl Iterator<Item = &Server> {
        self.nodes.iter().filter(|node| !self.bus.isolates(self.id(node)))
    }

    fn ask<T: redis::FromRedisValue>(&self, command: &[&str]) -> T {
        let answer = self.nodes_on_the_bus().find_map(|node| node.try_query(command).ok());
        answer.expect("no node of the cluster answers")
    }

    fn select(&self, wanted: impl Fn(&Member) -> bool) -> Vec<&Server> {
        let members = members(&self.ask::<String>(&["CLUSTER", "NODES"]));
        let is_wanted = |id: &str| members.iter().any(|member| member.id == id && wanted(member));
        self.nodes.iter().filter(|node| is_wanted(self.id(node))).collect()
    }

    fn id(&self, node: &Server) -> &str {
        let index = self.nodes.iter().position(|own| own.port() == node.port());
        &self.ids[index.expect("the server is not in this cluster")]
    }
}

/// A slot on its way between two primaries.
#[derive(Debug)]
#[must_use = "the slot stays half moved until `finish`"]
pub struct Migration<'a> {
    cluster: &'a Cluster,
    slot: String,
    source: &'a Server,
    target: &'a Server,
}

impl Migration<'_> {
    /// Moves one Redis key, if the source has it.
    pub fn move_key(&self, key: &str) {
        let port = self.target.port().to_string();
        let mut command = vec!["MIGRATE", "127.0.0.1", &port, key, "0", "10000", "REPLACE"];
        if let Some(password) = &self.target.password {
            command.extend(["AUTH", password]);
        }
        // The source redirects a command on a key that has expired meanwhile.
        if let Err(error) = self.source.try_query::<()>(&command) {
            assert_eq!(error.code(), Some("ASK"), "cannot move {key:?}: {error}");
        }
    }

    /// Moves every key of the slot.
    pub fn move_keys(&self) {
        wait_until("the slot to empty", || {
            let keys: Vec<String> = self.source.query(&["CLUSTER", "GETKEYSINSLOT", &self.slot, "1000"]);
            keys.iter().for_each(|key| self.move_key(key));
            keys.is_empty()
        });
    }

    /// Moves the remaining keys, gives the slot to the target and waits until the cluster knows.
    pub fn finish(self) {
        self.move_keys();
        for node in [self.target, self.source] {
            node.run(&["CLUSTER", "SETSLOT", &self.slot, "NODE", self.cluster.id(self.target)]);
        }
        self.cluster.wait_until_settled();
    }
}

/// A line of `CLUSTER NODES`.
#[derive(PartialEq)]
struct Member {
    id: String,
    primary: Option<String>,
    slots: Vec<RangeInclusive<u16>>,
}

impl Member {
    fn serves(&self, slot: u16) -> bool {
        self.slots.iter().any(|range| range.contains(&slot))
    }
}

fn members(listing: &str) -> Vec<Member> {
    let mut members: Vec<_> = listing.lines().filter_map(member).collect();
    members.sort_by(|a, b| a.id.cmp(&b.id));
    members
}

fn member(line: &str) -> Option<Member> {
    let fields: Vec<_> = line.split(' ').collect();
    let [id, _address, _flags, primary, _ping, _pong, _epoch, _link, slots @ ..] = &fields[..] else {
        return None;
    };
    // Slots in migration are listed again in brackets, which do not parse.
    let slots = slots.iter().filter_map(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(first.parse().ok()?..=last.parse().ok()?)
    });
    Some(Member { id: id.to_string(), primary: (*primary != "-").then(|| primary.to_string()), slots: slots.collect() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_follows_a_failover_and_a_migration() {
        let cluster = Cluster::start_with(1, &Server::config().proxied());
        let first = cluster.owner("key");
        first.run(&["SET", "key", "value"]);

        let heir = cluster.failover(first);
        assert_eq!(cluster.owner("key").port(), heir.port());

        let target = cluster.primaries().into_iter().find(|node| node.port() != heir.port()).unwrap();
        cluster.begin_migration(cluster.slot("key"), target).finish();
        assert_eq!(cluster.owner("key").port(), target.port());
        assert_eq!(target.query::<String>(&["GET", "key"]), "value");
    }

    #[test]
    fn an_isolated_node_is_cut_off_both_ways_until_it_is_healed() {
        let cluster = Cluster::start_with(0, &Server::config().proxied());
        let [cut_off, other, _] = cluster.nodes() else { panic!("a cluster has three primaries") };
        let suspects = |node: &Server| node.query::<String>(&["CLUSTER", "NODES"]).matches(",fail").count();
        let received = || {
            let info: redis::InfoDict = cut_off.query(&["CLUSTER", "INFO"]);
            info.get::<u64>("cluster_stats_messages_received")
        };

        let isolation = cluster.isolate(cut_off);
        wait_until("each side to miss the other", || (suspects(cut_off), suspects(other)) == (2, 1));
        cut_off.restart();
        wait_until("the restarted node to miss the others", || suspects(cut_off) == 2);
        assert_eq!((received(), suspects(other)), (Some(0), 1));

        drop(isolation);
        wait_until("the sides to meet again", || (suspects(cut_off), suspects(other)) == (0, 0));
    }
}
