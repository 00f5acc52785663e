//! A hold that the store has granted to this process, and the calls that are using it.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::release::Release;
use super::seat::{Phase, Seat, Validity};
use super::timing;
use super::{HoldNews, Loss, Notice, Step};
use crate::store::Mode;
use crate::store::Moment;
use crate::store::{Action, Answer, Confirmation, Fault, Granted, Owner, RECORD_TOKEN_AFTER, Renew, Stamp};

/// A hold of this many times its ttl is reported, once.
const LONG_HOLD_TTLS: u32 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Renewal {
    At(Moment),
    /// After a failure, which not even doubt should hurry.
    RetryAt(Moment),
    InFlight,
    /// In flight, but a push has come since, which its answer may predate.
    Outdated,
}

#[derive(Debug)]
pub(super) struct Grant {
    pub owner: Owner,
    /// A call on this grant's terms.
    pub sponsor: Arc<Seat>,
    pub users: SmallVec<[Arc<Seat>; 1]>,
    validity: Validity,
    /// Those not handed out yet.
    tokens: Range<i64>,
    /// The token that the store shows for this hold, else 0.
    recorded: i64,
    granted_at: Moment,
    renewal: Renewal,
    /// No offer lapses before this.
    lapses_at: Moment,
    /// The end of `max_hold`.
    ends_at: Moment,
    failures: u32,
    loss: Option<Loss>,
    used: bool,
    stray: bool,
    reported_long: bool,
}

impl Grant {
    pub fn new(owner: Owner, sponsor: Arc<Seat>, granted: Granted, stray: bool, step: &Step<'_>) -> Self {
        let Granted { confirmation, tokens, recorded } = granted;
        let Confirmation { sent: stamp, deadline } = confirmation;
        let record_at = if recorded == 0 { step.now + RECORD_TOKEN_AFTER } else { Moment::NEVER };
        let renew_at = timing::renewal(confirmation).min(record_at);
        Self {
            owner,
            sponsor,
            users: SmallVec::new(),
            validity: Validity { deadline, generation: stamp.generation },
            tokens,
            recorded,
            granted_at: step.now,
            renewal: Renewal::At(renew_at),
            lapses_at: Moment::NEVER,
            ends_at: Moment::NEVER,
            failures: 0,
            loss: None,
            used: false,
            stray,
            reported_long: false,
        }
    }

    /// A grant made in answer to a queue entry, which lasts no longer than that entry would
    /// have. `None` if too little of that is left to be worth starting on.
    pub fn pushed(owner: Owner, sponsor: Arc<Seat>, stamp: Stamp, tokens: Range<i64>, step: &Step<'_>) -> Option<Self> {
        let lease = sponsor.terms.lease().min(crate::store::QUEUE_LIFE);
        let confirmation = Confirmation::of_lease(stamp, lease);
        let mut grant = Self::new(owner, sponsor, Granted { confirmation, tokens, recorded: 0 }, false, step);
        grant.renewal = Renewal::At(step.now + timing::FIRST_RENEWAL_AFTER_PUSH.min(lease / 10));
        (step.now < stamp.at + lease / 4 && grant.is_sound(step)).then_some(grant)
    }

    pub fn mode(&self) -> Mode {
        self.sponsor.terms.mode
    }

    pub fn deadline(&self) -> Moment {
        self.validity.deadline
    }

    /// Whether a body may start on it.
    pub fn is_sound(&self, step: &Step<'_>) -> bool {
        self.loss.is_none() && step.now < self.validity.deadline && self.validity.generation == step.generation
    }

    /// Whether the store may still count it as a holder.
    pub fn may_be_held(&self, now: Moment) -> bool {
        self.loss != Some(Loss::Gone) && now < self.validity.deadline
    }

    pub fn admits(&self, seat: &Seat, step: &Step<'_>) -> bool {
        (self.users.is_empty() || self.mode() == Mode::Shared)
            && !self.tokens.is_empty()
            && (!self.used || step.now < self.granted_at + crate::store::TURN)
            && self.is_sound(step)
            && self.sponsor.terms == seat.terms
    }

    pub fn offer(&mut self, seat: Arc<Seat>, step: &mut Step<'_>) {
        let mut state = seat.state();
        let called_at = match state.phase {
            Phase::Queued { called_at: Some(at) } => at,
            _ => step.now,
        };
        let lapses_at = called_at + timing::take_up_time(state.lapses);
        state.owner = self.owner;
        state.enter(Phase::Offered { token: self.tokens.start, validity: self.validity, lapses_at }, step.effects);
        drop(state);
        self.tokens.start += 1;
        self.lapses_at = self.lapses_at.min(lapses_at);
        self.used = true;
        self.users.push(seat);
    }

    /// Starts the clock of `max_hold`.
    pub fn end_at(&mut self, ends_at: Moment, step: &Step<'_>) {
        self.ends_at = ends_at;
        if ends_at + self.sponsor.terms.lease() < self.validity.deadline {
            self.renewal = Renewal::At(step.now);
        }
    }

