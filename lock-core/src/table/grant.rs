//! A hold that the store has granted to this process, and the calls that are using it.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::release::Release;
use super::seat::{Loss, Phase, Seat, Tenure};
use super::{Leases, Step};
use crate::observe::Notice;
use crate::store::{Action, Answer, Fault, Granted, Owner, Stamp};
use crate::terms::Mode;
use crate::timing::{self, Moment};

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
    tenure: Tenure,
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
        let Granted { stamp, tokens, recorded } = granted;
        let lease = sponsor.terms.lease();
        let (deadline, renew_at) = match step.leases {
            Leases::Endless => (Moment::NEVER, Moment::NEVER),
            Leases::Expiring => {
                let record_at = if recorded == 0 { step.now + timing::FIRST_RENEWAL } else { Moment::NEVER };
                (timing::deadline(stamp.at, lease), timing::renewal(stamp.at, lease).min(record_at))
            }
        };
        Self {
            owner,
            sponsor,
            users: SmallVec::new(),
            tenure: Tenure { deadline, epoch: stamp.epoch },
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
        let lease = sponsor.terms.lease().min(timing::QUEUE_LIFE);
        let mut grant = Self::new(owner, sponsor, Granted { stamp, tokens, recorded: 0 }, false, step);
        grant.tenure.deadline = timing::deadline(stamp.at, lease);
        grant.renewal = Renewal::At(step.now + timing::FIRST_RENEWAL_AFTER_PUSH.min(lease / 10));
        (step.now < stamp.at + lease / 4 && grant.is_sound(step)).then_some(grant)
    }

    pub fn mode(&self) -> Mode {
        self.sponsor.terms.mode
    }

    pub fn deadline(&self) -> Moment {
        self.tenure.deadline
    }

    /// Whether a body may start on it.
    pub fn is_sound(&self, step: &Step<'_>) -> bool {
        self.loss.is_none() && step.now < self.tenure.deadline && self.tenure.epoch == step.epoch
    }

    /// Whether the store may still count it as a holder.
    pub fn may_be_held(&self, now: Moment) -> bool {
        self.loss != Some(Loss::Gone) && now < self.tenure.deadline
    }

    pub fn admits(&self, seat: &Seat, step: &Step<'_>) -> bool {
        (self.users.is_empty() || self.mode() == Mode::Shared)
            && !self.tokens.is_empty()
            && (!self.used || step.now < self.granted_at + timing::TURN)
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
        state.enter(Phase::Offered { token: self.tokens.start, tenure: self.tenure, lapses_at }, step.effects);
        drop(state);
        self.tokens.start += 1;
        self.lapses_at = self.lapses_at.min(lapses_at);
        self.used = true;
        self.users.push(seat);
    }

    /// Starts the clock of `max_hold`.
    pub fn end_at(&mut self, ends_at: Moment, step: &Step<'_>) {
        self.ends_at = ends_at;
        if step.leases == Leases::Endless {
            self.renewal = Renewal::At(step.now);
        }
    }

    /// Does what the time calls for. Returns whether an offer lapsed.
    pub fn advance(&mut self, step: &mut Step<'_>) -> bool {
        if self.loss.is_none() && self.tenure.deadline <= step.now {
            self.lose(if self.ends_at <= step.now { Loss::MaxHold } else { Loss::Expired }, step);
        }
        let lapsed = self.lapses_at <= step.now && self.withdraw_offers(step.now, step);
        let due = match self.renewal {
            Renewal::At(at) => at <= step.now || self.tenure.epoch != step.epoch,
            Renewal::RetryAt(at) => at <= step.now,
            Renewal::InFlight | Renewal::Outdated => false,
        };
        if due && self.loss.is_none() && !self.users.is_empty() {
            self.renewal = Renewal::InFlight;
            let action = Action::Renew { token: self.tokens.start - 1, lease: self.next_lease(step) };
            step.send(&self.sponsor.key, self.owner, action);
        }
        lapsed
    }

    /// A full lease, or just enough to reach the end of `max_hold`.
    fn next_lease(&self, step: &Step<'_>) -> Duration {
        let (lease, left) = (self.sponsor.terms.lease(), self.ends_at - step.now);
        match step.leases {
            Leases::Endless => left,
            Leases::Expiring => lease.min(left + timing::drift_margin(lease) + Duration::from_millis(1)),
        }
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
            _ if self.loss.is_some() || self.tenure.deadline <= step.now => {}
            Answer::Renewed(stamp) => {
                (self.recorded, self.failures) = (token, 0);
                let outdated = self.renewal == Renewal::Outdated;
                self.extend(stamp, lease, step);
                if outdated {
                    self.recheck(step.now);
                }
            }
            Answer::Failed(Fault::Rerouted, _) => self.renewal = Renewal::At(step.now),
            Answer::Failed(fault, _) => {
                let pause = timing::retry_pause(self.failures).min(lease / 10);
                self.renewal = Renewal::RetryAt(step.now + pause);
                self.failures = self.failures.saturating_add(1);
                step.notice(&self.sponsor, Notice::RenewalFailed(fault));
            }
            Answer::Revoked => self.lose(Loss::Revoked, step),
            _ => self.lose(Loss::Gone, step),
        }
    }

    fn extend(&mut self, stamp: Stamp, lease: Duration, step: &mut Step<'_>) {
        let deadline = match step.leases {
            Leases::Endless => stamp.at + lease,
            Leases::Expiring => timing::deadline(stamp.at, lease),
        };
        let was_in_doubt = self.tenure.epoch != stamp.epoch;
        self.tenure = Tenure { deadline, epoch: stamp.epoch };
        self.renewal =
            Renewal::At(if deadline < self.ends_at { timing::renewal(stamp.at, lease) } else { Moment::NEVER });
        for seat in &self.users {
            let mut state = seat.state();
            if let Phase::Offered { tenure, .. } | Phase::Holding(tenure) = &mut state.phase {
                *tenure = self.tenure;
            }
            if was_in_doubt {
                state.wake(step.effects);
            }
        }
        let Some(user) = self.users.first() else { return };
        step.notice(user, Notice::Renewed);
        let held = step.now - self.granted_at;
        if !self.reported_long && held >= user.terms.ttl.get() * LONG_HOLD_TTLS {
            self.reported_long = true;
            step.notice(user, Notice::LongHold(held));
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
        self.withdraw_offers(Moment::NEVER, step);
        for seat in &self.users {
            let mut state = seat.state();
            if matches!(state.phase, Phase::Holding(_)) {
                state.enter(Phase::Lost(loss), step.effects);
                step.notice(seat, Notice::Lost(loss));
            }
        }
    }

    pub fn next_due(&self, now: Moment) -> Moment {
        let deadline = if self.may_be_held(now) { self.tenure.deadline } else { Moment::NEVER };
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
