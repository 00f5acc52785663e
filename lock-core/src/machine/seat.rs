//! One call's place at one key: first in the queue, then in the lock.
//!
//! The call and the key's state share it, so a call learns where it stands without locking the table.
//! The table's lock is always taken before a seat's.

use std::num::NonZeroU64;
use std::task::{Poll, Waker};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;

use super::{Effects, LeaseState, Loss, Refusal, Site, Step};
use crate::store::{Confirmation, Generation, HashedKey, Moment, Owner, Stamp, Terms};

/// What the store last confirmed about a grant.
#[derive(Clone, Copy, Debug)]
pub(super) struct Validity {
    pub deadline: Moment,
    generation: Generation,
}

impl Validity {
    pub fn of(confirmation: Confirmation) -> Self {
        Self { deadline: confirmation.deadline, generation: confirmation.sent.generation }
    }

    /// `current` may have been read before the latest confirmation came. That is no doubt, and no
    /// wake-up would end it.
    pub fn is_in_doubt(self, current: Generation) -> bool {
        self.generation < current
    }
}

/// What a call's release found in the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Found {
    AsExpected,
    HoldMissing,
}

#[derive(Debug)]
pub(super) enum Phase {
    /// `pinged_at` is when it was woken to show that it is still being polled.
    Queued {
        pinged_at: Option<Moment>,
    },
    Offered {
        token: i64,
        validity: Validity,
        expires_at: Moment,
    },
    /// Not in the queue, since it was not polled in time. It rejoins when it next is.
    PassedOver,
    Refused(Refusal),
    Holding(Validity),
    Lost(Loss),
    Releasing,
    Left(Found),
}

/// What a waiter finds when it is polled.
#[derive(Debug)]
pub(crate) enum WaitState {
    /// It will be woken by an answer that is on its way.
    AwaitingFirstAnswer,
    Queued,
    PassedOver,
    Granted(i64),
    Refused(Refusal),
}

/// Tells apart the futures that watch one seat.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct WatcherId(pub NonZeroU64);

impl WatcherId {
    /// The call itself, while it waits for the lock or for its release.
    const CALLER: Self = Self(NonZeroU64::MAX);
}

/// A seat that is not `Waiting` is overdue: it stays only for the answer to a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Patience {
    Waiting,
    /// It is owed one attempt of its own.
    OneAttempt,
    TimedOut,
}

#[derive(Debug)]
pub(super) struct SeatState {
    pub phase: Phase,
    /// The grant that it is, or last was, part of.
    pub owner: Owner,
    pub times_passed_over: u32,
    pub patience: Patience,
    /// A bid was opened for it. It would wait for that answer anyway, so it needs no timer yet.
    pub awaits_first_answer: bool,
    wakers: SmallVec<(WatcherId, Waker), 1>,
}

impl SeatState {
    pub fn enter(&mut self, phase: Phase, effects: &mut Effects) {
        self.phase = phase;
        self.wake(effects);
    }

    pub fn pass_over(&mut self, effects: &mut Effects) {
        self.times_passed_over += 1;
        self.enter(Phase::PassedOver, effects);
    }

    /// Wakes a waiter, which shows by being polled that it is not frozen.
    pub fn ping(&mut self, step: &mut Step<'_>) {
        if let Phase::Queued { pinged_at: None } = self.phase {
            self.enter(Phase::Queued { pinged_at: Some(step.now) }, step.effects);
        }
    }

    pub fn pinged_at(&self) -> Option<Moment> {
        if let Phase::Queued { pinged_at } = self.phase { pinged_at } else { None }
    }

    pub fn has_ignored_ping_for(&self, time: Duration, now: Moment) -> bool {
        self.pinged_at().is_some_and(|pinged_at| pinged_at + time <= now)
    }

    /// Takes in a renewal, and resumes a body that doubt has paused.
    pub fn confirm(&mut self, renewed: Validity, effects: &mut Effects) {
        if let Phase::Offered { validity, .. } | Phase::Holding(validity) = &mut self.phase {
            let was_in_doubt = validity.is_in_doubt(renewed.generation);
            *validity = renewed;
            if was_in_doubt {
                self.wake(effects);
            }
        }
    }

