//! The faults that befall the servers. Each is healed before the next begins.

use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;
use lock_checker::event::ServerFault::{self, *};
use lock_checker::event::{Event, Fault, Shard, Worker, WorkerFault};
use lock_checker::key::{GROUPS, tag};
use lock_test_support::{Cluster, Direction, Server};

use super::crew::WORKERS;
use super::network::{Barrier, Effect, Party, Path};
use super::servers::{Servers, hurry_sentinel, is_primary};
use super::{Deck, Stage, pause};

/// Sentinels that have just tried a failover wait six seconds before they try another.
const PROMOTION_PATIENCE: Duration = Duration::from_secs(15);

fn faults(servers: &Servers) -> &'static [ServerFault] {
    match servers {
        Servers::Standalone(_) => &[Delay, Cut, Silence, Freeze, Crash, Crash],
        Servers::Sentinel(_) => &[
            Delay,
            Cut,
            Silence,
            Freeze,
            Crash,
            KillPrimary,
            KillReplica,
            KillSentinel,
            Failover,
            CutReplica,
            StrandPrimary,
            Partition,
            Partition,
        ],
        Servers::Cluster(_) => &[
            Delay,
            Cut,
            Silence,
            Freeze,
            Crash,
            KillPrimary,
            KillReplica,
            Failover,
            CutReplica,
            StrandPrimary,
            StrandPrimary,
            Partition,
            Partition,
            MoveSlot,
            MoveSlot,
        ],
    }
}

pub struct Outages<'a> {
    pub stage: &'a Stage<'a>,
    pub random: Rng,
}

impl<'a> Outages<'a> {
    pub fn run(mut self) {
        let Stage { servers, recorder, .. } = self.stage;
        let mut deck = Deck::new(faults(servers), self.random.fork());
        let roles = || servers.nodes().map(|(_, node)| is_primary(node)).collect::<Vec<_>>();
        let mut settled = roles();
        while self.stage.is_running() {
            pause(&mut self.random, 0..900);
            // A busy machine causes failovers of its own. A fault on top of one would
            // find a primary without a replica, for which nothing is promised.
            while roles() != settled {
                settled = roles();
                servers.settle();
            }
            let (fault, group) = (deck.draw(), self.random.u8(..GROUPS));
            let shard = servers.shard_of(&tag(group));
            let (primary, replica) = servers.roles(shard);
            recorder.during(Fault::Server(shard, fault), || {
                self.inject(fault, shard, group, primary, replica);
                settled = roles();
                servers.settle();
            });
        }
    }

    fn inject(&mut self, fault: ServerFault, shard: Shard, group: u8, primary: &Server, replica: Option<&Server>) {
        let Stage { servers, network, recorder, .. } = self.stage;
        let replica = || replica.expect("this fault needs a replica");
        match fault {
            Delay => {
                let direction = if self.random.bool() { Direction::Requests } else { Direction::Replies };
                primary.proxy().delay(direction, Duration::from_millis(1 << self.random.u8(2..=8)));
                pause(&mut self.random, 500..1500);
                primary.proxy().delay(direction, Duration::ZERO);
            }
            Cut => primary.proxy().cut(),
            Silence => {
                let _silent = network.block(Path::to(primary), Effect::Silence);
                pause(&mut self.random, 100..2000);
            }
            Freeze => {
                primary.freeze();
                pause(&mut self.random, 100..if servers.shards() > 1 { 3500 } else { 2200 });
                primary.resume();
            }
            Crash if self.random.bool() => primary.restart(),
            // As after a power cut, one worker is not told that its connections have gone.
            Crash => {
                let worker = Worker(self.random.u8(..WORKERS));
                recorder.during(Fault::Worker(worker, WorkerFault::Silence), || {
                    let _silent = network.block(Path::between(Party::Worker(worker), primary), Effect::Silence);
                    primary.restart();
                    pause(&mut self.random, 300..900);
                });
            }
            KillPrimary => {
                primary.kill();
                self.await_promotion(replica(), || {});
                primary.restart();
            }
            KillReplica => {
                replica().kill();
                pause(&mut self.random, 100..2000);
                replica().restart();
            }
            KillSentinel => {
                let sentinel = self.random.choice(servers.sentinels()).expect("there are Sentinels");
                sentinel.kill();
                pause(&mut self.random, 100..1000);
                sentinel.restart();
                hurry_sentinel(sentinel);
            }
            Failover => self.promote(replica(), &["CLUSTER", "FAILOVER"]),
            CutReplica => {
                let _cut = self.cut_off(Party::Replica, primary);
                pause(&mut self.random, 100..2000);
            }
            StrandPrimary => {
                let _cut = self.cut_off(Party::Replica, primary);
                // Mostly too soon for the library to have stopped asking for acknowledgements.
                let lag = if self.random.u8(..3) == 0 { 1000..2000 } else { 100..200 };
                pause(&mut self.random, lag);
                self.promote(replica(), &["CLUSTER", "FAILOVER", "FORCE"]);
            }
            Partition => {
                let stranded = Worker(self.random.u8(..WORKERS));
                recorder.record(Event::Stranded(stranded));
                let mut barriers = vec![self.cut_off(Party::Sentinel, primary), self.cut_off(Party::Replica, primary)];
                let _isolated =
                    if let Servers::Cluster(cluster) = servers { Some(cluster.isolate(primary)) } else { None };
                let others = servers.nodes().map(|(_, node)| node).filter(|node| node.port() != primary.port());
                let far_side = servers.sentinels().iter().chain(others);
                barriers.extend(far_side.map(|server| self.cut_off(Party::Worker(stranded), server)));
                self.await_promotion(replica(), || {});
            }
            MoveSlot => {
                let Servers::Cluster(cluster) = servers else { unreachable!("only a cluster has slots") };
                let target = Shard((shard.0 + self.random.u8(1..servers.shards())) % servers.shards());
                self.move_slot(cluster, group, servers.roles(target).0);
                recorder.record(Event::Placed { group, shard: target });
            }
        }
    }

    /// A partition either swallows traffic or refuses it. Only a refusal shows in `INFO` at once.
    fn cut_off(&mut self, party: Party, server: &Server) -> Barrier<'a> {
        let effect = if self.random.bool() { Effect::Silence } else { Effect::Refuse };
        self.stage.network.block(Path::between(party, server), effect)
    }

    fn promote(&mut self, replica: &Server, cluster_order: &[&str]) {
        let (orderer, order) = match self.random.choice(self.stage.servers.sentinels()) {
            Some(sentinel) => (sentinel, &["SENTINEL", "FAILOVER", lock_test_support::Sentinel::NAME][..]),
            None => (replica, cluster_order),
        };
        let mut accepted = false;
        self.await_promotion(replica, || accepted = accepted || orderer.try_query::<()>(order).is_ok());
    }

    /// Keeps the fault in place for a while after it, for both sides to grant locks if they will.
    fn await_promotion(&mut self, replica: &Server, mut urge: impl FnMut()) {
        let started = Instant::now();
        while !is_primary(replica) && started.elapsed() < PROMOTION_PATIENCE {
            urge();
            sleep(Duration::from_millis(100));
        }
        pause(&mut self.random, 1000..1500);
    }

    fn move_slot(&mut self, cluster: &Cluster, group: u8, target: &Server) {
        let migration = cluster.begin_migration(cluster.slot(&tag(group)), target);
        pause(&mut self.random, 0..400);
        migration.move_keys();
        pause(&mut self.random, 0..400);
        migration.finish();
    }
}
