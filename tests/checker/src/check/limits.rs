//! The rules that tell what no lease can promise from a fault in the library.
//!
//! Each needs evidence in the history, on that worker or that shard and at that time.

use std::time::Duration;

use super::calls::{Call, Section, Write};
use super::timeline::{Span, Timeline};
use crate::event::{Outcome, ServerFault, Time, Worker, WorkerFault};
use crate::key::Key;

/// A holder's deadline is at least this long before its lease ends.
const DRIFT_MARGIN: Duration = Duration::from_millis(10);
/// A running worker learns this soon that its connection has closed.
const NOTICE: Duration = Duration::from_millis(150);
/// The library does without a silent replica after 400 ms, if the primary is vouched for.
const REPLICA_PATIENCE: Duration = Duration::from_millis(400);
/// A worker has sent what it owes this long after a dropped call, or the end of a fault.
const RECOVERY: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Limit {
    /// A holder was paused between the check of its lease and its write.
    WriteInFlight,
    /// A server restarted empty.
    DataLostInRestart,
    /// A replica was promoted after the library had had to do without it.
    DataLostInPromotion,
    /// A crash or an outage came between a `once` body and its marker, and outlasted the lease.
    MarkerNotWritten,
    /// A worker died before it could release.
    HolderDied,
}

/// A time in which a server that was about to forget may have granted a key.
#[derive(Clone, Copy)]
struct Loss {
    span: Span,
    limit: Limit,
    /// An empty server took over, so what was written before that time has gone too.
    is_total: bool,
}

impl Timeline {
    /// Why `stale` could make `write` although `newer` had taken its key.
    pub fn excuse_write(&self, stale: &Section<'_>, write: Write, newer: &Section<'_>) -> Option<Limit> {
        let was_paused = write.checked_after < newer.first.at && write.checked_after + DRIFT_MARGIN <= write.at;
        // Even so, the call must not claim to have had the lock throughout.
        if was_paused && stale.call.outcome() != Some(Outcome::Ok) {
            return Some(Limit::WriteInFlight);
        }
        let Call { worker, ttl, called_at, .. } = *stale.call;
        // A call may be handed a grant that its process had asked for before the call was made.
        let granted = Span { from: called_at.saturating_sub(ttl), until: newer.first.at };
        let loss = self.data_losses(stale.key).find(|&Loss { span: loss, limit, .. }| {
            let deadline = loss.until.saturating_add(ttl);
            let stops_by = match limit {
                Limit::DataLostInRestart => self.noticed_by(worker, loss.from).min(deadline),
                _ => deadline,
            };
            loss.meets(granted) && write.checked_after <= stops_by
        })?;
        Some(loss.limit)
    }

    /// Why `later` could run although `earlier` had left a marker or a `min_hold` in its way.
    pub fn excuse_forgetting(&self, earlier: &Section<'_>, later: &Section<'_>) -> Option<Limit> {
        let kept = Span { from: earlier.call.called_at, until: later.first.at };
        let written = Span { until: earlier.call.settled_at().unwrap_or(kept.until), ..kept };
        let lost =
            self.data_losses(earlier.key).find(|loss| loss.span.meets(if loss.is_total { kept } else { written }));
        lost.map(|loss| loss.limit).or_else(|| self.excuse_write(later, later.first, earlier))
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
        let (mut owed, mut was_hindered) = (Span { from: call.called_at, until: ended_at + RECOVERY }, false);
        for hindrance in hindrances.into_iter().map(|hindrance| hindrance.extended(RECOVERY)) {
            if hindrance.meets(owed) {
                (owed.until, was_hindered) = (owed.until.max(hindrance.until), true);
            }
        }
        // A shutdown finishes every release that it can.
        if death.is_some_and(|(span, fault)| span.meets(owed) && (fault == WorkerFault::Kill || was_hindered)) {
            return Some(Limit::HolderDied);
        }
        // What a promoted replica never heard of may be a release.
        let mut losses = self.data_losses(call.key).filter(|loss| loss.span.meets(owed)).map(|loss| loss.limit);
        losses.find(|&limit| limit == Limit::DataLostInPromotion)
    }

    fn data_losses(&self, key: Key) -> impl Iterator<Item = Loss> {
        use ServerFault::{Crash, CutReplica, KillReplica, StrandPrimary};
        self.of_key(key).filter_map(move |(span, fault)| {
            let (from, is_total) = match (fault, &self.failovers(key, span)[..]) {
                (Crash, []) => {
                    let span = Span { until: span.from + NOTICE, ..span };
                    return Some(Loss { span, limit: Limit::DataLostInRestart, is_total: true });
                }
                (Crash | KillReplica, [_, ..]) => (span.from, true),
                (CutReplica | StrandPrimary, [first, ..]) if span.from + REPLICA_PATIENCE <= first.until => {
                    (span.from + REPLICA_PATIENCE, false)
                }
                // The second went back to the old primary before it had caught up.
                (_, [first, _, ..]) => (first.from, fault == ServerFault::KillPrimary),
                _ => return None,
            };
            Some(Loss { span: Span { from, ..span }, limit: Limit::DataLostInPromotion, is_total })
        })
    }

    /// When a worker must know of a connection that closed at `closed_at`.
    fn noticed_by(&self, worker: Worker, closed_at: Time) -> Time {
        use WorkerFault::{Freeze, LoseReplies, Silence};
        let deaf = self.of_worker(worker).filter(|(_, fault)| matches!(fault, Freeze | Silence | LoseReplies));
        deaf.fold(closed_at + NOTICE, |noticed_by, (span, _)| {
            if span.from <= noticed_by { noticed_by.max(span.extended(NOTICE).until) } else { noticed_by }
        })
    }
}
