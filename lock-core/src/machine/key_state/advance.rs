//! What follows every event: doing all that has become possible or due.

use super::KeyState;
use crate::machine::bid::Bid;
use crate::machine::grant::Grant;
use crate::machine::release::Release;
use crate::machine::{Patience, Refusal, Step};
use crate::store::{IfBusy, Mode, Moment};

/// From this many grants on, a key's record is large, and each request for it is dear.
const CROWD: usize = 32;

impl KeyState {
    /// Returns when something will next be due.
    pub fn advance(&mut self, step: &mut Step<'_>) -> Moment {
        self.expire(step);
        self.serve_waiters(step);
        self.retire_unused_grants(step.now);
        for grant in &mut self.grants {
            grant.renew_if_due(step);
        }
        self.send_releases(step);
        self.send_bid(step);
        self.next_due(step.now)
    }

    fn expire(&mut self, step: &mut Step<'_>) {
        let mut found_frozen_waiter = false;
        for grant in &mut self.grants {
            grant.lose_if_past_deadline(step);
            found_frozen_waiter |= grant.withdraw_offers(step.now, step);
        }
        if found_frozen_waiter {
            self.queue.ping_all(step);
        }
    }

    /// Answers the waiters that can be answered without a request.
    fn serve_waiters(&mut self, step: &mut Step<'_>) {
        loop {
            self.admit(step);
            if self.queue.is_empty() && self.bid.is_none() {
                return;
            }
            let waiting = self.queue.len();
            self.abandon_bid_if_unwanted(step);
            self.refuse_those_answered(step);
            if self.queue.len() == waiting {
                return;
            }
        }
    }

    fn abandon_bid_if_unwanted(&mut self, step: &mut Step<'_>) {
        let Some(bid) = self.bid.as_mut().filter(|bid| !bid.is_in_flight()) else { return };
        let front = self.queue.front(step).filter(|front| !is_full_locally(&self.grants, front.terms.mode, step.now));
        if !front.is_some_and(|front| bid.adapt_to(front)) {
            self.releases.extend(self.bid.take().and_then(|bid| bid.abandon(step.now)));
        }
    }

    /// Turns away the waiters whose answer this process knows already.
    fn refuse_those_answered(&mut self, step: &mut Step<'_>) {
        let Some(terms) = self.queue.front(step).map(|front| front.terms) else { return };
        if terms.once.is_some()
            && let Some(marker) = self.releases.iter().find_map(|release| release.pending_marker(step.now))
        {
            self.queue.refuse_leading(&Refusal::Done(marker.value), step, |seat| seat.terms.once.is_some());
        } else if is_full_locally(&self.grants, terms.mode, step.now) {
            self.queue.refuse_overdue(&Refusal::Busy, u64::MAX, step);
        } else if let Some(bid) = &self.bid {
            bid.refuse_overdue(&mut self.queue, step);
        }
    }

    fn retire_unused_grants(&mut self, now: Moment) {
        if self.grants.iter().all(Grant::is_in_use) {
            return;
        }
        let unused = self.grants.extract_if(.., |grant| !grant.is_in_use());
        self.releases.extend(unused.map(|grant| grant.retire(now)));
    }

    fn is_crowded(&self) -> bool {
        self.grants.len() >= CROWD
    }

    fn has_new_release_in_flight(&self) -> bool {
        self.releases.iter().any(Release::awaits_first_answer)
    }

    fn send_releases(&mut self, step: &mut Step<'_>) {
        // A crowded key's releases gather behind those in flight, and then go in one batch.
        if self.is_crowded() && self.has_new_release_in_flight() {
            return;
        }
        for release in &mut self.releases {
            release.advance(&self.key, step);
        }
    }

    fn send_bid(&mut self, step: &mut Step<'_>) {
        if self.queue.is_empty() || !self.spare_bids.is_empty() || !self.is_time_to_bid(step.now) {
            return;
        }
        // A single attempt must not overtake this process's own release and find the key taken. But
        // a crowded key always has a release in flight.
        let may_try_once = self.is_crowded() || !self.has_new_release_in_flight();
        let Some(front) = self.queue.front(step) else { return };
        if is_full_locally(&self.grants, front.terms.mode, step.now) {
            return;
        }
        let mut state = front.state();
        let if_busy = match state.patience {
            Patience::Waiting => IfBusy::Queue,
            Patience::OneAttempt | Patience::TimedOut if may_try_once => IfBusy::GiveUp,
            Patience::OneAttempt | Patience::TimedOut => return,
        };
        let bid = self.bid.get_or_insert_with(|| {
            state.awaits_first_answer = true;
            Box::new(Bid::new(step.new_owner(), front.clone()))
        });
        drop(state);
        bid.send(if_busy, &self.queue, self.grants.len(), step);
    }

    fn is_time_to_bid(&self, now: Moment) -> bool {
        let Some(bid) = &self.bid else { return true };
        // A store that has not confirmed the release is unlikely to confirm a grant.
        let may_end_pause = || !self.has_unconfirmed_release() || bid.has_new_waiter(&self.queue);
        bid.is_due(now) || bid.has_given_way() && may_end_pause()
    }

    fn next_due(&self, now: Moment) -> Moment {
        let grants = self.grants.iter().map(|grant| grant.next_due(now));
        let retries = self.releases.iter().map(Release::next_due).chain(self.bid.as_deref().map(Bid::retry_at));
        // A retry that is due already waits for some answer, and needs no timer.
        grants.chain(retries.filter(|time| now < *time)).min().unwrap_or(Moment::NEVER)
    }
}

/// Whether this process's own holds leave no room. A writer behind local readers is not counted: it
/// queues in the store, so that readers elsewhere queue behind it.
fn is_full_locally(grants: &[Grant], mode: Mode, now: Moment) -> bool {
    let held = || grants.iter().filter(|grant| grant.is_in_use() && grant.may_be_held(now)).map(Grant::mode);
    match held().next() {
        Some(Mode::Exclusive) => true,
        Some(Mode::Permits(_)) => !mode.fits_beside(mode, held().filter(|held| *held == mode).count()),
        Some(Mode::Shared) | None => false,
    }
}
