//! The calls that wait for one key, first come, first served.

use std::collections::VecDeque;
use std::sync::Arc;

use thin_vec::ThinVec;

use super::seat::{Patience, Phase, Seat};
use super::{Refusal, Step, timing};

#[derive(Debug, Default)]
pub(super) struct Queue {
    /// By ticket. A seat that leaves from the middle stays in the list until that is trimmed.
    seats: VecDeque<Arc<Seat>>,
    /// Those whose `wait` is over, and that stay only for an answer. Trimmed likewise.
    overdue: ThinVec<Arc<Seat>>,
    waiting: u32,
    /// Once all have been pinged, any that comes to the front may turn out to be frozen.
    has_pinged_all: bool,
}

fn is_queued(seat: &Seat) -> bool {
    matches!(seat.state().phase, Phase::Queued { .. })
}

impl Queue {
    pub fn len(&self) -> usize {
        self.waiting as usize
    }

    pub fn is_empty(&self) -> bool {
        self.waiting == 0
    }

    pub fn seats(&self) -> impl Iterator<Item = &Arc<Seat>> {
        self.seats.iter()
    }

    /// The ticket of the latest arrival.
    pub fn last_ticket(&self) -> u64 {
        self.seats.back().map_or(0, |seat| seat.ticket)
    }

    /// A seat that was passed over gets its old place.
    pub fn push(&mut self, seat: &Arc<Seat>) {
        let mut state = seat.state();
        state.phase = Phase::Queued { pinged_at: None };
        if state.patience != Patience::Waiting {
            self.overdue.push(seat.clone());
        }
        let place = if seat.ticket > self.last_ticket() {
            self.seats.len()
        } else {
            self.seats.partition_point(|other| other.ticket < seat.ticket)
        };
        self.seats.insert(place, seat.clone());
        self.waiting += 1;
    }

    pub fn time_out(&mut self, seat: &Arc<Seat>) {
        let mut state = seat.state();
        state.patience = Patience::TimedOut;
        if matches!(state.phase, Phase::Queued { .. }) {
            self.overdue.push(seat.clone());
        }
    }

    /// Accounts for a seat whose phase is no longer `Queued`.
    pub fn note_departure(&mut self) {
        self.waiting -= 1;
        if self.is_empty() {
            *self = Self::default();
        } else if self.seats.len().max(self.overdue.len()) > self.len() * 2 + 16 {
            self.seats.retain(|seat| is_queued(seat));
            self.overdue.retain(|seat| is_queued(seat));
        }
    }

    /// The first waiter, passing over those that have not answered a ping in time.
    pub fn front(&mut self, step: &mut Step<'_>) -> Option<&Arc<Seat>> {
        while self.has_pinged_all || self.seats.len() > self.len() {
            let seat = self.seats.front()?;
            let mut state = seat.state();
            if !matches!(state.phase, Phase::Queued { .. }) {
                drop(state);
                self.seats.pop_front();
            } else if state.has_ignored_ping_for(timing::take_up_time(state.times_passed_over), step.now) {
                state.pass_over(step.effects);
                drop(state);
                self.pop();
            } else {
                break;
            }
        }
        self.seats.front()
    }

    /// Removes the seat that `front` returned. The caller gives it its next phase.
    pub fn pop(&mut self) -> Option<Arc<Seat>> {
        let seat = self.seats.pop_front()?;
        self.note_departure();
        Some(seat)
    }

    /// Has all the frozen waiters run out of time together, not one by one.
    pub fn ping_all(&mut self, step: &mut Step<'_>) {
        self.has_pinged_all = true;
        for seat in &self.seats {
            seat.state().ping(step);
        }
    }

    /// Checks on the first waiter during a long wait. Otherwise each process whose waiters are frozen
    /// would win the key in turn, and keep it until an offer expired.
    pub fn ping_front(&mut self, step: &mut Step<'_>) {
        let Some(front) = self.front(step) else { return };
        let mut state = front.state();
        state.ping(step);
        // It holds nobody up yet, so it gets longer than an offer would give it.
        if state.has_ignored_ping_for(timing::take_up_time(state.times_passed_over + 1), step.now) {
            drop(state);
            self.ping_all(step);
        }
    }

    /// Turns away waiters from the front for as long as `applies` holds.
    pub fn refuse_leading(&mut self, refusal: &Refusal, step: &mut Step<'_>, applies: impl Fn(&Seat) -> bool) {
        while self.front(step).is_some_and(|seat| applies(seat))
            && let Some(seat) = self.pop()
        {
            seat.state().enter(Phase::Refused(refusal.clone()), step.effects);
        }
    }

    /// Turns away the overdue waiters that arrived no later than `last_ticket`.
    pub fn refuse_overdue(&mut self, refusal: &Refusal, last_ticket: u64, step: &mut Step<'_>) {
        self.refuse_overdue_if(refusal, step, |seat| seat.ticket <= last_ticket);
    }

    pub fn refuse_timed_out(&mut self, step: &mut Step<'_>) {
        self.refuse_overdue_if(&Refusal::Busy, step, |seat| seat.state().patience == Patience::TimedOut);
    }

    fn refuse_overdue_if(&mut self, refusal: &Refusal, step: &mut Step<'_>, applies: impl Fn(&Seat) -> bool) {
        for seat in std::mem::take(&mut self.overdue) {
            if !is_queued(&seat) {
                continue;
            }
            if applies(&seat) {
                seat.state().enter(Phase::Refused(refusal.clone()), step.effects);
                self.note_departure();
            } else {
                self.overdue.push(seat);
            }
        }
    }
}
