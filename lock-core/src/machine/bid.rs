//! A process's attempt at a key, made for whichever call is first in its queue.

use std::sync::Arc;

use super::grant::Grant;
use super::queue::Queue;
use super::release::{Release, Strays};
use super::seat::Seat;
use super::{Refusal, Step, timing};
use crate::store::{
    Acquire, Action, Answer, Fault, Granted, IfBusy, Length, Mode, Moment, Novelty, Owner, QUEUE_LIFE, Reach,
    TURN_CALLS,
};

/// Calls that finish come back during the turn, so it has this many tokens for each waiter.
const TOKENS_PER_WAITER: usize = 8;
/// Few, since the tokens of many spare bids are reserved together.
const TOKENS_PER_SPARE_BID: usize = 4;

/// A reason to ask the store again before the time for it. Later ones are stronger.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Hint {
    /// This process has released the key, or an outage is over. A queued bid would be woken instead.
    MayBeFree,
    /// The store has woken this owner, or a wake-up may have been lost.
    Woken,
}

/// The most that the store may have for an owner. Later ones are more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Footprint {
    Nothing,
    /// A place in its queue, or a hold that it has passed to the owner and that waits to be claimed.
    Place,
    Hold,
    /// A hold, now or at any later time. No answer rules that out again.
    Stray,
}

#[derive(Debug)]
enum State {
    Ready,
    /// With any hint that has come since, which the answer may predate.
    InFlight(Option<Hint>),
    /// The key is taken, and the store will wake this owner.
    Queued {
        retry_at: Moment,
    },
    /// The key is taken, and the store keeps no place.
    Busy {
        retry_at: Moment,
    },
    /// It has the key, but no body may start yet. It keeps the key by asking again.
    Delayed {
        retry_at: Moment,
    },
    Failed {
        fault: Fault,
        retry_at: Moment,
    },
    /// Failed for so long that it has given the key up. It goes on under a new owner.
    GaveWay {
        fault: Fault,
        retry_at: Moment,
    },
}

/// A run of requests with no answer that can be relied on.
#[derive(Clone, Copy, Debug)]
struct Unsettled {
    since: Moment,
    failures: u32,
}

#[derive(Debug)]
pub(super) struct Bid {
    pub owner: Owner,
    /// The call that it was opened for. It serves any call on the same terms.
    pub sponsor: Arc<Seat>,
    state: State,
    footprint: Footprint,
    unsettled: Option<Unsettled>,
    /// When a body may start, if the latest answer was a grant.
    starts_at: Option<Moment>,
    /// The token that the latest grant recorded, else 0.
    unwanted_token: i64,
    first_sent_at: Moment,
    times_given_way: u32,
    /// How many requests this owner has sent.
    round: u32,
    /// Of the latest request.
    if_busy: IfBusy,
    /// The last call that had arrived when the latest request was made.
    last_ticket: u64,
}

