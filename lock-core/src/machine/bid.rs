//! A process's attempt at a key, made for whichever call is first in its queue.

use std::sync::Arc;

use super::grant::Grant;
use super::queue::Queue;
use super::release::Release;
use super::seat::Seat;
use super::timing;
use super::{Refusal, Step};
use crate::store::Mode;
use crate::store::{Acquire, Action, Answer, Fault, IfBusy, Owner, Reach, Stamp, WakeUp};
use crate::store::{Length, Moment};

/// News that came while a request was in flight, and may make its answer stale.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Nudge {
    None,
    /// The key may have come free. A queued bid would be told by push instead.
    UnlessQueued,
    Always,
}

/// The most that the store may have for an owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Presence {
    Nothing,
    /// Or a hold that was passed to it and not claimed. A marker that refuses it removes either.
    QueueEntry,
    Hold,
}

#[derive(Debug)]
enum State {
    Ready,
    InFlight(Nudge),
    /// `queued` dates the request that holds this owner's place in the store's queue.
    Refused {
        refusal: Refusal,
        retry_at: Moment,
        queued: Option<Stamp>,
    },
}

#[derive(Debug)]
pub(super) struct Bid {
    pub owner: Owner,
    /// The call that it was opened for. It serves any call on the same terms.
    pub sponsor: Arc<Seat>,
    state: State,
    sent: u32,
    failures: u32,
    if_busy: IfBusy,
    /// The last call that had arrived when the latest request was made.
    last_ticket: u64,
    presence: Presence,
    /// One of its requests was never answered, and may land at any time.
    stray: bool,
}

/// What becomes of a bid when it is answered.
pub(super) enum Verdict {
    Open,
    Won(Grant),
    Over,
}

impl Bid {
    pub fn new(owner: Owner, sponsor: Arc<Seat>) -> Self {
        Self {
            owner,
            sponsor,
            state: State::Ready,
            sent: 0,
            failures: 0,
            if_busy: IfBusy::Queue,
            last_ticket: 0,
            presence: Presence::Nothing,
            stray: false,
        }
    }

    pub fn is_in_flight(&self) -> bool {
        matches!(self.state, State::InFlight(_))
    }

    /// Says whether it can serve `seat`. For other terms it keeps its place in the store's
    /// queue and asks anew, unless a request on the old terms may yet land.
    pub fn adapt_to(&mut self, seat: &Arc<Seat>) -> bool {
        if self.sponsor.terms != seat.terms {
            if self.stray || self.failures > 0 {
                return false;
            }
            (self.sponsor, self.state) = (seat.clone(), State::Ready);
        }
        true
    }

    pub fn is_due(&self, now: Moment) -> bool {
        matches!(self.state, State::Ready) || self.retry_at() <= now
    }

    pub fn retry_at(&self) -> Moment {
        match self.state {
            State::Refused { retry_at, .. } => retry_at,
            _ => Moment::NEVER,
        }
    }

    /// The latest refusal, and the last call that it answers. A call that came after a
    /// single attempt was made is owed an attempt of its own.
    pub fn refusal(&self) -> Option<(&Refusal, u64)> {
        let State::Refused { refusal, .. } = &self.state else { return None };
        Some((refusal, if self.if_busy != IfBusy::Queue { self.last_ticket } else { u64::MAX }))
    }

    pub fn send(&mut self, if_busy: IfBusy, queue: &Queue, local_grants: usize, step: &mut Step<'_>) {
        let terms = &self.sponsor.terms;
        let tokens = match (terms.mode, queue.len()) {
            _ if !terms.takes_turns() => 1,
            (Mode::Shared, waiting) if waiting + local_grants > 1 => crate::store::TURN_CALLS,
            (_, 1) => 1,
            // Many of these are reserved together.
            _ if if_busy == IfBusy::Forget => 4,
            // Calls that finish come back for more during the turn.
            (_, waiting) => (waiting * 8).min(crate::store::TURN_CALLS),
        };
        let acquire = Acquire {
            mode: terms.mode,
            lease: terms.lease(),
            tokens,
            min_hold: terms.min_hold.map(Length::get),
            once: terms.once.is_some(),
            replay: terms.replay,
            round: self.sent,
            if_busy,
        };
        step.send(&self.sponsor.key, self.owner, Action::Acquire(acquire));
        self.sent = self.sent.wrapping_add(1).max(1);
        (self.state, self.if_busy, self.last_ticket) = (State::InFlight(Nudge::None), if_busy, queue.last_ticket());
    }

