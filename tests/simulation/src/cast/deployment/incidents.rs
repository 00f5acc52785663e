//! The course of each incident. Any step may find that another series has got there first.

use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join;

use super::Director;
use super::failover::{Aftermath, Soon};
use super::steps::Distraction;
use crate::mishap::Mishap;
use crate::scenario::{Access, Incident};
use crate::world::{Endpoint, Pace, Partition, sleep};

impl Director {
    pub(super) async fn play(self: &Rc<Self>, incident: Incident) {
        match incident {
            Incident::Restart => {
                self.maybe_distract_holder();
                self.restart_primary(None).await;
            }
            Incident::Rollback => {
                let file = self.change(|network| network.fleet.model(self.primary()).snapshot());
                sleep(self.between(0, 3000)).await;
                self.maybe_distract_holder();
                self.restart_primary(Some(file)).await;
            }
            Incident::Flush => {
                self.maybe_distract_holder();
                self.flush();
            }
            Incident::Eviction => {
                self.maybe_distract_holder();
                self.evict_own_keys();
            }
            Incident::MemoryPressure => self.keep_evicting().await,
            Incident::Partition => self.cut_off_any().await,
            Incident::ReplicaTrouble => self.trouble_replica().await,
            Incident::NewReplica => {
                let replica = self.add_replica();
                // It may come and go between two pulses.
                sleep(self.between(0, self.pick(&[300, 3000]))).await;
                if self.one_in(2) {
                    self.force_failover(&[replica]).await;
                }
            }
            Incident::PrimaryDies => self.kill_primary().await,
            Incident::ForcedFailover => self.force_failover(&self.replicas()).await,
            Incident::StrandedPrimary => self.strand_primary().await,
            Incident::FailBack => self.fail_over_and_back().await,
            Incident::Revival => self.lose_and_revive().await,
        }
        self.maybe_start_process();
    }

    fn any_aftermath(&self) -> Aftermath {
        let options = [Soon::AtOnce, Soon::Late];
        Aftermath { demotion: self.pick(&options), replicas: self.pick(&options) }
    }

    async fn keep_evicting(&self) {
        let period = self.between(30, 400);
        let end = self.world.timers.now() + self.between(3000, 6000);
        while self.world.timers.now() < end {
            self.evict("a cached page");
            sleep(period).await;
        }
    }

    async fn cut_off_any(self: &Rc<Self>) {
        let processes = self.world.history.borrow().living().into_iter().map(Endpoint::from);
        let all: Vec<_> = processes.chain(self.nodes()).chain(Endpoint::SENTINELS).collect();
        let some = all.iter().copied().filter(|_| self.one_in(2)).collect();
        let partition =
            if self.one_in(2) { Partition::Island(some) } else { Partition::Between(self.pick(&all), some) };
        let length = self.between(500, 5000);
        self.world.note_mishap(Mishap::Outage, length);
        self.partition(partition, length);
        sleep(length).await;
    }

    /// No mishap is noted, since locking must go on.
    async fn trouble_replica(self: &Rc<Self>) {
        let replica = self.pick(&self.replicas());
        let length = self.between(2500, 5000);
        match self.pick(&[0, 1, 2, 3]) {
            0 => self.set_pace(replica, Pace::Lag(self.between(20, 1500)), length).await,
            1 => self.set_pace(replica, Pace::Disconnected, length).await,
            2 => self.restart(replica, None, sleep(length)).await,
            _ => {
                self.partition(Partition::Between(replica, vec![self.primary()]), length);
                sleep(length).await;
            }
        }
    }

    /// Whichever is promoted next then lacks the latest locks.
    async fn maybe_hold_back_replicas(self: &Rc<Self>) {
        if self.one_in(2) {
            let length = self.between(100, 2000);
            self.partition(Partition::Between(self.primary(), self.replicas()), length * 2);
            sleep(length).await;
        }
    }

    async fn kill_primary(self: &Rc<Self>) {
        self.maybe_hold_back_replicas().await;
        self.maybe_distract_holder();
        let downtime = async {
            let downtime = self.between(4500, 6000);
            join(self.replace_primary(&self.replicas(), downtime), sleep(downtime)).await;
        };
        self.restart(self.primary(), None, downtime).await;
    }

    async fn force_failover(self: &Rc<Self>, candidates: &[Endpoint]) {
        self.maybe_hold_back_replicas().await;
        let distraction = self.pick(&[Distraction::None, Distraction::CutFromSentinels]);
        self.distract(self.holder(), distraction, self.between(3000, 5000));
        let aftermath = Aftermath { demotion: Soon::Late, replicas: Soon::Late };
        self.fail_over(candidates, if self.one_in(4) { self.any_aftermath() } else { aftermath }).await;
        sleep(self.between(0, 2000)).await;
    }

    async fn strand_primary(self: &Rc<Self>) {
        let stranded = self.holder();
        let mut island = vec![self.primary(), stranded.into(), self.pick(&Endpoint::SENTINELS)];
        let mut candidates = self.replicas();
        if candidates.len() > 1 && self.one_in(2) {
            island.extend(candidates.pop());
        }
        let length = self.between(4000, 6000);
        // Another series may promote a node on the island.
        let is_alone = self.deployment().series.len() == 1;
        self.world.note_mishap(if is_alone { Mishap::Isolation(stranded) } else { Mishap::Outage }, length);
        self.partition(Partition::Island(island), length);
        join(self.replace_primary(&candidates, length), sleep(length)).await;
    }

    /// The primary has just gone, and is away for `absence`.
    async fn replace_primary(self: &Rc<Self>, candidates: &[Endpoint], absence: Duration) {
        let _vacancy = self.world.begin_mishap(Mishap::Vacancy);
        let old = self.primary();
        let detection = self.between(0, 2000);
        sleep(detection).await;
        self.fail_over(candidates, self.any_aftermath()).await;
        if self.primary() == old {
            self.world.note_mishap(Mishap::Outage, absence - detection);
        }
    }

    async fn fail_over_and_back(self: &Rc<Self>) {
        let first = self.primary();
        self.maybe_hold_back_replicas().await;
        // It may sleep through both failovers, and find its primary as it left it.
        let distraction = self.pick(&[Distraction::None, Distraction::CutFromSentinels, Distraction::CutFromSentinels]);
        self.distract(self.holder(), distraction, self.between(5000, 7000));
        let replicas = self.pick(&[Soon::AtOnce, Soon::Never]);
        let demotion = if self.deployment().access == Access::Sentinels { Soon::Never } else { Soon::AtOnce };
        self.fail_over(&self.replicas(), Aftermath { demotion, replicas }).await;
        sleep(self.between(2000, 4000)).await;
        self.distract(self.holder(), self.pick(&Distraction::MOSTLY_CUT_OFF), self.between(1500, 3000));
        let demotion = self.pick(&[Soon::AtOnce, Soon::AtOnce, Soon::Late]);
        self.fail_over(&[first], Aftermath { demotion, replicas: demotion }).await;
    }

    async fn lose_and_revive(self: &Rc<Self>) {
        let replica = self.pick(&self.replicas());
        let interval = self.between(2000, 3000);
        self.partition(Partition::Between(replica, vec![self.primary()]), interval * 2);
        self.distract(self.holder(), Distraction::CutFromPrimary, interval * 2);
        self.flush();
        sleep(interval).await;
        self.distract(self.holder(), self.pick(&Distraction::MOSTLY_CUT_OFF), self.between(1500, 3000));
        self.fail_over(&[replica], self.any_aftermath()).await;
    }
}
