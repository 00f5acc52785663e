//! Everything that this process has to do with one key.
//!
//! Each event changes a little state; `advance` then does whatever has become possible.
//! Nothing here does I/O or reads a clock.

use std::sync::Arc;

use smallvec::SmallVec;
use thin_vec::ThinVec;

use super::bid::{Bid, Nudge, Verdict};
use super::grant::Grant;
use super::queue::Queue;
use super::release::Release;
use super::seat::{Patience, Phase, Seat};
use super::{Admission, Ending, Loss, Refusal, Site, Step};
use crate::store::Moment;
use crate::store::{Action, Answer, HashedKey, IfBusy, Owner, Request, WakeUp};
use crate::store::{Mode, Terms};

/// The most requests for one key that are in flight at once.
const MAX_BIDS: usize = 256;
/// From this many grants on, a key's record is large.
const CROWD: usize = 32;

#[derive(Debug)]
pub(crate) struct KeyState {
    key: HashedKey,
    queue: Queue,
    bid: Option<Box<Bid>>,
    /// Single attempts at further permits, so that a semaphore fills in a few round trips.
    /// There is no `bid` meanwhile: they could take its permits and have it refused.
    spare_bids: ThinVec<Bid>,
    grants: SmallVec<[Grant; 1]>,
    releases: ThinVec<Release>,
}

impl KeyState {
    pub fn new(key: HashedKey) -> Self {
        Self {
            key,
            queue: Queue::default(),
            bid: None,
            spare_bids: ThinVec::new(),
            grants: SmallVec::new(),
            releases: ThinVec::new(),
        }
    }

    pub fn key(&self) -> &HashedKey {
        &self.key
    }

    pub fn first_waiter(&mut self, step: &mut Step<'_>) -> Option<&Arc<Seat>> {
        self.queue.front(step)
    }

    pub fn owes_a_release(&self) -> bool {
        !self.releases.iter().all(Release::is_confirmed) || self.queue.len() == 0 && self.bid.is_some()
    }

    pub fn is_unused(&self) -> bool {
        self.releases.is_empty() && self.is_drained()
    }

    /// Whether all that is left is to repeat clean-ups.
    pub fn is_drained(&self) -> bool {
        !self.is_held()
            && self.queue.len() == 0
            && self.bid.is_none()
            && self.spare_bids.is_empty()
            && self.releases.iter().all(Release::is_confirmed)
    }

    pub fn is_held(&self) -> bool {
        !self.grants.is_empty()
    }

    /// Makes a seat for a new call. It is not in the queue until it joins.
    pub fn new_seat(&self, terms: Terms, site: Site, patience: Patience, step: &mut Step<'_>) -> Arc<Seat> {
        Arc::new(Seat::new(self.key.clone(), terms, site, step.ids.next(), patience))
    }

    pub fn join(&mut self, seat: &Arc<Seat>, step: &mut Step<'_>) {
        let held = self.grants.last().filter(|grant| grant.may_be_held(step.now)).map(Grant::mode);
        let refusal = if matches!(step.admission, Admission::Closed) {
            Refusal::ShuttingDown
        } else if let Admission::Open { max_waiters } = step.admission
            && self.queue.len() >= max_waiters
        {
            Refusal::TooManyWaiters(max_waiters)
        } else if let Some(theirs) = held.and_then(|held| seat.terms.mode.disagrees_with(held)) {
            Refusal::OtherPermits(theirs)
        } else {
            self.releases.iter_mut().for_each(|release| release.hurry(step.now));
            return self.queue.push(seat);
        };
        seat.state().phase = Phase::Refused(refusal);
    }

    /// The seat's `wait` is over.
    pub fn stop_waiting(&mut self, seat: &Arc<Seat>) {
        self.queue.time_out(seat);
    }

    /// The seat's body is starting, and may hold the key until `ends_at`.
    pub fn limit_hold(&mut self, seat: &Seat, ends_at: Moment, step: &Step<'_>) {
        let owner = seat.state().owner;
        if let Some(grant) = self.grant(owner) {
            grant.end_at(ends_at, step);
        }
    }

    pub fn leave(&mut self, seat: &Arc<Seat>, ending: &Ending, step: &mut Step<'_>) {
        let mut state = seat.state();
        let (was_queued, owner) = match state.phase {
            Phase::Queued { .. } => (true, None),
            Phase::Offered { .. } | Phase::Holding(_) | Phase::Lost(_) => (false, Some(state.owner)),
            Phase::Lapsed => (false, None),
            Phase::Refused(_) | Phase::Releasing | Phase::Left { .. } => return,
        };
        state.enter(Phase::Left { gone: false }, step.effects);
        drop(state);
        if was_queued {
            self.queue.note_departure();
        }
        let Some(index) = self.grants.iter().position(|grant| Some(grant.owner) == owner) else { return };
        self.grants[index].users.retain(|user| !Arc::ptr_eq(user, seat));
        self.admit(step);
        if self.grants[index].users.is_empty() {
            seat.state().phase = Phase::Releasing;
            let deadline = self.grants[index].deadline();
            let release = self.grants.remove(index).retire(step.now).for_caller(seat, ending, deadline, step.now);
            // Most keys only ever have one, and the first push would make room for four.
            self.releases.reserve_exact(usize::from(self.releases.is_empty()));
            self.releases.push(release);
        }
    }

