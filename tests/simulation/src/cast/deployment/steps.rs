//! The steps that incidents are made of.

use std::rc::Rc;
use std::time::Duration;

use lock_checker::event::{Time, Worker};
use lock_model_server::{Server as Model, Snapshot};

use super::Director;
use crate::cast::{faults, process};
use crate::fault::FaultKind;
use crate::mishap::Mishap;
use crate::world::{Endpoint, Pace, Partition, Scope, Stop, sleep, unix_time};

/// How a process is kept from learning what happens.
#[derive(Clone, Copy)]
pub enum Distraction {
    None,
    Frozen,
    CutOff,
    CutFromPrimary,
    CutFromSentinels,
}

impl Distraction {
    pub const ALL: [Self; 5] = [Self::None, Self::Frozen, Self::CutOff, Self::CutFromPrimary, Self::CutFromSentinels];
    /// For a holder whose primary is about to be replaced. One that hears of it pauses too soon to show much.
    pub const MOSTLY_CUT_OFF: [Self; 4] = [Self::None, Self::CutOff, Self::CutOff, Self::CutOff];
}

impl Director {
    /// The process whose body has written last, or any.
    pub(super) fn holder(&self) -> Worker {
        let history = self.world.history.borrow();
        let running = history.calls.iter().filter(|call| call.body().is_some_and(|body| body.until == Time::MAX));
        let latest = running.max_by_key(|call| call.writes.last());
        latest.map_or_else(|| self.pick(&history.living()), |call| call.worker)
    }

    pub(super) fn replicas(&self) -> Vec<Endpoint> {
        self.nodes().into_iter().filter(|&node| node != self.primary()).collect()
    }

    /// Returns at once. The partition heals by itself.
    pub(super) fn partition(self: &Rc<Self>, partition: Partition, length: Duration) {
        self.world.say(|| format!("FAULT    {partition:?} for {length:.3?}"));
        self.change(|network| network.fleet.partitions.push(partition.clone()));
        self.spawn(async move |director| {
            sleep(length).await;
            director.world.say(|| format!("FAULT    {partition:?} heals"));
            director.change(|network| network.fleet.partitions.extract_if(.., |it| *it == partition).next());
        });
    }

    /// Returns at once.
    pub(super) fn distract(self: &Rc<Self>, worker: Worker, distraction: Distraction, length: Duration) {
        let partition = match distraction {
            Distraction::None => return,
            Distraction::Frozen => {
                return self.spawn(async move |director| {
                    let scope = Scope::Process(worker);
                    faults::freeze(&director.world, FaultKind::FreezeProcess, worker, scope, length).await;
                });
            }
            Distraction::CutOff => Partition::Island(vec![worker.into()]),
            Distraction::CutFromPrimary => Partition::Between(worker.into(), vec![self.primary()]),
            Distraction::CutFromSentinels => Partition::Between(worker.into(), Endpoint::SENTINELS.into()),
        };
        self.world.note_mishap(Mishap::Isolation(worker), length);
        self.partition(partition, length);
    }

    pub(super) fn maybe_distract_holder(self: &Rc<Self>) {
        if self.one_in(3) {
            return;
        }
        self.distract(self.holder(), self.pick(&Distraction::ALL), self.between(1500, 4000));
    }

    /// A newcomer knows only what the servers tell it.
    pub(super) fn maybe_start_process(&self) {
        if self.one_in(4) {
            process::start(&self.world);
        }
    }

    /// Stops a node until `downtime` ends, unless it is down already.
    pub(super) async fn restart(&self, node: Endpoint, file: Option<Snapshot>, downtime: impl Future<Output = ()>) {
        if !self.world.network.borrow().fleet.is_up(node) {
            return;
        }
        let stop = self.pick(&[Stop::Crash, Stop::PowerLoss]);
        self.world.say(|| format!("FAULT    {node} stops: {stop:?}"));
        self.change(|network| network.stop(node, stop));
        downtime.await;
        self.world.say(|| format!("FAULT    {node} restarts {}", if file.is_some() { "from a file" } else { "empty" }));
        if node == self.primary() {
            self.world.note_mishap(if file.is_some() { Mishap::Rollback } else { Mishap::Erasure }, Duration::ZERO);
        }
        let model = file.map_or_else(|| Model::new(unix_time()), |file| Model::restore(file, unix_time()));
        self.change(|network| network.restart(node, self.deployment().configure(model)));
    }

    pub(super) async fn restart_primary(&self, file: Option<Snapshot>) {
        let _outage = self.world.begin_mishap(Mishap::Outage);
        self.restart(self.primary(), file, sleep(self.between(0, self.pick(&[1, 300, 2500])))).await;
    }

    pub(super) fn flush(&self) {
        self.world.say(|| format!("FAULT    {} is flushed", self.primary()));
        self.world.note_mishap(Mishap::Erasure, Duration::ZERO);
        self.change(|network| network.fleet.model(self.primary()).flush());
    }

    /// Takes most locks, and seldom the library's other keys.
    pub(super) fn evict_own_keys(&self) {
        self.world.note_mishap(Mishap::Erasure, Duration::ZERO);
        let entries = self.change(|network| network.fleet.model(self.primary()).entries(unix_time()));
        for entry in entries.iter().filter(|entry| self.one_in(4) == entry.key.contains("%%")) {
            self.evict(&entry.key);
        }
    }

    pub(super) fn evict(&self, key: &str) {
        self.world.say(|| format!("FAULT    {} evicts {key}", self.primary()));
        self.change(|network| network.fleet.model(self.primary()).evict(key, unix_time()));
    }

    pub(super) async fn set_pace(&self, replica: Endpoint, pace: Pace, length: Duration) {
        self.world.say(|| format!("FAULT    {replica} has {pace:?} for {length:.3?}"));
        self.change(|network| network.replication.set_pace(replica, pace, &mut network.fleet));
        sleep(length).await;
        self.change(|network| network.replication.set_pace(replica, self.usual_pace(), &mut network.fleet));
    }
}
