//! Nothing holds, waits or pauses without a reason.

use std::collections::BTreeMap;
use std::time::Duration;

use lock_checker::check::Span;
use lock_checker::event::{Mode, Outcome, Style, Worker};
use lock_checker::key::Key;

use super::occupancy::ReplicaStop;
use super::spans::{any_meets, gaps, instant, length, merged, shared};
use super::{Breach, Judge, bounds};
use crate::fault::FaultKind;
use crate::history::Call;

impl Judge<'_> {
    pub fn check_progress(&self) {
        let mut reasons = BTreeMap::new();
        for &key in self.history.locks.keys() {
            self.workers().for_each(|worker| self.check_holds(key, worker));
            let of_all = self.workers().flat_map(|worker| self.reasons(key, worker, ReplicaStop::DoesNotExcuse));
            reasons.insert(key, merged(of_all));
        }
        for call in self.calls() {
            self.check_wait(call, |key| reasons.get(&key).map_or(&[], Vec::as_slice));
            self.check_pace(call);
            self.check_return(call);
        }
        self.faults(FaultKind::Shutdown).for_each(|fault| self.check_shutdown(fault.worker, fault.span));
    }

    fn check_holds(&self, key: Key, worker: Worker) {
        let holds = self.holds(key, worker);
        let idle = |replica_stop, longest| {
            let reasons = self.reasons(key, worker, replica_stop);
            let idle = holds.iter().flat_map(move |&hold| gaps(hold, reasons.clone()));
            idle.filter(move |&gap| length(gap) > longest + self.allowance(&[key], gap, |other| other == worker))
        };
        for gap in idle(ReplicaStop::Excuses, Duration::ZERO) {
            self.found(Breach::IdleHold, gap, format!("p{} held {key} without using it", worker.0));
        }
        if self.scenario.needs_replica(worker) {
            for gap in idle(ReplicaStop::DoesNotExcuse, bounds::UNACKNOWLEDGED_GRANT) {
                self.found(
                    Breach::KeptFromRival,
                    gap,
                    format!("p{} kept {key} while it waited for a replica", worker.0),
                );
            }
        }
    }

    fn check_wait<'a>(&self, call: &Call, reasons: impl Fn(Key) -> &'a [Span]) {
        if length(call.waiting()) <= self.prompt {
            return;
        }
        let keys = &call.plan.keys;
        let mut cover = self.hindered(call);
        for &key in keys {
            cover.extend(shared(reasons(key), &self.closed_to(key, call.mode())));
        }
        let is_rival = |other: &&Call| other.id != call.id && other.life().meets(call.waiting());
        let rivals = self.calls().filter(is_rival).filter(|other| keys.iter().any(|&key| other.uses(key)));
        for other in rivals.clone() {
            // That one's wait is checked in its own right.
            if other.worker == call.worker && (other.called < call.called || call.only_key().is_none()) {
                cover.extend(gaps(other.waiting(), self.frozen(other)));
            }
            // The queue has moved, and the next hand-over starts.
            if other.outcome != Some(Outcome::Unavailable) {
                cover.push(instant(other.waiting().until));
            }
        }
        for gap in gaps(call.waiting(), cover).into_iter().filter(|gap| length(*gap) > self.prompt) {
            let mut allowance = self.allowance(keys, gap, |_| true) * keys.len() as u32;
            let since_last_poll = Span { from: gap.from.saturating_sub(bounds::POLL), ..gap };
            if keys.iter().any(|&key| any_meets(&self.expiries(key), since_last_poll)) {
                allowance += bounds::POLL;
            }
            let is_stopped = self.faults(FaultKind::StopReplica).any(|it| it.span.extended(self.recovery()).meets(gap));
            let takes_the_key = |worker| keys.iter().any(|&key| any_meets(&self.holds(key, worker), gap));
            let stuck = self.workers().filter(|&it| is_stopped && self.scenario.needs_replica(it) && takes_the_key(it));
            let stuck = stuck.count() as u32;
            if length(gap) > allowance + bounds::UNACKNOWLEDGED_GRANT * stuck * keys.len() as u32 {
                let breach = if stuck == 0 { Breach::IdleWait } else { Breach::KeptFromRival };
                self.found_in(breach, call, gap, "waited although nothing was using the key");
            }
        }
    }

    /// A body that can run writes as often as its plan says.
    fn check_pace(&self, call: &Call) {
        let Some(body) = call.body().filter(|_| call.plan.overstay.is_none()) else { return };
        let pauses = call.writes.iter().map(|&at| instant(at).extended(bounds::at_most(call.plan.pause)));
        let inner =
            self.calls().filter(|it| call.plan.style == Style::Nested && it.task == call.task && it.id > call.id);
        let cover = pauses.chain(inner.map(Call::life)).chain(self.hindered(call)).chain(self.first_pulse(call));
        for gap in gaps(body, cover).into_iter().filter(|gap| length(*gap) > self.prompt) {
            self.found_in(Breach::BodyStalled, call, gap, "was not polled");
        }
    }

    /// A call returns once its body has ended, its `wait` is over, or its locker shuts down.
    fn check_return(&self, call: &Call) {
        let wait_ends = call.plan.wait.map(|wait| self.began(call) + bounds::at_most(wait));
        let stops = self.shutdown(call.worker).0.max(call.called);
        let gives_up = Span { from: wait_ends.map_or(stops, |ends| ends.min(stops)), ..call.waiting() };
        let releasing = Span { from: call.left, until: call.returned };
        // The task that shuts the locker down may itself lose the processor.
        let pauses = self.faults(FaultKind::Deschedule).filter(|it| it.worker == call.worker && stops < it.span.until);
        let pauses: Vec<_> = pauses.map(|fault| fault.span).collect();
        for overdue in [gives_up, releasing].into_iter().filter(|span| length(*span) > self.prompt) {
            let cover = self.hindered(call).into_iter().chain(self.permits_won_ahead(call)).chain(pauses.clone());
            for gap in gaps(overdue, cover) {
                let allowance = self.allowance(&call.plan.keys, gap, |other| other == call.worker);
                if length(gap) > allowance * call.plan.keys.len() as u32 {
                    self.found_in(Breach::Overdue, call, gap, "had nothing left to wait for");
                }
            }
        }
    }

    /// A call with no `wait` is owed an attempt at a permit, which comes after those of the calls ahead of it.
    fn permits_won_ahead(&self, call: &Call) -> impl Iterator<Item = Span> {
        let is_owed = call.mode() == Mode::Permits && call.plan.wait == Some(Duration::ZERO);
        let ahead = self.calls().filter(move |it| is_owed && it.worker == call.worker && it.called < call.called);
        let winners = ahead.filter(|other| other.mode() == Mode::Permits && other.uses(call.plan.keys[0]));
        winners.map(|other| instant(other.entered)).filter(|entry| entry.meets(call.waiting()))
    }

    /// It waits for the bodies, and never for long after its grace period.
    fn check_shutdown(&self, worker: Worker, span: Span) {
        let (began, grace_ends) = self.shutdown(worker);
        let frozen = self.history.faults.iter().filter(|it| it.worker == worker && it.frozen.is_some());
        let latest = grace_ends.until.saturating_add(bounds::at_most(bounds::SHUTDOWN_PATIENCE));
        let late = gaps(Span { from: latest, ..span }, frozen.map(|fault| fault.span));

        let calls = self.calls().filter(|call| call.worker == worker);
        let others = self.history.faults.iter().filter(|it| it.worker == worker && it.kind != FaultKind::Shutdown);
        let faults = others.chain(self.outages(worker)).map(|it| it.span.extended(bounds::ABSENT_WAITERS));
        let idle = gaps(Span { from: began, ..span }, calls.filter_map(Call::body).chain(faults));
        // It looks every 5 ms.
        for gap in late.into_iter().chain(idle).filter(|gap| length(*gap) > self.prompt + bounds::TURN) {
            self.found(Breach::Overdue, gap, format!("the shutdown of p{} went on", worker.0));
        }
    }
}