    pub fn nudge(&mut self, nudge: Nudge) {
        match &mut self.state {
            State::InFlight(earlier) => *earlier = nudge.max(*earlier),
            State::Refused { queued: Some(_), .. } if nudge != Nudge::Always => {}
            State::Refused { .. } if nudge != Nudge::None => self.state = State::Ready,
            _ => {}
        }
    }

    pub fn on_answer(&mut self, answer: Answer, queue: &mut Queue, step: &mut Step<'_>) -> Verdict {
        let State::InFlight(nudge) = self.state else { return Verdict::Open };
        let (terms, last_ticket) = (self.sponsor.terms, self.last_ticket);
        let was_asked_for = |seat: &Seat| seat.ticket <= last_ticket;
        match answer {
            Answer::Granted(granted) => {
                self.presence = Presence::Hold;
                // Once its token is recorded it can be revoked, and the push may have overtaken this answer.
                let may_be_revoked = nudge == Nudge::Always && granted.recorded != 0;
                let mut grant = Grant::new(self.owner, self.sponsor.clone(), granted, self.stray, step);
                if grant.is_sound(step) {
                    if may_be_revoked {
                        grant.recheck(step.now);
                    }
                    return Verdict::Won(grant);
                }
                if step.now < grant.deadline() {
                    // Some connection broke meanwhile, perhaps to another server: confirm it.
                    self.state = State::Ready;
                } else {
                    self.fail(Fault::passing("the lock was granted too late to be trusted"), step);
                }
            }
            Answer::Busy { stamp, queued, retry_in } => {
                (self.presence, self.failures) = (if queued { Presence::QueueEntry } else { Presence::Nothing }, 0);
                let retry_at = if self.if_busy == IfBusy::GiveUp { step.now } else { step.now + retry_in };
                self.state = State::Refused { refusal: Refusal::Busy, retry_at, queued: queued.then_some(stamp) };
                self.nudge(nudge);
            }
            Answer::Done(value) => {
                if self.presence == Presence::QueueEntry {
                    self.presence = Presence::Nothing;
                }
                queue.refuse_leading(&Refusal::Done(value), step, |seat| {
                    // Only a request for replay brings the value.
                    was_asked_for(seat) && seat.terms.once.is_some() && (terms.replay || !seat.terms.replay)
                });
                return Verdict::Over;
            }
            Answer::OtherPermits(theirs) => {
                self.presence = Presence::Nothing;
                let refusal = Refusal::OtherPermits(theirs);
                queue.refuse_leading(&refusal, step, |seat| was_asked_for(seat) && seat.terms.mode == terms.mode);
                return Verdict::Over;
            }
            Answer::Failed(fault, reach) => {
                if reach != Reach::Unsent {
                    self.presence = Presence::Hold;
                }
                self.stray |= reach == Reach::Unknown;
                match fault {
                    Fault::Rerouted => self.state = State::Ready,
                    Fault::Passing(_) => self.fail(fault, step),
                    Fault::Lasting(_) => {
                        queue.refuse_leading(&Refusal::Failed(fault), step, |seat| {
                            was_asked_for(seat) && seat.terms == terms
                        });
                        return Verdict::Over;
                    }
                }
            }
            // Its grant was revoked before it counted. That is released, and another owner bids.
            Answer::Revoked => {
                self.presence = Presence::Hold;
                return Verdict::Over;
            }
            Answer::Renewed(_) | Answer::Gone | Answer::Released => self.state = State::Ready,
        }
        Verdict::Open
    }

    fn fail(&mut self, fault: Fault, step: &Step<'_>) {
        let retry_at = step.now + timing::retry_pause(self.failures);
        self.failures = self.failures.saturating_add(1);
        self.state = State::Refused { refusal: Refusal::Failed(fault), retry_at, queued: None };
    }

    /// A push is a grant only if it answers the latest request, whose stamp then dates the
    /// lease. Any other is a hint to ask again.
    pub fn on_wake_up(&mut self, push: WakeUp, step: &Step<'_>) -> Option<Grant> {
        if let State::Refused { queued: Some(stamp), .. } = self.state
            && push.round == self.sent.wrapping_sub(1)
            && !push.tokens.is_empty()
            && !self.stray
            && let Some(grant) = Grant::pushed(self.owner, self.sponsor.clone(), stamp, push.tokens, step)
        {
            return Some(grant);
        }
        self.nudge(Nudge::Always);
        None
    }

    /// The clean-up that giving up needs, if any. Only for a bid that is not in flight, so
    /// that the clean-up cannot overtake an acquire that was going to be answered.
    pub fn abandon(self, now: Moment) -> Option<Release> {
        (self.presence != Presence::Nothing || self.stray)
            .then(|| Release::new(self.owner, &self.sponsor.terms, 0, self.stray, now))
    }
}
