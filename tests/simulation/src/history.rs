//! What a run leaves for the checks: the shared checker's events, and what only a simulation can see.

use std::collections::BTreeMap;
use std::time::Duration;

use lock_checker::check::Span;
use lock_checker::event::{CallId, Event, Mode, Outcome, Record, Time, Worker};
use lock_checker::key::Key;
use lock_workload::Plan;

use crate::fault::{Fault, FaultKind};
use crate::mishap::Mishap;
use crate::record::LockState;
use crate::scenario::Incident;
use crate::world::{Owner, Scope, TaskId, World};

#[derive(Default)]
pub struct History {
    pub records: Vec<Record>,
    /// In order of arrival. A call's serial number is its place here.
    pub calls: Vec<Call>,
    /// By worker. A process that replaces another is a new worker.
    pub processes: Vec<Process>,
    pub faults: Vec<Fault>,
    /// Each state that the server had for a key, and from when.
    pub locks: BTreeMap<Key, Vec<(Time, LockState)>>,
    pub revokes: Vec<Revoke>,
    /// With when each began.
    pub incidents: Vec<(Incident, Time)>,
    pub mishaps: Vec<(Mishap, Span)>,
}

/// What has not happened is at `Time::MAX`.
pub struct Call {
    pub id: CallId,
    pub worker: Worker,
    pub task: (TaskId, Owner),
    pub plan: Plan,
    pub called: Time,
    pub entered: Time,
    pub left: Time,
    /// Or when its process died.
    pub returned: Time,
    pub outcome: Option<Outcome>,
    /// For its first key.
    pub token: Option<i64>,
    pub writes: Vec<Time>,
    pub found_unheld: Option<Time>,
}

pub struct Process {
    pub life: Span,
    /// When `Locker::shutdown` was called, and with what grace.
    pub shutdown: Option<(Time, Duration)>,
    /// When it wrote to its sockets.
    pub writes: Vec<Time>,
}

pub struct Revoke {
    pub by: Worker,
    pub target: CallId,
    pub span: Span,
    /// `None` for an error, or if it never returned.
    pub found: Option<bool>,
}

impl Call {
    pub fn mode(&self) -> Mode {
        self.plan.style.mode()
    }

    pub fn uses(&self, key: Key) -> bool {
        self.plan.keys.contains(&key)
    }

    pub fn only_key(&self) -> Option<Key> {
        let first = self.plan.keys[0];
        self.plan.keys.iter().all(|key| *key == first).then_some(first)
    }

    pub fn life(&self) -> Span {
        Span { from: self.called, until: self.returned }
    }

    pub fn waiting(&self) -> Span {
        Span { from: self.called, until: self.entered.min(self.returned) }
    }

    pub fn body(&self) -> Option<Span> {
        (self.entered != Time::MAX).then(|| Span { from: self.entered, until: self.left.min(self.returned) })
    }
}

impl History {
    pub fn call(&mut self, id: CallId) -> &mut Call {
        &mut self.calls[id.serial as usize]
    }

    pub fn process(&mut self, worker: Worker) -> &mut Process {
        &mut self.processes[usize::from(worker.0)]
    }

    pub fn is_alive(&self, worker: Worker) -> bool {
        self.processes[usize::from(worker.0)].life.until == Time::MAX
    }

    pub fn living(&self) -> Vec<Worker> {
        (0..self.processes.len() as u8).map(Worker).filter(|&worker| self.is_alive(worker)).collect()
    }
}

/// A fault that is in force until this is dropped.
pub struct InForce<'a>(&'a World, usize);

impl World {
    pub fn record(&self, event: Event) -> Time {
        let at = self.timers.stamp();
        self.history.borrow_mut().records.push(Record { at, event });
        at
    }

    pub fn begin_fault(&self, kind: FaultKind, worker: Worker, frozen: Option<Scope>) -> InForce<'_> {
        self.say(|| {
            format!("FAULT    p{} {kind:?} begins{}", worker.0, frozen.map_or(String::new(), |it| format!(": {it:?}")))
        });
        if let Some(hindrance) = kind.hindrance(worker) {
            self.record(Event::FaultBegan(hindrance));
        }
        let faults = &mut self.history.borrow_mut().faults;
        faults.push(Fault { kind, worker, span: Span { from: self.timers.stamp(), until: Time::MAX }, frozen });
        InForce(self, faults.len() - 1)
    }
}

impl Drop for InForce<'_> {
    fn drop(&mut self) {
        let Self(world, index) = *self;
        let Fault { kind, worker, .. } = world.history.borrow().faults[index];
        world.say(|| format!("FAULT    p{} {kind:?} ends", worker.0));
        if let Some(hindrance) = kind.hindrance(worker) {
            world.record(Event::FaultEnded(hindrance));
        }
        world.history.borrow_mut().faults[index].span.until = world.timers.stamp();
    }
}
