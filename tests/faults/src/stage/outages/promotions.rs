//! The faults that end in a new primary.

use std::collections::HashMap;

use lock_checker::event::Event;
use lock_test_support::{Connection, Isolation, Sentinel, Server};

use super::repertoire::Sequel;
use super::{Outages, Target, poll_until};
use crate::history::now;
use crate::stage::network::{Barrier, Party, Path};
use crate::stage::servers::{Servers, restart_empty};
use crate::stage::{Stage, pause};

/// How a replica comes to be promoted. Behind a plain URL it is always by order.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Way {
    /// The Sentinels or the cluster find the primary down, and choose.
    Elected,
    /// `SENTINEL FAILOVER` or `CLUSTER FAILOVER`.
    Ordered,
    /// Likewise, but a cluster's replica does not ask its primary.
    Forced,
}

/// Keeps a node from its Sentinels or from the cluster bus, until it is dropped.
enum Exile<'a> {
    FromSentinels {
        _barrier: Barrier<'a>,
    },
    FromBus {
        _isolation: Isolation,
    },
    /// Behind a plain URL, nothing tells a node of a promotion anyway.
    Needless,
}

/// Has a cluster's primary serve through a partition for Redis's default of 15 s, until it is dropped.
struct LongTimeout<'a> {
    node: &'a Server,
    usual: String,
}

impl<'a> LongTimeout<'a> {
    const SETTING: &'static str = "cluster-node-timeout";

    fn set(node: &'a Server) -> Self {
        let (_, usual): (String, String) = node.query(&["CONFIG", "GET", Self::SETTING]);
        node.run(&["CONFIG", "SET", Self::SETTING, "15000"]);
        Self { node, usual }
    }
}

impl Drop for LongTimeout<'_> {
    fn drop(&mut self) {
        // A node that has restarted has the usual one again.
        let _ = self.node.try_query::<()>(&["CONFIG", "SET", Self::SETTING, &self.usual]);
    }
}

impl<'a> Outages<'a> {
    pub(super) fn kill_primary(&mut self, target: Target<'a>, sequel: Sequel) {
        let replica = self.any_replica(target);
        target.primary.kill();
        self.promote(target, replica, Way::Elected);
        self.linger(target, sequel);
        restart_empty(target.primary);
    }

    pub(super) fn fail_over(&mut self, target: Target<'a>, sequel: Sequel) {
        let replica = self.any_replica(target);
        self.promote(target, replica, Way::Ordered);
        self.linger(target, sequel);
    }

    pub(super) fn strand_primary(&mut self, target: Target<'a>, sequel: Sequel) {
        let replica = self.any_replica(target);
        let _cuts = self.cut_off_replicas(target);
        self.let_lag();
        self.promote(target, replica, Way::Forced);
        self.linger(target, sequel);
    }

    pub(super) fn promote_laggard(&mut self, target: Target<'a>, sequel: Sequel) {
        let mut replicas = self.stage.replicas(target.shard);
        self.random.shuffle(&mut replicas);
        let [laggard, loyal] = replicas[..] else { unreachable!("this fault needs two replicas") };
        let _timeout = self.long_timeout(target.primary);
        let _loyal_exiled = self.exile(loyal);
        self.await_sentinels_missing(loyal);
        let _lagging = self.cut_off(Party::Replica(laggard.port()), target.primary);
        self.let_lag();
        let _stranded = self.strand_a_worker(target.primary);
        let _primary_exiled = self.exile(target.primary);
        self.promote(target, laggard, Way::Forced);
        self.linger(target, sequel);
    }

    pub(super) fn partition(&mut self, target: Target<'a>, sequel: Sequel) {
        let replica = self.any_replica(target);
        let _timeout = self.long_timeout(target.primary);
        let _stranded = self.strand_a_worker(target.primary);
        let _cuts = self.cut_off_replicas(target);
        let _exiled = self.exile(target.primary);
        self.promote(target, replica, Way::Elected);
        self.linger(target, sequel);
    }

    fn let_lag(&mut self) {
        // Mostly too short for a pulse to have missed the replica.
        let lag = if self.random.u8(..3) == 0 { 1000..2000 } else { 100..200 };
        pause(&mut self.random, lag);
    }