    pub fn wake(&mut self, effects: &mut Effects) {
        while let Some((_, waker)) = self.wakers.pop() {
            effects.wakers.push(waker);
        }
    }

    fn remove_waker(&mut self, id: WatcherId) -> Option<Waker> {
        let index = self.wakers.iter().position(|(watcher, _)| *watcher == id)?;
        Some(self.wakers.swap_remove(index).1)
    }
}

/// Sets a watcher's waker, or removes it. The old one is dropped only once the seat is unlocked, since
/// it may be all that is left of a task that owns this seat.
fn watch(mut state: MutexGuard<'_, SeatState>, id: WatcherId, waker: Option<&Waker>) {
    let old = state.remove_waker(id);
    if let Some(waker) = waker {
        state.wakers.push((id, waker.clone()));
    }
    drop(state);
    drop(old);
}

#[derive(Debug)]
pub(crate) struct Seat {
    pub key: HashedKey,
    pub terms: Terms,
    pub site: Site,
    /// Rises in order of arrival.
    pub ticket: u64,
    state: Mutex<SeatState>,
}

impl Seat {
    pub(super) fn new(key: HashedKey, terms: Terms, site: Site, ticket: u64, patience: Patience) -> Self {
        let state = SeatState {
            phase: Phase::PassedOver,
            owner: Owner(0),
            times_passed_over: 0,
            patience,
            awaits_first_answer: false,
            wakers: SmallVec::new(),
        };
        Self { key, terms, site, ticket, state: Mutex::new(state) }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, SeatState> {
        self.state.lock()
    }

    /// The bid that was opened for it has been answered, so it has to set its timer.
    pub(super) fn note_answer(&self, effects: &mut Effects) {
        let mut state = self.state();
        if std::mem::take(&mut state.awaits_first_answer) {
            state.wake(effects);
        }
    }

    /// Answers any ping, and takes up any offer.
    pub fn poll_wait(&self, waker: &Waker) -> WaitState {
        let mut state = self.state();
        match state.phase {
            Phase::Queued { .. } => {
                state.phase = Phase::Queued { pinged_at: None };
                let awaits_first_answer = state.awaits_first_answer;
                watch(state, WatcherId::CALLER, Some(waker));
                if awaits_first_answer { WaitState::AwaitingFirstAnswer } else { WaitState::Queued }
            }
            Phase::Offered { token, validity, .. } => {
                state.phase = Phase::Holding(validity);
                WaitState::Granted(token)
            }
            Phase::Refused(ref refusal) => WaitState::Refused(refusal.clone()),
            _ => WaitState::PassedOver,
        }
    }

    /// Where a holder stands. A watcher is woken when that changes, except to doubt.
    pub fn lease_state(&self, now: Stamp, watcher: Option<(WatcherId, &Waker)>) -> LeaseState {
        let state = self.state();
        let validity = match state.phase {
            Phase::Holding(validity) if now.at < validity.deadline => validity,
            Phase::Holding(_) => return LeaseState::Lost(Loss::Expired),
            Phase::Lost(loss) => return LeaseState::Lost(loss),
            _ => return LeaseState::Lost(Loss::Ended),
        };
        if let Some((id, waker)) = watcher {
            watch(state, id, Some(waker));
        }
        if validity.is_in_doubt(now.generation) {
            LeaseState::InDoubt { until: validity.deadline }
        } else {
            LeaseState::Held { until: validity.deadline }
        }
    }

    pub fn unwatch(&self, id: WatcherId) {
        watch(self.state(), id, None);
    }

    /// Wakes its watchers now, which is safe only while the table is unlocked.
    pub fn wake_watchers(&self) {
        let wakers = std::mem::take(&mut self.state().wakers);
        wakers.into_iter().for_each(|(_, waker)| waker.wake());
    }

    pub fn wake(&self, effects: &mut Effects) {
        self.state().wake(effects);
    }

    pub fn poll_released(&self, waker: &Waker) -> Poll<Found> {
        let state = self.state();
        match state.phase {
            Phase::Releasing => {
                watch(state, WatcherId::CALLER, Some(waker));
                Poll::Pending
            }
            Phase::Left(found) => Poll::Ready(found),
            _ => Poll::Ready(Found::AsExpected),
        }
    }
}
