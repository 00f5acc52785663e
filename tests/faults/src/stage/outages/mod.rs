//! The faults that befall the servers: which comes when, and those that neither promote nor lose data.

mod losses;
mod promotions;
mod repertoire;

use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;
use lock_checker::event::ServerFault::{self, *};
use lock_checker::event::{Event, Fault, REPLICAS_STOPPED_FOR, Shard, Worker};
use lock_checker::key::{GROUPS, tag};
use lock_test_support::{Direction, Server};

use self::repertoire::Sequel;
use super::crew::WORKERS;
use super::deck::Deck;
use super::network::{Barrier, Effect, Party, Path};
use super::servers::{Servers, hurry_sentinel, is_primary, restart_empty};
use super::{Stage, pause};
use crate::Topology;

/// Sentinels that have just tried a failover wait six seconds before they try another.
const POLL_PATIENCE: Duration = Duration::from_secs(10);
const POLL_PAUSE: Duration = Duration::from_millis(20);

pub struct Outages<'a> {
    stage: &'a Stage<'a>,
    faults: Deck<ServerFault>,
    sequels: Deck<Sequel>,
    random: Rng,
}

/// Where a fault strikes.
#[derive(Clone, Copy)]
struct Target<'a> {
    group: u8,
    shard: Shard,
    primary: &'a Server,
}

impl<'a> Outages<'a> {
    pub fn new(stage: &'a Stage<'a>, topology: Topology, mut random: Rng) -> Self {
        let chosen = &stage.options.faults;
        let faults = Deck::new(repertoire::faults(topology, chosen), random.fork());
        let sequels = Deck::new(repertoire::sequels(chosen), random.fork());
        Self { stage, faults, sequels, random }
    }

    pub fn run(mut self) {
        let Stage { servers, recorder, .. } = self.stage;
        let roles = || servers.nodes().map(|(_, node)| is_primary(node)).collect::<Vec<_>>();
        let mut settled = roles();
        while self.stage.is_running() {
            pause(&mut self.random, 0..900);
            // A busy machine causes failovers of its own, and most faults need to know who is who.
            while roles() != settled {
                settled = roles();
                servers.settle();
            }
            let (fault, group) = (self.faults.draw(), self.random.u8(..GROUPS));
            let shard = servers.shard_of(&tag(group));
            let target = Target { group, shard, primary: self.stage.primary(shard) };
            let sequel = if repertoire::promotes(fault) { self.sequels.draw() } else { Sequel::None };
            recorder.during(Fault::Server(shard, fault), || {
                self.inject(fault, target, sequel);
                if let Sequel::AfterHealing(next) = sequel {
                    // A URL that went back to a primary that was never demoted would have led to two.
                    servers.reattach();
                    self.strike_again(next, target);
                }
                settled = roles();
                servers.settle();
            });
            if repertoire::loses_data(fault) {
                // Mostly lets locking resume, or the next fault would find no holder.
                pause(&mut self.random, 1000..2500);
            }
        }
    }

    /// Strikes whichever node is the shard's primary now, settled or not.
    fn strike_again(&mut self, fault: ServerFault, first: Target<'a>) {
        let target = Target { primary: self.stage.primary(first.shard), ..first };
        self.stage.recorder.during(Fault::Server(target.shard, fault), || self.inject(fault, target, Sequel::None));
    }

    fn inject(&mut self, fault: ServerFault, target: Target<'a>, sequel: Sequel) {
        let Stage { servers, network, .. } = self.stage;
        let primary = target.primary;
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
            KillReplica => {
                let replica = self.any_replica(target);
                replica.kill();
                pause(&mut self.random, 100..2000);
                restart_empty(replica);
            }
            StopReplicas => self.stop_replicas(target),
            KillSentinel => {
                let sentinel = self.random.choice(servers.sentinels()).expect("there are Sentinels");
                sentinel.kill();
                pause(&mut self.random, 100..1000);
                sentinel.restart();
                hurry_sentinel(sentinel);
            }
            CutReplica => {
                let replica = self.any_replica(target);
                let _cut = self.cut_off(Party::Replica(replica.port()), primary);
                pause(&mut self.random, 100..2000);
            }
            MoveSlot => self.move_slot(target),
            Crash => self.crash(primary, restart_empty),
            Restore => self.restore(primary),
            Flush => losses::flush(primary),
            Evict => self.evict(primary, target.shard),
            KillPrimary => self.kill_primary(target, sequel),
            Failover => self.fail_over(target, sequel),
            StrandPrimary => self.strand_primary(target, sequel),
            PromoteLaggard => self.promote_laggard(target, sequel),
            Partition => self.partition(target, sequel),
        }
    }

    fn any_replica(&mut self, target: Target<'a>) -> &'a Server {
        self.random.choice(self.stage.replicas(target.shard)).expect("this fault needs a replica")
    }

    fn any_worker(&mut self) -> Worker {
        Worker(self.random.u8(..WORKERS))
    }

    /// A partition either swallows traffic or refuses it. Only a refusal shows in `INFO` at once.
    fn cut_off(&mut self, party: Party, server: &Server) -> Barrier<'a> {
        let effect = if self.random.bool() { Effect::Silence } else { Effect::Refuse };
        self.stage.network.block(Path::between(party, server), effect)
    }

    fn stop_replicas(&mut self, target: Target<'a>) {
        let replicas = self.stage.replicas(target.shard);
        let [stop, start]: [fn(&Server); 2] =
            if self.random.bool() { [Server::kill, restart_empty] } else { [Server::freeze, Server::resume] };
        replicas.iter().copied().for_each(stop);
        sleep(REPLICAS_STOPPED_FOR);
        replicas.into_iter().for_each(start);
    }

    fn move_slot(&mut self, Target { group, shard, .. }: Target<'a>) {
        let Stage { servers, recorder, .. } = self.stage;
        let Servers::Cluster(cluster) = servers else { unreachable!("only a cluster has slots") };
        let destination = Shard((shard.0 + self.random.u8(1..servers.shards())) % servers.shards());
        let migration = cluster.begin_migration(cluster.slot(&tag(group)), self.stage.primary(destination));
        pause(&mut self.random, 0..400);
        migration.move_keys();
        pause(&mut self.random, 0..400);
        migration.finish();
        recorder.record(Event::Placed { group, shard: destination });
    }
}

/// Gives up quietly, since not everything can come about on a shard that has not settled.
fn poll_until(mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() && started.elapsed() < POLL_PATIENCE {
        sleep(POLL_PAUSE);
    }
}