/// What becomes of a bid when it is answered.
pub(super) enum Fate {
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
            footprint: Footprint::Nothing,
            unsettled: None,
            starts_at: None,
            unwanted_token: 0,
            first_sent_at: Moment::NEVER,
            times_given_way: 0,
            round: 0,
            if_busy: IfBusy::Queue,
            last_ticket: 0,
        }
    }

    pub fn is_in_flight(&self) -> bool {
        matches!(self.state, State::InFlight(_))
    }

    pub fn found_key_taken(&self) -> bool {
        matches!(self.state, State::Queued { .. } | State::Busy { .. })
    }

    pub fn has_given_way(&self) -> bool {
        matches!(self.state, State::GaveWay { .. })
    }

    /// Whether a call has come since its latest request.
    pub fn has_new_waiter(&self, queue: &Queue) -> bool {
        self.last_ticket < queue.last_ticket()
    }

    /// Returns whether it can serve `seat`. For other terms it keeps its place in the store's queue
    /// and asks anew, unless it may have a hold on the old terms.
    pub fn adapt_to(&mut self, seat: &Arc<Seat>) -> bool {
        if self.sponsor.terms == seat.terms {
            return true;
        }
        if self.footprint >= Footprint::Hold {
            return false;
        }
        self.sponsor = seat.clone();
        self.state = State::Ready;
        true
    }

    pub fn is_due(&self, now: Moment) -> bool {
        matches!(self.state, State::Ready) || self.retry_at() <= now
    }

    pub fn retry_at(&self) -> Moment {
        match self.state {
            State::Ready | State::InFlight(_) => Moment::NEVER,
            State::Queued { retry_at }
            | State::Busy { retry_at }
            | State::Delayed { retry_at }
            | State::Failed { retry_at, .. }
            | State::GaveWay { retry_at, .. } => retry_at,
        }
    }

    /// Turns away the overdue waiters that the latest answer speaks for.
    pub fn refuse_overdue(&self, queue: &mut Queue, step: &mut Step<'_>) {
        let refusal = match &self.state {
            State::Ready | State::InFlight(_) | State::Delayed { .. } => return,
            State::Queued { .. } | State::Busy { .. } => Refusal::Busy,
            State::Failed { fault, .. } | State::GaveWay { fault, .. } => Refusal::Failed(fault.clone()),
        };
        // A call that came after a single attempt was made is owed an attempt of its own.
        let last_ticket = if self.if_busy == IfBusy::Queue { u64::MAX } else { self.last_ticket };
        queue.refuse_overdue(&refusal, last_ticket, step);
    }

    pub fn send(&mut self, if_busy: IfBusy, queue: &Queue, local_grants: usize, step: &mut Step<'_>) {
        let terms = &self.sponsor.terms;
        let acquire = Acquire {
            mode: terms.mode,
            lease: terms.lease(),
            tokens: self.tokens_wanted(if_busy, queue.len(), local_grants),
            min_hold: terms.min_hold.map(Length::get),
            once: terms.once.is_some(),
            replay: terms.replay,
            round: self.round,
            if_busy,
            keeps_place: matches!(self.state, State::Queued { .. }),
            unwanted_token: self.unwanted_token,
        };
        step.send(&self.sponsor.key, self.owner, Action::Acquire(acquire));
        self.first_sent_at = self.first_sent_at.min(step.now);
        self.round = self.round.saturating_add(1);
        self.state = State::InFlight(None);
        self.if_busy = if_busy;
        self.last_ticket = queue.last_ticket();
        self.unsettled.get_or_insert(Unsettled { since: step.now, failures: 0 });
    }

    fn tokens_wanted(&self, if_busy: IfBusy, waiters: usize, local_grants: usize) -> usize {
        let terms = &self.sponsor.terms;
        // A single token is recorded with the grant, before a stray could record one that nobody has.
        if !terms.takes_turns() || self.footprint == Footprint::Stray {
            1
        } else if terms.mode == Mode::Shared && waiters + local_grants > 1 {
            TURN_CALLS
        } else if waiters == 1 {
            1
        } else if if_busy == IfBusy::Ignore {
            TOKENS_PER_SPARE_BID
        } else {
            (waiters * TOKENS_PER_WAITER).min(TURN_CALLS)
        }
    }

    pub fn hint(&mut self, hint: Hint) {
        match &mut self.state {
            State::InFlight(earlier) => *earlier = Some(hint).max(*earlier),
            State::Queued { .. } if hint == Hint::MayBeFree => {}
            _ => self.state = State::Ready,
        }
    }

    pub fn on_answer(&mut self, answer: Answer, queue: &mut Queue, step: &mut Step<'_>) -> Fate {
        let State::InFlight(hint) = self.state else { return Fate::Open };
        let terms = self.sponsor.terms;
        let last_ticket = self.last_ticket;
        let was_asked_for = |seat: &Seat| seat.ticket <= last_ticket;
        let was_to_start_at = self.starts_at.take();
        match answer {
            Answer::Granted(granted) => self.on_granted(granted, was_to_start_at, hint, step),
            Answer::Busy { queued, retry_in } => {
                self.on_busy(queued, step.now + retry_in, step.now);
                if let Some(hint) = hint {
                    self.hint(hint);
                }
                Fate::Open
            }
            Answer::Done(value) => {
                if self.footprint == Footprint::Place {
                    self.footprint = Footprint::Nothing;
                }
                // Only a request for replay brings the value.
                let is_answered = |seat: &Seat| seat.terms.once.is_some() && (terms.replay || !seat.terms.replay);
                queue.refuse_leading(&Refusal::Done(value), step, |seat| was_asked_for(seat) && is_answered(seat));
                Fate::Over
            }
            Answer::OtherPermits(theirs) => {
                self.set_footprint(Footprint::Nothing);
                let refusal = Refusal::OtherPermits(theirs);
                queue.refuse_leading(&refusal, step, |seat| was_asked_for(seat) && seat.terms.mode == terms.mode);
                Fate::Over
            }
            Answer::Failed(fault, reach) => {
                match reach {
                    Reach::Unsent => {}
                    Reach::Answered => self.set_footprint(Footprint::Hold),
                    Reach::Unknown => self.set_footprint(Footprint::Stray),
                }
                match fault {
                    Fault::Rerouted => self.state = State::Ready,
                    Fault::Passing(_) => self.fail(fault, step.now),
                    Fault::Lasting(_) => {
                        let refusal = Refusal::Failed(fault);
                        queue.refuse_leading(&refusal, step, |seat| was_asked_for(seat) && seat.terms == terms);
                        return Fate::Over;
                    }
                }
                Fate::Open
            }
            // Its hold was revoked before it counted. That is released, and another owner bids.
            Answer::Revoked | Answer::Renewed(_) | Answer::Gone | Answer::Released => {
                self.set_footprint(Footprint::Hold);
                Fate::Over
            }
        }
    }

    fn on_granted(
        &mut self,
        granted: Granted,
        was_to_start_at: Option<Moment>,
        hint: Option<Hint>,
        step: &Step<'_>,
    ) -> Fate {
        self.set_footprint(Footprint::Hold);
        self.unwanted_token = granted.recorded_token;
        // The earlier time stands only for a hold that has lasted since. A stray may have made this one anew.
        let has_lasted = granted.novelty != Novelty::New && self.footprint != Footprint::Stray;
        let starts_at = was_to_start_at.filter(|_| has_lasted).unwrap_or(Moment::NEVER).min(granted.starts_at);
        self.starts_at = Some(starts_at);
        if timing::is_too_late(granted.confirmation, step.now) {
            self.fail(Fault::passing("the lock was granted too late to be trusted"), step.now);
            return Fate::Open;
        }
        if granted.confirmation.sent.generation != step.generation {
            // Some connection broke meanwhile, perhaps to another server, so it has to be confirmed.
            self.state = State::Ready;
            return Fate::Open;
        }
        // Until then a replaced primary may give out tokens too, so an earlier one could be too low.
        let starts_at = starts_at.max(granted.confirmation.resumes_at);
        let token_asked_at =
            if granted.novelty == Novelty::SameToken { self.first_sent_at } else { granted.confirmation.sent.at };
        if token_asked_at < starts_at {
            // After a stray it could be put off for ever, so another owner has to bid.
            let is_put_off = was_to_start_at.is_some_and(|time| time < granted.starts_at);
            if self.footprint == Footprint::Stray && is_put_off {
                return Fate::Over;
            }
            if is_put_off && !has_lasted {
                self.fail(Fault::passing("the server keeps losing the lock, by evictions or flushes"), step.now);
                return Fate::Open;
            }
            self.unsettled = None;
            let retry_at = timing::repeat_while_delayed(granted.confirmation, starts_at, step.now);
            self.state = State::Delayed { retry_at };
            return Fate::Open;
        }
        // A hold can be revoked once its token is recorded, and that wake-up may have overtaken this answer.
        let may_be_revoked = hint == Some(Hint::Woken) && granted.recorded_token != 0;
        let mut grant = Grant::new(self.owner, self.sponsor.clone(), granted, self.strays(), step.now);
        if may_be_revoked {
            grant.renew_now(step.now);
        }
        Fate::Won(grant)
    }

    fn on_busy(&mut self, queued: bool, retry_at: Moment, now: Moment) {
        let is_stale = self.unsettled.take().is_some_and(|unsettled| unsettled.since + QUEUE_LIFE / 2 <= now);
        self.set_footprint(if queued { Footprint::Place } else { Footprint::Nothing });
        self.state = match self.if_busy {
            // Its place dates from the request, so after a slow answer it would expire during the pause.
            IfBusy::Queue if queued && is_stale => State::Queued { retry_at: now },
            IfBusy::Queue if queued => State::Queued { retry_at },
            IfBusy::Queue => State::Busy { retry_at },
            // Whoever is left has not been asked for yet.
            IfBusy::GiveUp | IfBusy::Ignore => State::Busy { retry_at: now },
        };
    }

    fn fail(&mut self, fault: Fault, now: Moment) {
        let unsettled = self.unsettled.get_or_insert(Unsettled { since: now, failures: 0 });
        self.state = State::Failed { fault, retry_at: now + timing::retry_pause(unsettled.failures) };
        unsettled.failures = unsettled.failures.saturating_add(1);
    }

    /// A failing bid may hold the key with no body to run, and each retry would extend that hold. So it
    /// keeps the key only as long as a silent waiter could, and then returns a release for it.
    pub fn give_way_if_stuck(&mut self, step: &mut Step<'_>) -> Option<Release> {
        let State::Failed { fault, .. } = &self.state else { return None };
        if self.footprint < Footprint::Hold || step.now < self.unsettled?.since + QUEUE_LIFE {
            return None;
        }
        let retry_at = step.now + timing::give_way_pause(self.times_given_way);
        // A new owner, so that the release and the next acquire may land in either order.
        let successor = Self {
            state: State::GaveWay { fault: fault.clone(), retry_at },
            times_given_way: self.times_given_way.saturating_add(1),
            if_busy: self.if_busy,
            last_ticket: self.last_ticket,
            ..Self::new(step.new_owner(), self.sponsor.clone())
        };
        std::mem::replace(self, successor).abandon(step.now)
    }

    /// The release that giving up needs, if any. Only for a bid that is not in flight, so that the
    /// release cannot overtake an acquire that was going to be answered.
    pub fn abandon(self, now: Moment) -> Option<Release> {
        let is_needed = self.footprint != Footprint::Nothing;
        is_needed.then(|| Release::new(self.owner, &self.sponsor.terms, 0, self.strays(), now))
    }

    fn set_footprint(&mut self, footprint: Footprint) {
        if self.footprint != Footprint::Stray {
            self.footprint = footprint;
        }
    }

    fn strays(&self) -> Strays {
        if self.footprint == Footprint::Stray { Strays::Possible } else { Strays::None }
    }
}