    fn cut_off_replicas(&mut self, target: Target<'a>) -> Vec<Barrier<'a>> {
        let replicas = self.stage.replicas(target.shard);
        replicas.iter().map(|replica| self.cut_off(Party::Replica(replica.port()), target.primary)).collect()
    }

    /// Lets one worker reach no server but `primary`.
    fn strand_a_worker(&mut self, primary: &Server) -> Vec<Barrier<'a>> {
        let Stage { servers, recorder, .. } = self.stage;
        let worker = self.any_worker();
        recorder.record(Event::Stranded(worker));
        let others = servers.nodes().map(|(_, node)| node).filter(|node| node.port() != primary.port());
        others.chain(servers.sentinels()).map(|server| self.cut_off(Party::Worker(worker), server)).collect()
    }

    fn exile(&mut self, node: &Server) -> Exile<'a> {
        match &self.stage.servers {
            Servers::Sentinel(_) => Exile::FromSentinels { _barrier: self.cut_off(Party::Sentinel, node) },
            Servers::Cluster(cluster) => Exile::FromBus { _isolation: cluster.isolate(node) },
            Servers::Standalone(_) | Servers::Endpoint(_) => Exile::Needless,
        }
    }

    fn long_timeout(&self, primary: &'a Server) -> Option<LongTimeout<'a>> {
        matches!(self.stage.servers, Servers::Cluster(_)).then(|| LongTimeout::set(primary))
    }

    /// Until then a Sentinel might choose that replica.
    fn await_sentinels_missing(&self, replica: &Server) {
        let port = replica.address().port().to_string();
        let misses = |sentinel: &Server| {
            let replicas: Vec<HashMap<String, String>> = sentinel.query(&["SENTINEL", "REPLICAS", Sentinel::NAME]);
            replicas.iter().all(|listed| listed["port"] != port || listed["flags"].contains("s_down"))
        };
        poll_until(|| self.stage.servers.sentinels().iter().all(misses));
    }

    /// Returns when the authority names a new primary: `replica`, where there is a way to choose.
    /// An unsettled shard may have no node that can be promoted, and then it gives up.
    fn promote(&mut self, target: Target<'a>, replica: &'a Server, way: Way) {
        let stage = self.stage;
        let order = match (&stage.servers, way) {
            (Servers::Endpoint(_), _) => return self.move_url(target, replica),
            (_, Way::Elected) => None,
            (Servers::Sentinel(set), _) => self
                .random
                .choice(set.sentinels())
                .map(|sentinel| (sentinel, &["SENTINEL", "FAILOVER", Sentinel::NAME][..])),
            (_, Way::Ordered) => Some((replica, &["CLUSTER", "FAILOVER"][..])),
            (_, Way::Forced) => Some((replica, &["CLUSTER", "FAILOVER", "FORCE"][..])),
        };
        let mut unaccepted = order;
        poll_until(|| {
            let is_replaced = stage.authority.primary(target.shard) != target.primary.port();
            unaccepted.take_if(|(server, order)| is_replaced || server.try_query::<()>(order).is_ok());
            is_replaced
        });
    }

    fn move_url(&mut self, target: Target<'a>, replica: &Server) {
        let Stage { servers, network, authority, recorder, .. } = self.stage;
        let Servers::Endpoint(endpoint) = servers else { unreachable!("only a plain URL moves") };
        let before = now();
        endpoint.move_to(replica);
        authority.name(target.shard, replica.port(), before, recorder);
        // Like a load balancer, or like a change of DNS that one worker meets when it reconnects.
        if self.random.u8(..3) == 0 {
            endpoint.front.cut();
        } else {
            network.each(Path::between(Party::Worker(self.any_worker()), target.primary), Connection::cut);
        }
    }

    /// Keeps a fault in place after its promotion, for both sides to run bodies if they will.
    fn linger(&mut self, target: Target<'a>, sequel: Sequel) {
        let is_replaced = self.stage.authority.primary(target.shard) != target.primary.port();
        match sequel {
            Sequel::AfterHealing(_) => pause(&mut self.random, 0..1500),
            Sequel::BeforeHealing(fault) if is_replaced => {
                pause(&mut self.random, 0..1500);
                self.strike_again(fault, target);
                pause(&mut self.random, 2500..3000);
            }
            Sequel::BeforeHealing(_) | Sequel::None => pause(&mut self.random, 2500..3200),
        }
    }
}