    pub fn on_answer(&mut self, request: &Request, answer: Answer, step: &mut Step<'_>) {
        match request.action {
            Action::Acquire(_) => self.on_bid_answer(request.owner, answer, step),
            Action::Renew(crate::store::Renew { token, lease, .. }) => {
                if let Some(grant) = self.grant(request.owner) {
                    grant.on_answer(token, lease, answer, step);
                }
            }
            Action::Release { .. } | Action::Finish { .. } => {
                let Some(index) = self.releases.iter().position(|release| release.owner == request.owner) else {
                    return;
                };
                if !matches!(answer, Answer::Failed(..)) && !self.releases[index].is_confirmed() {
                    self.nudge();
                }
                if !self.releases[index].on_answer(answer, step) {
                    self.releases.swap_remove(index);
                }
            }
        }
    }

    fn on_bid_answer(&mut self, owner: Owner, answer: Answer, step: &mut Step<'_>) {
        let spare =
            self.spare_bids.iter().position(|bid| bid.owner == owner).map(|index| self.spare_bids.swap_remove(index));
        let is_spare = spare.is_some();
        let Some(mut bid) = spare.map(Box::new).or_else(|| self.bid.take_if(|bid| bid.owner == owner)) else { return };
        bid.sponsor.note_answer(step.effects);
        match bid.on_answer(answer, &mut self.queue, step) {
            Verdict::Open if !is_spare => {
                self.bid = Some(bid);
                self.queue.call_front(step);
            }
            Verdict::Won(grant) => {
                self.accept(grant, step);
                self.place_spare_bids(&bid.sponsor, step);
            }
            _ => {
                if let Some((failure @ Refusal::Failed(_), last_ticket)) = bid.refusal() {
                    self.queue.refuse_overdue(failure, last_ticket, step);
                }
                self.abandon(Some(bid), step);
            }
        }
    }

    /// Each permit won leads to two more tries, until one is refused.
    fn place_spare_bids(&mut self, sponsor: &Arc<Seat>, step: &mut Step<'_>) {
        let Mode::Permits(permits) = sponsor.terms.mode else { return };
        if self.queue.front(step).is_none_or(|front| front.terms != sponsor.terms) {
            return;
        }
        let room = (permits as usize).saturating_sub(self.grants.len()).min(self.queue.len()).min(MAX_BIDS);
        for _ in 0..room.saturating_sub(self.spare_bids.len()).min(2) {
            let mut bid = Bid::new(step.new_owner(), sponsor.clone());
            bid.send(IfBusy::Forget, &self.queue, self.grants.len(), step);
            self.spare_bids.push(bid);
        }
    }

    pub fn on_wake_up(&mut self, push: WakeUp, step: &mut Step<'_>) {
        if let Some(grant) = self.grant(push.owner) {
            grant.recheck(step.now);
        } else if let Some(spare) = self.spare_bids.iter_mut().find(|bid| bid.owner == push.owner) {
            spare.nudge(Nudge::Always);
        } else if let Some(bid) = self.bid.as_mut().filter(|bid| bid.owner == push.owner)
            && let Some(grant) = bid.on_wake_up(push, step)
        {
            self.bid = None;
            self.accept(grant, step);
        }
    }

    /// The key may have come free without a push.
    pub fn nudge(&mut self) {
        if let Some(bid) = &mut self.bid {
            bid.nudge(Nudge::UnlessQueued);
        }
    }

    /// Wake-ups may have been lost with a connection.
    pub fn ask_again(&mut self) {
        if let Some(bid) = self.bid.as_mut().filter(|bid| matches!(bid.refusal(), Some((Refusal::Busy, _)))) {
            bid.nudge(Nudge::Always);
        }
    }

    pub fn lose_all(&mut self, loss: Loss, step: &mut Step<'_>) {
        for grant in &mut self.grants {
            grant.lose(loss, step);
        }
    }

    pub fn refuse_waiters(&mut self, refusal: &Refusal, step: &mut Step<'_>) {
        self.queue.refuse_leading(refusal, step, |_| true);
    }

    fn grant(&mut self, owner: Owner) -> Option<&mut Grant> {
        self.grants.iter_mut().find(|grant| grant.owner == owner)
    }

    fn accept(&mut self, grant: Grant, step: &mut Step<'_>) {
        // The store would not have granted this beside holds that it still had.
        for other in self.grants.iter_mut().filter(|other| other.mode() != grant.mode()) {
            other.lose(Loss::Gone, step);
        }
        self.grants.push(grant);
        // Grants may go on coming, but too slowly for those whose time is up.
        self.admit(step);
        self.queue.refuse_timed_out(step);
    }

