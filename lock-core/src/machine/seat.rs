//! One call's place at one key: first in the queue, then in the lock.
//!
//! The call and the key's entry share it, so a call learns where it stands without locking
//! the table. The table's lock is always taken before a seat's.

use std::num::NonZeroU64;
use std::task::{Poll, Waker};

use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;

use super::{Effects, LeaseState, Loss, Refusal, Site};
use crate::store::{Generation, HashedKey, Moment, Owner, Stamp, Terms};

/// What the store last confirmed about a grant.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Validity {
    pub deadline: Moment,
    pub generation: Generation,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Found {
    AsExpected,
    HoldMissing,
}

#[derive(Debug)]
pub(super) enum Phase {
    /// `called_at` is when it was woken to show that it is still being polled.
    Queued {
        called_at: Option<Moment>,
    },
    Offered {
        token: i64,
        validity: Validity,
        lapses_at: Moment,
    },
    /// Passed over. It rejoins at its old place when it is next polled.
    Lapsed,
    Refused(Refusal),
    Holding(Validity),
    Lost(Loss),
    Releasing,
    /// `gone` if the release found that the store did not have the hold.
    Left {
        gone: bool,
    },
}

/// What a waiter finds when it is polled.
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
    pub lapses: u32,
    pub patience: Patience,
    /// A bid was opened for it. It would wait for that answer anyway, so it needs no timer yet.
    pub awaits_first_answer: bool,
    wakers: SmallVec<[(WatcherId, Waker); 1]>,
}

impl SeatState {
    pub fn enter(&mut self, phase: Phase, effects: &mut Effects) {
        self.phase = phase;
        self.wake(effects);
    }

    pub fn wake(&mut self, effects: &mut Effects) {
        effects.wakers.extend(self.wakers.drain(..).map(|(_, waker)| waker));
    }

    fn watch(&mut self, id: WatcherId, waker: &Waker) {
        match self.wakers.iter_mut().find(|(watcher, _)| *watcher == id) {
            Some((_, old)) => old.clone_from(waker),
            None => self.wakers.push((id, waker.clone())),
        }
    }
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
            phase: Phase::Lapsed,
            owner: Owner(0),
            lapses: 0,
            patience,
            awaits_first_answer: false,
            wakers: SmallVec::new(),
        };
        Self { key, terms, site, ticket, state: Mutex::new(state) }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, SeatState> {
        self.state.lock()
    }

    pub(super) fn note_answer(&self, effects: &mut Effects) {
        let mut state = self.state();
        if std::mem::take(&mut state.awaits_first_answer) {
            state.wake(effects);
        }
    }

    /// Takes up an offer if there is one.
    pub fn poll_wait(&self, waker: &Waker) -> WaitState {
        let mut state = self.state();
        match &mut state.phase {
            Phase::Queued { called_at } => {
                *called_at = None;
                state.watch(WatcherId::CALLER, waker);
                if state.awaits_first_answer { WaitState::AwaitingFirstAnswer } else { WaitState::Queued }
            }
            &mut Phase::Offered { token, validity, .. } => {
                state.phase = Phase::Holding(validity);
                WaitState::Granted(token)
            }
            Phase::Refused(refusal) => WaitState::Refused(refusal.clone()),
            _ => WaitState::PassedOver,
        }
    }

    /// Where a holder stands. A watcher is woken when that changes, except to doubt.
    pub fn lease_state(
        &self,
        Stamp { at: now, generation }: Stamp,
        watcher: Option<(WatcherId, &Waker)>,
    ) -> LeaseState {
        let mut state = self.state();
        let validity = match state.phase {
            Phase::Holding(validity) if now < validity.deadline => validity,
            Phase::Holding(_) => return LeaseState::Lost(Loss::Expired),
            Phase::Lost(loss) => return LeaseState::Lost(loss),
            _ => return LeaseState::Lost(Loss::Ended),
        };
        if let Some((id, waker)) = watcher {
            state.watch(id, waker);
        }
        if validity.generation == generation {
            LeaseState::Held { until: validity.deadline }
        } else {
            LeaseState::InDoubt { until: validity.deadline }
        }
    }

    pub fn unwatch(&self, id: WatcherId) {
        self.state().wakers.retain(|(watcher, _)| *watcher != id);
    }

    pub fn wake_watchers(&self) {
        let wakers = std::mem::take(&mut self.state().wakers);
        wakers.into_iter().for_each(|(_, waker)| waker.wake());
    }

    pub fn wake(&self, effects: &mut Effects) {
        self.state().wake(effects);
    }

    pub fn poll_released(&self, waker: &Waker) -> Poll<Found> {
        let mut state = self.state();
        match state.phase {
            Phase::Releasing => {
                state.watch(WatcherId::CALLER, waker);
                Poll::Pending
            }
            Phase::Left { gone: true } => Poll::Ready(Found::HoldMissing),
            _ => Poll::Ready(Found::AsExpected),
        }
    }
}
