//! Giving a hold or a queue place back, until the store has heard.

use std::sync::Arc;
use std::time::Duration;

use super::seat::{Phase, Seat};
use super::timing;
use super::{Ending, Step};
use crate::store::Terms;
use crate::store::{Action, Answer, Fault, HashedKey, Marker, Owner, Reach, Stored};
use crate::store::{Length, Moment};

#[derive(Debug)]
pub(super) struct Release {
    pub owner: Owner,
    token: i64,
    lease: Duration,
    keep_min_hold: bool,
    /// Its value, and when it expires.
    marker: Option<(Stored, Moment)>,
    /// Waits for the first answer.
    caller: Option<Arc<Seat>>,
    /// `None` while in flight.
    send_at: Option<Moment>,
    /// By now the store has dropped the hold by itself.
    pointless_at: Moment,
    sent: u32,
    /// Finding nothing is a loss only while the lease should last, and if no earlier send
    /// may have been applied.
    held_until: Option<Moment>,
    confirmed: bool,
    /// An acquire may yet land after it, so it is repeated even once confirmed.
    stray: bool,
}

impl Release {
    pub fn new(owner: Owner, terms: &Terms, token: i64, stray: bool, now: Moment) -> Self {
        let lease = terms.lease();
        Self {
            owner,
            token,
            lease,
            keep_min_hold: false,
            marker: None,
            caller: None,
            send_at: Some(now),
            pointless_at: now
                + lease.max(crate::store::QUEUE_LIFE).max(terms.min_hold.map(Length::get).unwrap_or_default()),
            sent: 0,
            held_until: None,
            confirmed: false,
            stray,
        }
    }

    pub fn for_caller(mut self, seat: &Arc<Seat>, ending: &Ending, deadline: Moment, now: Moment) -> Self {
        if !matches!(ending, Ending::Unused) {
            (self.keep_min_hold, self.held_until) = (seat.terms.min_hold.is_some(), Some(deadline));
        }
        if let (Ending::Succeeded(value), Some(life)) = (ending, seat.terms.once) {
            self.marker = Some((value.clone(), now + life.get()));
        }
        self.caller = Some(seat.clone());
        self
    }

    pub fn is_confirmed(&self) -> bool {
        self.confirmed
    }

    pub fn is_in_first_flight(&self) -> bool {
        self.send_at.is_none() && self.sent == 0
    }

    pub fn next_due(&self) -> Moment {
        self.send_at.unwrap_or(Moment::NEVER)
    }

    /// The marker that is still on its way to the store.
    pub fn pending_marker(&self, now: Moment) -> Option<&Stored> {
        self.marker.as_ref().filter(|(_, expires)| now < *expires).map(|(value, _)| value)
    }

    /// Cuts a pause short: a new call should not find the key held by its own process.
    pub fn hurry(&mut self, now: Moment) {
        if !self.confirmed && self.send_at.is_some() {
            self.send_at = Some(now);
        }
    }

    pub fn advance(&mut self, key: &HashedKey, step: &mut Step<'_>) {
        if self.send_at.take_if(|at| *at <= step.now).is_none() {
            return;
        }
        self.marker.take_if(|(_, expires)| *expires <= step.now);
        let marker =
            self.marker.as_ref().map(|(value, expires)| Marker { value: value.clone(), life: *expires - step.now });
        let action = if marker.is_some() || self.keep_min_hold {
            Action::Finish { marker }
        } else {
            Action::Release { token: self.token }
        };
        step.send(key, self.owner, action);
    }

    /// Returns whether it has to be sent again.
    pub fn on_answer(&mut self, answer: Answer, step: &mut Step<'_>) -> bool {
        let gone = matches!(answer, Answer::Gone) && self.held_until.is_some_and(|until| step.now < until);
        let pause = match answer {
            Answer::Failed(fault, reach) => {
                self.held_until.take_if(|_| reach != Reach::Unsent);
                if matches!(fault, Fault::Rerouted) {
                    self.send_at = Some(step.now);
                    return true;
                }
                timing::retry_pause(self.sent)
            }
            _ => {
                (self.confirmed, self.marker) = (true, None);
                timing::repeat_pause(self.sent, self.lease)
            }
        };
        if let Some(caller) = self.caller.take() {
            caller.state().enter(Phase::Left { gone }, step.effects);
        }
        self.sent = self.sent.saturating_add(1);
        self.send_at = Some(step.now + pause);
        self.marker.is_some() || (self.stray || !self.confirmed) && step.now < self.pointless_at
    }
}
