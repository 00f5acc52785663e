//! A hold that the store has granted to this process, and the calls that are using it.

use std::sync::Arc;

use smallvec::SmallVec;

use super::release::{Release, Strays};
use super::seat::{Phase, Seat, Validity};
use super::turn::Turn;
use super::{HoldNews, Loss, Step, timing};
use crate::store::{Action, Answer, Confirmation, Fault, Granted, Mode, Moment, Owner, RECORD_TOKEN_AFTER, Renew};

/// A hold of this many times its ttl is reported, once.
const LONG_HOLD_TTLS: u32 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    /// It is renewed then, or as soon as it is in doubt.
    RenewAt(Moment),
    /// A renewal has failed or come too early to end a doubt, so not even doubt hurries the next.
    RetryAt(Moment),
    Renewing,
    /// A wake-up has come since the renewal was sent, so another must follow its answer.
    RenewingAgain,
    Lost(Loss),
}

#[derive(Debug)]
pub(super) struct Grant {
    pub owner: Owner,
    /// A call on this grant's terms.
    sponsor: Arc<Seat>,
    /// The calls that hold it, or have been offered it.
    users: SmallVec<Arc<Seat>, 1>,
    state: State,
    validity: Validity,
    turn: Turn,
    /// The token for the store to record: that of the latest call.
    token: i64,
    /// The token that the store has recorded, else 0.
    recorded_token: i64,
    /// No offer expires before this.
    next_offer_expiry: Moment,
    max_hold_ends: Moment,
    failures: u32,
    strays: Strays,
    is_reported_long: bool,
}

impl Grant {
    pub fn new(owner: Owner, sponsor: Arc<Seat>, granted: Granted, strays: Strays, now: Moment) -> Self {
        let Granted { confirmation, tokens, recorded_token, .. } = granted;
        let record_token_at = if recorded_token == 0 { now + RECORD_TOKEN_AFTER } else { Moment::NEVER };
        Self {
            owner,
            sponsor,
            users: SmallVec::new(),
            state: State::RenewAt(timing::renewal(confirmation).min(record_token_at)),
            validity: Validity::of(confirmation),
            token: tokens.start,
            turn: Turn::new(tokens, now),
            recorded_token,
            next_offer_expiry: Moment::NEVER,
            max_hold_ends: Moment::NEVER,
            failures: 0,
            strays,
            is_reported_long: false,
        }
    }

    pub fn mode(&self) -> Mode {
        self.sponsor.terms.mode
    }

    pub fn deadline(&self) -> Moment {
        self.validity.deadline
    }

    pub fn is_in_use(&self) -> bool {
        !self.users.is_empty()
    }

    fn is_lost(&self) -> bool {
        matches!(self.state, State::Lost(_))
    }

    /// Whether the store may still count it as a holder.
    pub fn may_be_held(&self, now: Moment) -> bool {
        self.state != State::Lost(Loss::Gone) && now < self.validity.deadline
    }

    pub fn admits(&self, seat: &Seat, step: &Step<'_>) -> bool {
        let has_room = !self.is_in_use() || self.mode() == Mode::Shared;
        has_room && self.turn.is_open(step.now) && self.is_sound(step) && self.sponsor.terms == seat.terms
    }

    /// Whether a body may start on it.
    fn is_sound(&self, step: &Step<'_>) -> bool {
        !self.is_lost() && step.now < self.validity.deadline && !self.validity.is_in_doubt(step.generation)
    }

    pub fn offer(&mut self, seat: Arc<Seat>, step: &mut Step<'_>) {
        self.token = self.turn.take_token();
        let mut state = seat.state();
        let woken_at = state.pinged_at().unwrap_or(step.now);
        let expires_at = woken_at + timing::take_up_time(state.times_passed_over);
        state.owner = self.owner;
        state.enter(Phase::Offered { token: self.token, validity: self.validity, expires_at }, step.effects);
        drop(state);
        self.next_offer_expiry = self.next_offer_expiry.min(expires_at);
        self.users.push(seat);
    }

    pub fn remove_user(&mut self, seat: &Arc<Seat>) {
        self.users.retain(|user| !Arc::ptr_eq(user, seat));
    }

    /// Passes over the calls whose offers expire by `time`. Returns whether there were any.
    pub fn withdraw_offers(&mut self, time: Moment, step: &mut Step<'_>) -> bool {
        if time < self.next_offer_expiry {
            return false;
        }
        self.next_offer_expiry = Moment::NEVER;
        let users_before = self.users.len();
        self.users.retain(|seat| {
            let mut state = seat.state();
            let Phase::Offered { expires_at, .. } = state.phase else { return true };
            if expires_at <= time {
                state.pass_over(step.effects);
                return false;
            }
            self.next_offer_expiry = self.next_offer_expiry.min(expires_at);
            true
        });
        self.users.len() < users_before
    }

    pub fn limit_hold(&mut self, max_hold_ends: Moment, now: Moment) {
        self.max_hold_ends = max_hold_ends;
        // A store that gives more than a lease at a time has to be told when to stop.
        if max_hold_ends + self.sponsor.terms.lease() < self.validity.deadline {
            self.renew_now(now);
        }
    }

