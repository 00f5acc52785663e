//! One call's place at one key: first in the queue, then in the lock.
//!
//! The call and the key's entry share it, so a call learns where it stands without locking
//! the table. The table's lock is always taken before a seat's.

use std::fmt;
use std::num::NonZeroU64;
use std::task::Waker;

use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;

use super::{Effects, TableKey};
use crate::observe::Site;
use crate::store::{Epoch, Fault, IfBusy, Owner, Stored};
use crate::terms::Terms;
use crate::timing::Moment;

/// Why a waiter is turned away.
#[derive(Clone, Debug)]
pub(crate) enum Refusal {
    Busy,
    TooManyWaiters(usize),
    Failed(Fault),
    Done(Stored),
    OtherPermits(u32),
    ShuttingDown,
}

/// Why a holder is no longer one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Loss {
    Gone,
    Expired,
    Revoked,
    MaxHold,
    Shutdown,
    Ended,
}

impl fmt::Display for Loss {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Gone => "the store no longer has the hold",
            Self::Expired => "the lease could not be renewed in time",
            Self::Revoked => "the hold was revoked",
            Self::MaxHold => "max_hold was reached",
            Self::Shutdown => "the grace period of a shutdown ended",
            Self::Ended => "the call that took it has ended",
        })
    }
}

/// What the store last confirmed about a grant.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tenure {
    pub deadline: Moment,
    pub epoch: Epoch,
}

/// Where a holder stands. A call on several keys stands as badly as on its worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    Held { until: Moment },
    InDoubt { until: Moment },
    Lost(Loss),
}

#[derive(Debug)]
pub(super) enum Phase {
    /// `called_at` is when it was woken to show that it is still being polled.
    Queued {
        called_at: Option<Moment>,
    },
    Offered {
        token: i64,
        tenure: Tenure,
        lapses_at: Moment,
    },
    /// Passed over. It rejoins at its old place when it is next polled.
    Lapsed,
    Refused(Refusal),
    Holding(Tenure),
    Lost(Loss),
    Releasing,
    /// `gone` if the release found that the store did not have the hold.
    Left {
        gone: bool,
    },
}

/// What a waiter finds when it is polled.
pub(crate) enum Turn {
    /// It will be woken by an answer that is on its way.
    Bidding,
    Waiting,
    Lapsed,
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
pub(super) enum Patience {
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
    pub key: TableKey,
    pub terms: Terms,
    pub site: Site,
    /// Rises in order of arrival.
    pub(super) ticket: u64,
    state: Mutex<SeatState>,
}

impl Seat {
    pub(super) fn new(key: TableKey, terms: Terms, site: Site, ticket: u64, if_busy: IfBusy) -> Self {
        let patience = if if_busy == IfBusy::GiveUp { Patience::OneAttempt } else { Patience::Waiting };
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
    pub fn poll_turn(&self, waker: &Waker) -> Turn {
        let mut state = self.state();
        match &mut state.phase {
            Phase::Queued { called_at } => {
                *called_at = None;
                state.watch(WatcherId::CALLER, waker);
                if state.awaits_first_answer { Turn::Bidding } else { Turn::Waiting }
            }
            &mut Phase::Offered { token, tenure, .. } => {
                state.phase = Phase::Holding(tenure);
                Turn::Granted(token)
            }
            Phase::Refused(refusal) => Turn::Refused(refusal.clone()),
            _ => Turn::Lapsed,
        }
    }

    /// Where a holder stands. A watcher is woken when that changes, except to doubt.
    pub fn standing(&self, now: Moment, epoch: Epoch, watcher: Option<(WatcherId, &Waker)>) -> Standing {
        let mut state = self.state();
        let tenure = match state.phase {
            Phase::Holding(tenure) if now < tenure.deadline => tenure,
            Phase::Holding(_) => return Standing::Lost(Loss::Expired),
            Phase::Lost(loss) => return Standing::Lost(loss),
            _ => return Standing::Lost(Loss::Ended),
        };
        if let Some((id, waker)) = watcher {
            state.watch(id, waker);
        }
        if tenure.epoch == epoch {
            Standing::Held { until: tenure.deadline }
        } else {
            Standing::InDoubt { until: tenure.deadline }
        }
    }

    pub fn unwatch(&self, id: WatcherId) {
        self.state().wakers.retain(|(watcher, _)| *watcher != id);
    }

    pub fn wake_watchers(&self) {
        let wakers = std::mem::take(&mut self.state().wakers);
        wakers.into_iter().for_each(|(_, waker)| waker.wake());
    }

    pub fn has_left(&self) -> bool {
        matches!(self.state().phase, Phase::Releasing | Phase::Left { .. } | Phase::Refused(_))
    }

    /// `None` while the release is under way; then whether it found the hold gone.
    pub fn poll_released(&self, waker: &Waker) -> Option<bool> {
        let mut state = self.state();
        match state.phase {
            Phase::Releasing => {
                state.watch(WatcherId::CALLER, waker);
                None
            }
            Phase::Left { gone } => Some(gone),
            _ => Some(false),
        }
    }
}
