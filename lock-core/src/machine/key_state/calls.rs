//! The events that come from a call.

use std::sync::Arc;

use super::KeyState;
use crate::machine::grant::Grant;
use crate::machine::seat::{Found, Patience, Phase, Seat};
use crate::machine::{Admission, Ending, Refusal, Site, Step};
use crate::store::{Moment, Owner, Terms};

impl KeyState {
    /// Makes a seat for a new call. It is not in the queue until it joins.
    pub fn new_seat(&self, terms: Terms, site: Site, patience: Patience, step: &mut Step<'_>) -> Arc<Seat> {
        Arc::new(Seat::new(self.key.clone(), terms, site, step.ids.next(), patience))
    }

    pub fn join(&mut self, seat: &Arc<Seat>, step: &mut Step<'_>) {
        if let Some(refusal) = self.refusal_to_join(seat, step) {
            seat.state().phase = Phase::Refused(refusal);
            return;
        }
        for release in &mut self.releases {
            release.hurry(step.now);
        }
        self.queue.push(seat);
    }

    fn refusal_to_join(&self, seat: &Seat, step: &Step<'_>) -> Option<Refusal> {
        match step.admission {
            Admission::Closed => Some(Refusal::ShuttingDown),
            Admission::Open { max_waiters } if self.queue.len() >= max_waiters => {
                Some(Refusal::TooManyWaiters(max_waiters))
            }
            Admission::Open { .. } => {
                let held = self.grants.last().filter(|grant| grant.may_be_held(step.now)).map(Grant::mode)?;
                seat.terms.mode.disagrees_with(held).map(Refusal::OtherPermits)
            }
        }
    }

    /// The seat's `wait` is over.
    pub fn stop_waiting(&mut self, seat: &Arc<Seat>) {
        self.queue.time_out(seat);
    }

    /// The seat's body is starting, and may hold the key until `max_hold_ends`.
    pub fn limit_hold(&mut self, seat: &Seat, max_hold_ends: Moment, step: &Step<'_>) {
        let owner = seat.state().owner;
        if let Some(grant) = self.grant(owner) {
            grant.limit_hold(max_hold_ends, step.now);
        }
    }

    pub fn leave(&mut self, seat: &Arc<Seat>, ending: &Ending, step: &mut Step<'_>) {
        let mut state = seat.state();
        if matches!(state.phase, Phase::Refused(_) | Phase::Releasing | Phase::Left(_)) {
            return;
        }
        let owner = state.owner;
        let last_phase = std::mem::replace(&mut state.phase, Phase::Left(Found::AsExpected));
        state.wake(step.effects);
        drop(state);
        match last_phase {
            Phase::Queued { .. } => self.queue.note_departure(),
            Phase::Offered { .. } | Phase::Holding(_) | Phase::Lost(_) => self.leave_grant(owner, seat, ending, step),
            _ => {}
        }
    }

    /// The grant passes to the next waiter if its turn allows. Otherwise the last to leave releases it.
    fn leave_grant(&mut self, owner: Owner, seat: &Arc<Seat>, ending: &Ending, step: &mut Step<'_>) {
        let Some(index) = self.grants.iter().position(|grant| grant.owner == owner) else { return };
        self.grants[index].remove_user(seat);
        self.admit(step);
        if self.grants[index].is_in_use() {
            return;
        }
        seat.state().phase = Phase::Releasing;
        let grant = self.grants.remove(index);
        let deadline = grant.deadline();
        if self.releases.is_empty() {
            // Most keys only ever have one, and a push would make room for four.
            self.releases.reserve_exact(1);
        }
        self.releases.push(grant.retire(step.now).for_caller(seat, ending, deadline, step.now));
    }
}
