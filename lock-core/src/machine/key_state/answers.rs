//! The events that come from the store, or from the driver.

use std::sync::Arc;

use super::KeyState;
use crate::machine::bid::{Bid, Fate, Hint};
use crate::machine::grant::Grant;
use crate::machine::release::Release;
use crate::machine::{Loss, Refusal, Seat, Step};
use crate::store::{Action, Answer, IfBusy, Mode, Owner, Request, WakeUp};

const MAX_SPARE_BIDS: usize = 256;
/// So that their number doubles with each round trip, until one is refused.
const SPARE_BIDS_PER_PERMIT_WON: usize = 2;

impl KeyState {
    pub fn on_answer(&mut self, request: &Request, answer: Answer, step: &mut Step<'_>) {
        let owner = request.owner;
        match request.action {
            Action::Acquire(acquire) if acquire.if_busy == IfBusy::Ignore => self.on_spare_answer(owner, answer, step),
            Action::Acquire(_) => self.on_bid_answer(owner, answer, step),
            Action::Renew(renew) => {
                if let Some(grant) = self.grant(owner) {
                    grant.on_answer(renew, answer, step);
                }
            }
            Action::Release { .. } | Action::Finish { .. } => self.on_release_answer(owner, &answer, step),
        }
    }

    fn on_bid_answer(&mut self, owner: Owner, answer: Answer, step: &mut Step<'_>) {
        let Some(mut bid) = self.bid.take_if(|bid| bid.owner == owner) else { return };
        bid.sponsor.note_answer(step.effects);
        match bid.on_answer(answer, &mut self.queue, step) {
            Fate::Open => {
                self.releases.extend(bid.give_way_if_stuck(step));
                self.bid = Some(bid);
                self.queue.ping_front(step);
            }
            Fate::Won(grant) => self.accept(grant, &bid.sponsor, step),
            Fate::Over => self.releases.extend(bid.abandon(step.now)),
        }
    }

    fn on_spare_answer(&mut self, owner: Owner, answer: Answer, step: &mut Step<'_>) {
        let Some(index) = self.spare_bids.iter().position(|bid| bid.owner == owner) else { return };
        let mut bid = self.spare_bids.swap_remove(index);
        if let Fate::Won(grant) = bid.on_answer(answer, &mut self.queue, step) {
            return self.accept(grant, &bid.sponsor, step);
        }
        // That one permit was taken says nothing of the others, but a failure would befall any request.
        if !bid.found_key_taken() {
            bid.refuse_overdue(&mut self.queue, step);
        }
        self.releases.extend(bid.abandon(step.now));
    }

    fn on_release_answer(&mut self, owner: Owner, answer: &Answer, step: &mut Step<'_>) {
        let Some(index) = self.releases.iter().position(|release| release.owner == owner) else { return };
        let release = self.releases.swap_remove(index);
        if !release.is_confirmed() && !matches!(answer, Answer::Failed(..)) {
            self.may_be_free();
        }
        self.releases.extend(release.on_answer(answer, step));
    }

    fn accept(&mut self, grant: Grant, sponsor: &Arc<Seat>, step: &mut Step<'_>) {
        // The store would not have granted this beside holds that it still had.
        for other in self.grants.iter_mut().filter(|other| other.mode() != grant.mode()) {
            other.lose(Loss::Gone, step);
        }
        self.grants.push(grant);
        self.admit(step);
        // Grants may go on coming, but too slowly for those whose time is up.
        self.queue.refuse_timed_out(step);
        self.place_spare_bids(sponsor, step);
    }

    fn place_spare_bids(&mut self, sponsor: &Arc<Seat>, step: &mut Step<'_>) {
        let Mode::Permits(permits) = sponsor.terms.mode else { return };
        if self.queue.front(step).is_none_or(|front| front.terms != sponsor.terms) {
            return;
        }
        let others_permits = (permits as usize).saturating_sub(self.grants.len());
        let wanted = others_permits.min(self.queue.len()).min(MAX_SPARE_BIDS);
        for _ in 0..wanted.saturating_sub(self.spare_bids.len()).min(SPARE_BIDS_PER_PERMIT_WON) {
            let mut bid = Bid::new(step.new_owner(), sponsor.clone());
            bid.send(IfBusy::Ignore, &self.queue, self.grants.len(), step);
            self.spare_bids.push(bid);
        }
    }

    pub fn on_wake_up(&mut self, WakeUp { owner, wanted_token }: WakeUp, step: &Step<'_>) {
        if let Some(grant) = self.grant(owner) {
            return grant.on_wake_up(wanted_token, step.now);
        }
        let mut bids = self.bid.as_deref_mut().into_iter().chain(&mut self.spare_bids);
        if let Some(bid) = bids.find(|bid| bid.owner == owner) {
            bid.hint(Hint::Woken);
        }
    }

    pub fn release_again(&mut self, request: &Request, step: &Step<'_>) {
        if self.releases.iter().all(|release| release.owner != request.owner) {
            self.releases.push(Release::repeating(request, step.now));
        }
    }

    /// The key may have come free with no wake-up.
    pub fn may_be_free(&mut self) {
        if let Some(bid) = &mut self.bid {
            bid.hint(Hint::MayBeFree);
        }
    }

    /// A wake-up may have been lost with a connection.
    pub fn ask_again(&mut self) {
        if let Some(bid) = self.bid.as_mut().filter(|bid| bid.found_key_taken()) {
            bid.hint(Hint::Woken);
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
}
