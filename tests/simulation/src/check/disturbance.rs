//! When a process or a call could not be expected to keep up.

use std::time::Duration;

use lock_checker::check::Span;
use lock_checker::event::{Time, Worker};
use lock_checker::key::Key;

use super::spans::{any_meets, instant, merged};
use super::{Judge, bounds};
use crate::fault::{Fault, FaultKind};
use crate::history::{Call, Process};
use crate::world::Scope;

impl Judge<'_> {
    pub fn process(&self, worker: Worker) -> &Process {
        &self.history.processes[usize::from(worker.0)]
    }

    pub fn workers(&self) -> impl Iterator<Item = Worker> + use<> {
        (0..self.history.processes.len() as u8).map(Worker)
    }

    pub fn faults(&self, kind: FaultKind) -> impl Iterator<Item = &Fault> {
        self.history.faults.iter().filter(move |fault| fault.kind == kind)
    }

    pub fn outages(&self, worker: Worker) -> impl Iterator<Item = &Fault> {
        self.history.faults.iter().filter(move |fault| match fault.kind {
            FaultKind::StopReplica => self.scenario.needs_replica(worker),
            kind => kind.is_outage() && fault.worker == worker,
        })
    }

    /// From the end of an outage until requests are answered again.
    pub fn recovery(&self) -> Duration {
        bounds::RECONNECT_PAUSE + bounds::RETRY_PAUSE + self.prompt
    }

    /// A process's outages, each with its recovery. A frozen runtime notices one only when it thaws.
    pub fn out_of_touch(&self, worker: Worker) -> Vec<Span> {
        let outages: Vec<_> = self.outages(worker).map(|fault| fault.span).collect();
        let thaws = self.frozen_runtime(worker).into_iter().filter(|&span| any_meets(&outages, span));
        let thaws = thaws.map(|span| instant(span.until));
        let stops: Vec<_> = self.faults(FaultKind::StopReplica).map(|fault| fault.span).collect();
        let silences = self.outages(worker).filter(|fault| fault.kind != FaultKind::StopReplica).map(|it| it.span);
        let unproved = merged(silences).into_iter().filter(|&span| any_meets(&stops, instant(span.until)));
        let unproved = unproved.map(|span| span.extended(bounds::PATIENT_PULSE_WAIT));
        merged(outages.iter().copied().chain(thaws).chain(unproved).map(|span| span.extended(self.recovery())))
    }

    /// A process that has been idle may cease to be fresh while its first pulse waits for a stopped replica.
    pub fn first_pulse(&self, call: &Call) -> Option<Span> {
        let pulse = instant(call.entered).extended(bounds::PULSE_WAIT + self.prompt);
        self.faults(FaultKind::StopReplica).any(|fault| fault.span.meets(pulse)).then_some(pulse)
    }

    /// When the connection of a process's runtime was not read.
    pub fn frozen_runtime(&self, worker: Worker) -> Vec<Span> {
        merged(self.faults(FaultKind::FreezeRuntime).filter(|fault| fault.worker == worker).map(|fault| fault.span))
    }

    /// When a call was not polled.
    pub fn frozen(&self, call: &Call) -> Vec<Span> {
        let covers = |fault: &&Fault| fault.frozen.is_some_and(|scope| scope.covers(call.task.0, call.task.1));
        self.history.faults.iter().filter(covers).map(|fault| fault.span).collect()
    }

    /// When a call's task was stopped in the middle of a poll.
    pub fn descheduled(&self, call: &Call) -> Vec<Span> {
        let own = self.faults(FaultKind::Deschedule).filter(|fault| fault.frozen == Some(Scope::Task(call.task.0)));
        own.map(|fault| fault.span).collect()
    }

    /// When a call first read the clock, from which its `wait` counts.
    pub fn began(&self, call: &Call) -> Time {
        let first_poll = instant(call.called).extended(Duration::from_micros(1));
        self.descheduled(call).into_iter().find(|span| span.meets(first_poll)).map_or(call.called, |span| span.until)
    }

    pub fn hindered(&self, call: &Call) -> Vec<Span> {
        [self.out_of_touch(call.worker), self.frozen(call)].concat()
    }

    /// Whether anything at all happened to a process around `span`.
    pub fn is_disturbed(&self, worker: Worker, span: Span) -> bool {
        let own =
            self.history.faults.iter().filter(|fault| fault.worker == worker && fault.kind != FaultKind::StopReplica);
        own.chain(self.outages(worker)).any(|fault| fault.span.extended(bounds::ABSENT_WAITERS).meets(span))
    }

    /// When `Locker::shutdown` was called, and when its grace period ended at the earliest and at the latest.
    pub fn shutdown(&self, worker: Worker) -> (Time, Span) {
        match self.process(worker).shutdown {
            Some((at, grace)) => (at, Span { from: at + bounds::at_least(grace), until: at + bounds::at_most(grace) }),
            None => (Time::MAX, Span { from: Time::MAX, until: Time::MAX }),
        }
    }

    /// How long `keys` may go without progress in `gap`, given what happened to the processes that count.
    pub fn allowance(&self, keys: &[Key], gap: Span, counts: impl Fn(Worker) -> bool) -> Duration {
        let mut allowance = self.prompt;
        if !self.scenario.has_pub_sub() {
            allowance += bounds::POLL_WITHOUT_PUSH;
        }
        if self.faults(FaultKind::StopReplica).any(|fault| fault.span.extended(bounds::PULSE_WAIT).meets(gap)) {
            allowance += bounds::PULSE_WAIT;
        }
        let struck = |kind| self.faults(kind).filter(|fault| counts(fault.worker));
        let is_frozen_waiter = |call: &Call| {
            counts(call.worker)
                && keys.iter().any(|&key| call.uses(key))
                && call.waiting().meets(gap)
                && any_meets(&self.frozen(call), gap)
        };
        // A frozen runtime also holds up its link, whatever call that serves.
        if struck(FaultKind::FreezeRuntime).any(|fault| fault.span.extended(bounds::POLL).meets(gap))
            || self.calls().any(is_frozen_waiter)
        {
            allowance += bounds::ABSENT_WAITERS;
        } else if struck(FaultKind::DropRuntime)
            .chain(struck(FaultKind::LateRequests))
            .any(|fault| fault.span.extended(bounds::POLL).meets(gap))
        {
            // A wake-up may have gone to a connection that has closed.
            allowance += bounds::POLL;
        }
        allowance
    }
}
