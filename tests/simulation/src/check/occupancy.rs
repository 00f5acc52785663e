//! Who had a key by the server's account, and who had a reason to.

use std::collections::BTreeMap;
use std::time::Duration;

use lock_checker::check::Span;
use lock_checker::event::{MAX_HOLD, MIN_HOLD, Mode, Style, Time, Worker};
use lock_checker::key::Key;

use super::spans::{any_meets, common, instant, length, merged, shared};
use super::{Judge, bounds};
use crate::fault::FaultKind;
use crate::history::Call;
use crate::record::LockState;

/// Whether the want of a replica counts as a reason to have a key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ReplicaStop {
    Excuses,
    DoesNotExcuse,
}

impl Judge<'_> {
    fn states(&self, key: Key) -> impl Iterator<Item = (Span, &LockState)> {
        let states = self.history.locks.get(&key).map_or(&[][..], Vec::as_slice);
        let ends = states.iter().skip(1).map(|(at, _)| *at).chain([Time::MAX]);
        states.iter().zip(ends).map(|((from, state), until)| (Span { from: *from, until }, state))
    }

    /// Each stretch for which the server had one of a process's owners as a holder.
    pub fn holds(&self, key: Key, worker: Worker) -> Vec<Span> {
        let mut by_owner = BTreeMap::<_, Vec<_>>::new();
        for (span, state) in self.states(key) {
            for holder in state.holders.iter().filter(|holder| holder.worker == worker && span.from < holder.expires) {
                by_owner.entry(holder.number).or_default().push(Span { until: span.until.min(holder.expires), ..span });
            }
        }
        by_owner.into_values().flat_map(merged).collect()
    }

    /// When the key had no room for one more in this mode, or was promised to a waiter.
    pub fn closed_to(&self, key: Key, mode: Mode) -> Vec<Span> {
        let closed = self.states(key).filter(|(_, state)| !state.holders.is_empty()).flat_map(|(span, state)| {
            let mut ends: Vec<_> = state.holders.iter().map(|holder| holder.expires).collect();
            ends.sort_unstable_by(|one, other| other.cmp(one));
            let full_until = match (mode, state.holders[0].mode) {
                (Mode::Shared, Mode::Shared) => None,
                (Mode::Permits, Mode::Permits) => ends.get(key.permits() as usize - 1).copied(),
                _ => Some(ends[0]),
            };
            let rivals = state.waiters.iter().filter(|waiter| waiter.mode != mode);
            let taken = full_until.max(rivals.map(|waiter| waiter.expires).max()).map(|until| Span { until, ..span });
            // A queue outlasts its holders.
            let queued = state.waiters.iter().map(|waiter| Span { from: ends[0], until: waiter.expires });
            queued.chain(taken).filter(|it| it.from < it.until).filter_map(|it| common(it, span)).collect::<Vec<_>>()
        });
        merged(closed)
    }

    /// When a holder or a waiter ran out, which wakes nobody.
    pub fn expiries(&self, key: Key) -> Vec<Span> {
        let expired = self.states(key).flat_map(|(span, state)| {
            let ends = state.holders.iter().chain(&state.waiters).map(|party| instant(party.expires));
            ends.filter(move |end| end.meets(span.extended(bounds::ROUNDING)))
        });
        expired.collect()
    }

    /// When a process had a reason to have the key.
    pub fn reasons(&self, key: Key, worker: Worker, replica_stop: ReplicaStop) -> Vec<Span> {
        let calls: Vec<_> = self.calls().filter(|call| call.worker == worker && call.uses(key)).collect();
        let mut reasons = Vec::new();
        for call in &calls {
            reasons.extend(call.body().map(|body| needed(call, body)));
            reasons.extend(self.paused_at_the_start(call, key));
            // It keeps the keys that it has while it waits for those that sort later.
            if call.plan.keys.iter().any(|other| key != *other && key.to_string() < other.to_string()) {
                reasons.push(call.waiting());
            }
        }
        reasons.extend(self.faults(FaultKind::Deschedule).filter(|it| it.worker == worker).map(|it| it.span));
        reasons.extend(shared(&self.unable_to_release(worker, &calls, replica_stop), &self.holds(key, worker)));
        merged(reasons)
    }

    /// A connection that breaks as a call takes its lock pauses the body before its first poll. The call
    /// lets go after a second of that, if it is being polled.
    fn paused_at_the_start(&self, call: &Call, key: Key) -> Vec<Span> {
        let cuts = self.faults(FaultKind::Cut).filter(|cut| cut.worker == call.worker).map(|cut| cut.span);
        let cuts = cuts.filter(|&cut| cut.meets(call.waiting()) && any_meets(&self.descheduled(call), cut));
        let cuts: Vec<_> = cuts.filter(|&cut| any_meets(&self.holds(key, call.worker), cut)).collect();
        let patience = cuts.iter().copied().chain(self.frozen(call)).map(|span| span.extended(bounds::ABSENT_WAITERS));
        let pauses = shared(&merged(self.hindered(call)), &merged(patience));
        let pauses = pauses.into_iter().filter(|&pause| any_meets(&cuts, pause));
        pauses.filter_map(|pause| common(pause, Span { from: cuts[0].from, ..call.waiting() })).collect()
    }

    /// A process cleans up within a second of an outage. If it has died, or was away for so long that it
    /// stopped trying, its holds have to expire.
    fn unable_to_release(&self, worker: Worker, calls: &[&Call], replica_stop: ReplicaStop) -> Vec<Span> {
        let shortest = calls.iter().map(|call| lease(call)).min().unwrap_or_default();
        let longest = calls.iter().map(|call| lease(call).max(min_hold(call))).max().unwrap_or_default();
        let expiry = longest.max(bounds::ABSENT_WAITERS) + self.prompt;
        let outages = self.outages(worker);
        let outages = outages.filter(|it| it.kind != FaultKind::StopReplica || replica_stop == ReplicaStop::Excuses);
        let mut spans = merged(outages.map(|fault| fault.span.extended(bounds::ABSENT_WAITERS)));
        let death = instant(self.process(worker).life.until);
        let has_let_go = self.process(worker).shutdown.is_some()
            && !any_meets(&spans, death)
            && self.faults(FaultKind::Kill).chain(self.faults(FaultKind::FreezeRuntime)).all(|it| it.worker != worker)
            && calls.iter().all(|call| call.returned < death.from);
        for span in &mut spans {
            if length(*span) - bounds::ABSENT_WAITERS >= shortest || death.from <= span.until {
                span.until = (span.until - bounds::ABSENT_WAITERS).saturating_add(expiry);
            }
        }
        spans.extend((!has_let_go).then_some(death.extended(expiry)));
        spans
    }
}

/// The lease that a call asks the server for.
pub fn lease(call: &Call) -> Duration {
    match call.plan.style {
        Style::MaxHold => call.plan.ttl.min(MAX_HOLD + bounds::drift_margin(MAX_HOLD)),
        _ => call.plan.ttl,
    }
}

fn min_hold(call: &Call) -> Duration {
    if call.plan.style == Style::MinHold { MIN_HOLD } else { Duration::ZERO }
}

fn needed(call: &Call, body: Span) -> Span {
    let until = match call.plan.style {
        Style::MaxHold => body.until.min(body.from + bounds::at_most(lease(call))),
        _ => body.until.max(body.from + min_hold(call)),
    };
    Span { until, ..body }
}