    /// The hold may have been revoked, or someone wants to revoke the one that has `wanted_token`.
    pub fn on_wake_up(&mut self, wanted_token: i64, now: Moment) {
        // Shared calls that went in together are one hold, so each of their tokens names it.
        if self.mode() == Mode::Shared && self.turn.has_given(wanted_token) {
            self.token = wanted_token;
        }
        self.renew_now(now);
    }

    pub fn renew_now(&mut self, now: Moment) {
        self.state = match self.state {
            State::RenewAt(_) | State::RetryAt(_) => State::RenewAt(now),
            State::Renewing | State::RenewingAgain => State::RenewingAgain,
            State::Lost(loss) => State::Lost(loss),
        };
    }

    pub fn lose_if_past_deadline(&mut self, step: &mut Step<'_>) {
        if !self.is_lost() && self.validity.deadline <= step.now {
            self.lose(if self.max_hold_ends <= step.now { Loss::MaxHold } else { Loss::Expired }, step);
        }
    }

    pub fn renew_if_due(&mut self, step: &mut Step<'_>) {
        let is_due = match self.state {
            State::RenewAt(time) => time <= step.now || self.validity.is_in_doubt(step.generation),
            State::RetryAt(time) => time <= step.now,
            State::Renewing | State::RenewingAgain | State::Lost(_) => false,
        };
        if !is_due {
            return;
        }
        self.state = State::Renewing;
        // The recorded token must stay that of the running call, or revoking it would hit a later one.
        self.turn.end();
        let renew = Renew { token: self.token, lease: self.sponsor.terms.lease(), until: self.max_hold_ends };
        step.send(&self.sponsor.key, self.owner, Action::Renew(renew));
    }

    pub fn on_answer(&mut self, renew: Renew, answer: Answer, step: &mut Step<'_>) {
        // A holder may already have seen its deadline pass, and a loss is final.
        self.lose_if_past_deadline(step);
        if self.is_lost() {
            return;
        }
        match answer {
            Answer::Renewed(confirmation) => {
                self.recorded_token = renew.token;
                self.failures = 0;
                self.extend(confirmation, step);
                self.report_renewal(step);
            }
            Answer::Failed(Fault::Rerouted, _) => self.state = State::RenewAt(step.now),
            Answer::Failed(fault, _) => {
                let pause = timing::retry_pause(self.failures).min(renew.lease / 10);
                self.state = State::RetryAt(step.now + pause);
                self.failures = self.failures.saturating_add(1);
                step.report(&self.sponsor, HoldNews::RenewalFailed(fault));
            }
            Answer::Revoked => self.lose(Loss::Revoked, step),
            _ => self.lose(Loss::Gone, step),
        }
    }

    fn extend(&mut self, confirmation: Confirmation, step: &mut Step<'_>) {
        let next_renewal = if self.state == State::RenewingAgain {
            step.now
        } else if confirmation.deadline < self.max_hold_ends {
            timing::renewal(confirmation)
        } else {
            Moment::NEVER
        };
        if step.now < confirmation.resumes_at && self.validity.is_in_doubt(step.generation) {
            // The deadline stays too: once the hold expires on a replaced primary, that may grant the key again.
            self.state = State::RetryAt(next_renewal.min(timing::repeat_while_delayed(
                confirmation,
                confirmation.resumes_at,
                step.now,
            )));
            return;
        }
        self.state = State::RenewAt(next_renewal);
        self.validity = Validity::of(confirmation);
        for seat in &self.users {
            seat.state().confirm(self.validity, step.effects);
        }
    }

    fn report_renewal(&mut self, step: &mut Step<'_>) {
        let Some(user) = self.users.first() else { return };
        step.report(user, HoldNews::Renewed);
        let held_for = step.now - self.turn.began_at;
        if !self.is_reported_long && held_for >= user.terms.ttl.get() * LONG_HOLD_TTLS {
            self.is_reported_long = true;
            step.report(user, HoldNews::Long(held_for));
        }
    }

    /// The first cause stands, unless the hold turns out to have gone from the store too.
    pub fn lose(&mut self, loss: Loss, step: &mut Step<'_>) {
        if self.is_lost() && loss != Loss::Gone {
            return;
        }
        self.state = State::Lost(loss);
        // With no further renewal, no store keeps it for more than a lease.
        self.validity.deadline = self.validity.deadline.min(step.now + self.sponsor.terms.lease());
        self.withdraw_offers(Moment::NEVER, step);
        for seat in &self.users {
            let mut state = seat.state();
            if matches!(state.phase, Phase::Holding(_)) {
                state.enter(Phase::Lost(loss), step.effects);
                step.report(seat, HoldNews::Lost(loss));
            }
        }
    }

    pub fn next_due(&self, now: Moment) -> Moment {
        let deadline = if self.may_be_held(now) { self.validity.deadline } else { Moment::NEVER };
        let renewal = match self.state {
            State::RenewAt(time) | State::RetryAt(time) => time,
            State::Renewing | State::RenewingAgain | State::Lost(_) => Moment::NEVER,
        };
        deadline.min(renewal).min(self.next_offer_expiry)
    }

    pub fn retire(self, now: Moment) -> Release {
        Release::new(self.owner, &self.sponsor.terms, self.recorded_token, self.strays, now)
    }
}
