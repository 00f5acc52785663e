//! Giving a hold or a place in the store's queue back, until the store has confirmed it.

use std::sync::Arc;
use std::time::Duration;

use super::seat::{Found, Phase, Seat};
use super::{Ending, Step, timing};
use crate::store::{
    Action, Answer, Fault, HashedKey, Length, Marker, Moment, Owner, QUEUE_LIFE, Reach, Request, Stored, Terms,
};

/// About how long a system goes on sending what was written to a socket that has been closed.
const STRAY_LIFE: Duration = Duration::from_mins(2);

/// Whether an owner has sent an acquire that was never answered. Such a stray may land at any time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Strays {
    None,
    Possible,
}

/// What the store has yet to do.
#[derive(Debug)]
enum Goal {
    /// Write the marker, and free the key.
    Mark {
        value: Stored,
        expires_at: Moment,
    },
    Free,
    /// It has freed the key, but a stray may take it again.
    UndoStrays,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Sending {
    At(Moment),
    InFlight,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum MinHold {
    Keep,
    Drop,
}

/// The call that waits for the first answer.
#[derive(Debug)]
struct Caller {
    seat: Arc<Seat>,
    /// Until then, finding no hold means that the caller's body had lost it.
    expects_hold_until: Option<Moment>,
}

#[derive(Debug)]
pub(super) struct Release {
    pub owner: Owner,
    recorded_token: i64,
    lease: Duration,
    goal: Goal,
    min_hold: MinHold,
    strays: Strays,
    caller: Option<Caller>,
    sending: Sending,
    answers: u32,
    /// By then the store has dropped the hold by itself.
    expired_by: Moment,
}

impl Release {
    pub fn new(owner: Owner, terms: &Terms, recorded_token: i64, strays: Strays, now: Moment) -> Self {
        let lease = terms.lease();
        let min_hold = terms.min_hold.map(Length::get).unwrap_or_default();
        Self {
            owner,
            recorded_token,
            lease,
            goal: Goal::Free,
            min_hold: MinHold::Drop,
            strays,
            caller: None,
            sending: Sending::At(now),
            answers: 0,
            expired_by: now + lease.max(min_hold).max(QUEUE_LIFE),
        }
    }

    /// For one that the store has answered and then lost. Its terms are forgotten, so it is tried for a default ttl.
    pub fn repeating(request: &Request, now: Moment) -> Self {
        let (token, min_hold) = match request.action {
            Action::Release { token } => (token, MinHold::Drop),
            _ => (0, MinHold::Keep),
        };
        Self { min_hold, ..Self::new(request.owner, &Terms::default(), token, Strays::None, now) }
    }

    /// Makes it the end of a call, whose hold should last until `deadline`.
    pub fn for_caller(mut self, seat: &Arc<Seat>, ending: &Ending, deadline: Moment, now: Moment) -> Self {
        let body_started = !matches!(ending, Ending::Unused);
        if body_started && seat.terms.min_hold.is_some() {
            self.min_hold = MinHold::Keep;
        }
        if let (Ending::Succeeded(value), Some(life)) = (ending, seat.terms.once) {
            self.goal = Goal::Mark { value: value.clone(), expires_at: now + life.get() };
        }
        self.caller = Some(Caller { seat: seat.clone(), expects_hold_until: body_started.then_some(deadline) });
        self
    }

    pub fn is_confirmed(&self) -> bool {
        matches!(self.goal, Goal::UndoStrays)
    }

    pub fn awaits_first_answer(&self) -> bool {
        self.sending == Sending::InFlight && self.answers == 0
    }

    pub fn next_due(&self) -> Moment {
        match self.sending {
            Sending::At(time) => time,
            Sending::InFlight => Moment::NEVER,
        }
    }

    /// The marker that the store has yet to confirm, unless its time is up.
    pub fn pending_marker(&self, now: Moment) -> Option<Marker> {
        match &self.goal {
            Goal::Mark { value, expires_at } if now < *expires_at => {
                Some(Marker { value: value.clone(), life: *expires_at - now })
            }
            _ => None,
        }
    }

    /// Cuts a pause short: a new call should not find the key held by its own process.
    pub fn hurry(&mut self, now: Moment) {
        if !self.is_confirmed() && self.sending != Sending::InFlight {
            self.sending = Sending::At(now);
        }
    }

    pub fn advance(&mut self, key: &HashedKey, step: &mut Step<'_>) {
        if step.now < self.next_due() {
            return;
        }
        self.sending = Sending::InFlight;
        let action = match (self.pending_marker(step.now), self.min_hold) {
            (None, MinHold::Drop) => Action::Release { token: self.recorded_token },
            (marker, _) => Action::Finish { marker },
        };
        step.send(key, self.owner, action);
    }

    /// Returns the release if it has to be sent again.
    pub fn on_answer(mut self, answer: &Answer, step: &mut Step<'_>) -> Option<Self> {
        if let Answer::Failed(Fault::Rerouted, reach) = answer {
            self.send_again_at_once(*reach, step.now);
            return Some(self);
        }
        self.tell_caller(answer, step);
        let pause = if let Answer::Failed(..) = answer {
            timing::retry_pause(self.answers)
        } else if self.strays == Strays::Possible {
            // An outage that has held up this release may have held up a stray for as long.
            if !self.is_confirmed() {
                self.expired_by = self.expired_by.max(step.now + self.lease);
            }
            self.goal = Goal::UndoStrays;
            timing::repeat_pause(self.answers, self.lease)
        } else {
            return None;
        };
        self.answers = self.answers.saturating_add(1);
        self.sending = Sending::At(step.now + pause);
        let has_yet_to_undo_strays = self.strays == Strays::Possible && !self.is_confirmed();
        let needed_until = self.expired_by + if has_yet_to_undo_strays { STRAY_LIFE } else { Duration::ZERO };
        let is_needed = step.now < needed_until || self.pending_marker(step.now).is_some();
        is_needed.then_some(self)
    }

    fn send_again_at_once(&mut self, reach: Reach, now: Moment) {
        self.sending = Sending::At(now);
        if let Some(caller) = &mut self.caller
            && reach != Reach::Unsent
        {
            // The first one may have been applied, and then the second finds nothing.
            caller.expects_hold_until = None;
        }
    }

    fn tell_caller(&mut self, answer: &Answer, step: &mut Step<'_>) {
        let Some(Caller { seat, expects_hold_until }) = self.caller.take() else { return };
        let found = match (answer, expects_hold_until) {
            (Answer::Gone, Some(until)) if step.now < until => Found::HoldMissing,
            _ => Found::AsExpected,
        };
        seat.state().enter(Phase::Left(found), step.effects);
    }
}