    fn abandon(&mut self, bid: Option<Box<Bid>>, step: &Step<'_>) {
        if let Some(release) = bid.and_then(|bid| bid.abandon(step.now)) {
            self.releases.push(release);
        }
    }

    /// Does all that is due, and returns when something next will be.
    pub fn advance(&mut self, step: &mut Step<'_>) -> Moment {
        let mut lapsed = false;
        for grant in &mut self.grants {
            lapsed |= grant.advance(step);
        }
        if lapsed {
            self.queue.call_roll(step);
        }
        while self.settle_front(step) {}
        for grant in self.grants.drain_filter(|grant| grant.users.is_empty()) {
            self.releases.push(grant.retire(step.now));
        }
        // Each script pays for the whole record, so a crowded key's releases go in few batches.
        if self.grants.len() < CROWD || !self.releases.iter().any(Release::is_in_first_flight) {
            self.releases.iter_mut().for_each(|release| release.advance(&self.key, step));
        }
        self.place_bid(step);

        let grants = self.grants.iter().map(|grant| grant.next_due(step.now));
        let releases = self.releases.iter().map(Release::next_due);
        // What is due already is held back until an answer comes, and needs no timer.
        let retries = releases.chain(self.bid.as_ref().map(|bid| bid.retry_at())).filter(|at| step.now < *at);
        grants.chain(retries).min().unwrap_or(Moment::NEVER)
    }

    /// Offers the grants that have room to the waiters at the front.
    fn admit(&mut self, step: &mut Step<'_>) {
        while let Some(front) = self.queue.front(step)
            && let Some(grant) = self.grants.iter_mut().rev().find(|grant| grant.admits(front, step))
            && let Some(seat) = self.queue.pop()
        {
            grant.offer(seat, step);
        }
    }

    /// Answers the waiters that can be answered without the store. Returns whether to repeat.
    fn settle_front(&mut self, step: &mut Step<'_>) -> bool {
        self.admit(step);
        let waiting = self.queue.len();
        if waiting == 0 && self.bid.is_none() {
            return false;
        }
        let front = self.queue.front(step);
        let blocked = front.is_some_and(|seat| blocks_locally(&self.grants, seat.terms.mode, step.now));
        let wanted_by = front.filter(|_| !blocked);
        let unwanted = self.bid.take_if(|bid| !bid.is_in_flight() && !wanted_by.is_some_and(|seat| bid.adapt_to(seat)));
        let front_is_once = front.is_some_and(|seat| seat.terms.once.is_some());
        self.abandon(unwanted, step);
        if front_is_once && let Some(value) = self.releases.iter().find_map(|release| release.pending_marker(step.now))
        {
            self.queue.refuse_leading(&Refusal::Done(value.clone()), step, |seat| seat.terms.once.is_some());
        } else if blocked {
            self.queue.refuse_overdue(&Refusal::Busy, u64::MAX, step);
        } else if let Some((refusal, last_ticket)) = self.bid.as_ref().and_then(|bid| bid.refusal()) {
            self.queue.refuse_overdue(refusal, last_ticket, step);
        }
        self.queue.len() < waiting
    }

    fn place_bid(&mut self, step: &mut Step<'_>) {
        let Some(front) = self.queue.front(step) else { return };
        if self.bid.as_ref().is_some_and(|bid| !bid.is_due(step.now))
            || !self.spare_bids.is_empty()
            || blocks_locally(&self.grants, front.terms.mode, step.now)
        {
            return;
        }
        let mut state = front.state();
        let if_busy = if state.patience != Patience::Waiting { IfBusy::GiveUp } else { IfBusy::Queue };
        // A single attempt must not overtake this process's own release and find the key taken.
        // On a crowded key there always is one.
        if if_busy == IfBusy::GiveUp
            && self.grants.len() < CROWD
            && self.releases.iter().any(Release::is_in_first_flight)
        {
            return;
        }
        state.awaits_first_answer |= self.bid.is_none();
        drop(state);
        let bid = self.bid.get_or_insert_with(|| Box::new(Bid::new(step.new_owner(), front.clone())));
        bid.send(if_busy, &self.queue, self.grants.len(), step);
    }
}

/// Whether this process's own holds leave no room. A writer behind local readers is not
/// counted: it queues in the store, so that readers elsewhere queue behind it.
fn blocks_locally(grants: &[Grant], mode: Mode, now: Moment) -> bool {
    let held = || grants.iter().filter(|grant| !grant.users.is_empty() && grant.may_be_held(now)).map(Grant::mode);
    match held().next() {
        Some(Mode::Exclusive) => true,
        Some(Mode::Permits(_)) => !mode.fits_beside(mode, held().filter(|held| *held == mode).count()),
        _ => false,
    }
}
