//! The rules that tell what no lease can promise from a fault in the library.
//!
//! Each needs evidence in the history, on that worker or that shard and at that time.

use std::time::Duration;

use super::calls::{Call, Section, Write};
use super::timeline::{Span, Timeline};
use crate::event::{FRESH, Outcome, ServerFault, WorkerFault};

/// A holder's deadline is at least this long before its lease ends.
const DRIFT_MARGIN: Duration = Duration::from_millis(10);
/// A worker has sent what it owes this long after a dropped call, or the end of a fault.
const RECOVERY: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Limit {
    /// A holder was paused between the check of its lease and its write.
    WriteInFlight,
    /// A server lost a `once` marker or a `min_hold` with its data.
    RecordLost,
    /// A server kept a grant, and lost its release.
    ReleaseLost,
    /// A `once` call was refused by a server that had evicted, and still might.
    ServerEvicts,
    /// A crash or an outage came between a `once` body and its marker, and outlasted the lease.
    MarkerNotWritten,
    /// A worker died before it could release.
    HolderDied,
}

/// Why `stale` could make `write` although `newer` had taken its key. No fault of a server is a reason.
pub fn excuse_write(stale: &Section<'_>, write: Write, newer: &Section<'_>) -> Option<Limit> {
    let was_paused = write.checked_after < newer.first.at && write.checked_after + DRIFT_MARGIN <= write.at;
    // Even so, the call must not claim to have had the lock throughout.
    (was_paused && stale.call.outcome() != Some(Outcome::Ok)).then_some(Limit::WriteInFlight)
}

impl Timeline {
    /// Why `later` could run although `earlier` had left a marker or a `min_hold` in its way.
    pub fn excuse_forgetting(&self, earlier: &Section<'_>, later: &Section<'_>) -> Option<Limit> {
        let written_by = earlier.call.settled_at().unwrap_or(later.first.at);
        let was_lost = self.losses_of(earlier.key).any(|loss| {
            // A body that began later still was granted by the server as it is after the loss.
            let is_of_old_reign = earlier.first.at <= loss.span.until + FRESH;
            let was_not_kept = loss.kept_until.is_none_or(|kept_until| kept_until <= written_by);
            is_of_old_reign && was_not_kept && loss.span.from <= later.first.at
        });
        let needed = Span { from: earlier.call.called_at, until: later.first.at };
        let was_evicted = self.evictions.iter().any(|&(span, key)| key == earlier.key && span.meets(needed));
        (was_lost || was_evicted).then_some(Limit::RecordLost).or_else(|| excuse_write(later, later.first, earlier))
    }

    /// Why `call` was refused as invalid.
    pub fn excuse_refusal(&self, call: &Call) -> Option<Limit> {
        let asking = Span { from: call.called_at, until: call.returned?.0 };
        // What a process knows of a server may be as old as its last pulse.
        let mut evictions = self.of_key(call.key).filter(|&(_, fault)| fault == ServerFault::Evict);
        let was_evicting = evictions.any(|(span, _)| span.extended(FRESH).meets(asking));
        (call.style.is_once() && was_evicting).then_some(Limit::ServerEvicts)
    }

    /// Why the marker of `done` was not there when `repeat` began.
    pub fn excuse_missing_marker(&self, done: &Call, repeat: &Section<'_>) -> Option<Limit> {
        let (finished_at, lease_left) = done.finished?;
        let writing = Span { from: finished_at, until: done.settled_at().unwrap_or(repeat.first.at) };
        let was_hindered = self.between(done.worker, done.key).any(|fault| fault.extended(RECOVERY).meets(writing));
        // An overloaded machine makes outages of its own: the call itself outlasted the lease.
        let lease_end = finished_at + lease_left;
        let was_stalled = done.returned.is_some_and(|(at, _)| lease_end <= at);
        ((was_hindered || was_stalled) && lease_end <= repeat.first.at).then_some(Limit::MarkerNotWritten)
    }

    /// Why the key that only `call` used is still taken.
    pub fn excuse_leftover(&self, call: &Call) -> Option<Limit> {
        let death = self.of_worker(call.worker).find(|&(span, fault)| {
            matches!(fault, WorkerFault::Kill | WorkerFault::Shutdown) && call.called_at < span.until
        });
        let ended_at = call.returned.map(|(at, _)| at).or(death.map(|(span, _)| span.until))?;
        // A release is retried for as long as one fault follows another.
        let mut hindrances: Vec<_> = self.between(call.worker, call.key).collect();
        hindrances.retain(|hindrance| death.is_none_or(|(span, _)| span.from != hindrance.from));
        hindrances.sort_unstable_by_key(|hindrance| hindrance.from);
        let mut owed = Span { from: call.called_at, until: ended_at + RECOVERY };
        let mut was_hindered = false;
        for hindrance in hindrances.into_iter().map(|hindrance| hindrance.extended(RECOVERY)) {
            if hindrance.meets(owed) {
                owed.until = owed.until.max(hindrance.until);
                was_hindered = true;
            }
        }
        // A shutdown finishes every release that it can.
        if death.is_some_and(|(span, fault)| span.meets(owed) && (fault == WorkerFault::Kill || was_hindered)) {
            return Some(Limit::HolderDied);
        }
        let was_release_lost = self.losses_of(call.key).any(|loss| {
            call.called_at <= loss.span.until && loss.kept_until.is_some_and(|kept_until| kept_until <= owed.until)
        });
        was_release_lost.then_some(Limit::ReleaseLost)
    }
}