    /// Does what the time calls for. Returns whether an offer lapsed.
    pub fn advance(&mut self, step: &mut Step<'_>) -> bool {
        if self.loss.is_none() && self.validity.deadline <= step.now {
            self.lose(if self.ends_at <= step.now { Loss::MaxHold } else { Loss::Expired }, step);
        }
        let lapsed = self.lapses_at <= step.now && self.withdraw_offers(step.now, step);
        let due = match self.renewal {
            Renewal::At(at) => at <= step.now || self.validity.generation != step.generation,
            Renewal::RetryAt(at) => at <= step.now,
            Renewal::InFlight | Renewal::Outdated => false,
        };
        if due && self.loss.is_none() && !self.users.is_empty() {
            self.renewal = Renewal::InFlight;
            let action = Action::Renew(Renew {
                token: self.tokens.start - 1,
                lease: self.sponsor.terms.lease(),
                until: self.ends_at,
            });
            step.send(&self.sponsor.key, self.owner, action);
        }
        lapsed
    }

    /// Takes back the offers that lapse by `time`. Returns whether there were any.
    fn withdraw_offers(&mut self, time: Moment, step: &mut Step<'_>) -> bool {
        let (before, mut next) = (self.users.len(), Moment::NEVER);
        self.users.retain(|seat| {
            let mut state = seat.state();
            let Phase::Offered { lapses_at, .. } = state.phase else { return true };
            if lapses_at <= time {
                state.lapses += 1;
                state.enter(Phase::Lapsed, step.effects);
            } else {
                next = next.min(lapses_at);
            }
            time < lapses_at
        });
        self.lapses_at = next;
        self.users.len() < before
    }

    pub fn on_answer(&mut self, token: i64, lease: Duration, answer: Answer, step: &mut Step<'_>) {
        match answer {
            // A holder may already have seen its deadline pass, and a loss is final.
            _ if self.loss.is_some() || self.validity.deadline <= step.now => {}
            Answer::Renewed(confirmation) => {
                (self.recorded, self.failures) = (token, 0);
                let outdated = self.renewal == Renewal::Outdated;
                self.extend(confirmation, step);
                if outdated {
                    self.recheck(step.now);
                }
            }
            Answer::Failed(Fault::Rerouted, _) => self.renewal = Renewal::At(step.now),
            Answer::Failed(fault, _) => {
                let pause = timing::retry_pause(self.failures).min(lease / 10);
                self.renewal = Renewal::RetryAt(step.now + pause);
                self.failures = self.failures.saturating_add(1);
                notice(step, &self.sponsor, HoldNews::RenewalFailed(fault));
            }
            Answer::Revoked => self.lose(Loss::Revoked, step),
            _ => self.lose(Loss::Gone, step),
        }
    }

    fn extend(&mut self, confirmation: Confirmation, step: &mut Step<'_>) {
        let Confirmation { sent: stamp, deadline } = confirmation;
        let was_in_doubt = self.validity.generation != stamp.generation;
        self.validity = Validity { deadline, generation: stamp.generation };
        self.renewal = Renewal::At(if deadline < self.ends_at { timing::renewal(confirmation) } else { Moment::NEVER });
        for seat in &self.users {
            let mut state = seat.state();
            if let Phase::Offered { validity, .. } | Phase::Holding(validity) = &mut state.phase {
                *validity = self.validity;
            }
            if was_in_doubt {
                state.wake(step.effects);
            }
        }
        let Some(user) = self.users.first() else { return };
        notice(step, user, HoldNews::Renewed);
        let held = step.now - self.granted_at;
        if !self.reported_long && held >= user.terms.ttl.get() * LONG_HOLD_TTLS {
            self.reported_long = true;
            notice(step, user, HoldNews::Long(held));
        }
    }

    /// Asks the store now, rather than at the next renewal.
    pub fn recheck(&mut self, now: Moment) {
        self.renewal = match self.renewal {
            Renewal::InFlight | Renewal::Outdated => Renewal::Outdated,
            _ => Renewal::At(now),
        };
    }

    pub fn lose(&mut self, loss: Loss, step: &mut Step<'_>) {
        if self.loss.is_some() && loss != Loss::Gone {
            return;
        }
        self.loss = Some(loss);
        self.validity.deadline = self.validity.deadline.min(step.now + self.sponsor.terms.lease());
        self.withdraw_offers(Moment::NEVER, step);
        for seat in &self.users {
            let mut state = seat.state();
            if matches!(state.phase, Phase::Holding(_)) {
                state.enter(Phase::Lost(loss), step.effects);
                notice(step, seat, HoldNews::Lost(loss));
            }
        }
    }

    pub fn next_due(&self, now: Moment) -> Moment {
        let deadline = if self.may_be_held(now) { self.validity.deadline } else { Moment::NEVER };
        match self.renewal {
            Renewal::At(at) | Renewal::RetryAt(at) if self.loss.is_none() => at.min(deadline),
            _ => deadline,
        }
        .min(self.lapses_at)
    }

    pub fn retire(self, now: Moment) -> Release {
        Release::new(self.owner, &self.sponsor.terms, self.recorded, self.stray, now)
    }
}

fn notice(step: &mut Step<'_>, seat: &Seat, news: HoldNews) {
    step.effects.notices.push(Notice { key: seat.key.text.clone(), site: seat.site, news });
}
