//! The calls that wait for one key, first come, first served.

use std::collections::VecDeque;
use std::sync::Arc;

use thin_vec::ThinVec;

use super::seat::{Patience, Phase, Seat};
use super::timing;
use super::{Refusal, Step};

#[derive(Debug, Default)]
pub(super) struct Queue {
    /// By ticket. A seat that leaves from the middle stays until it is trimmed.
    seats: VecDeque<Arc<Seat>>,
    overdue: ThinVec<Arc<Seat>>,
    waiting: u32,
    roll_called: bool,
}

fn is_queued(seat: &Seat) -> bool {
    matches!(seat.state().phase, Phase::Queued { .. })
}

impl Queue {
    pub fn len(&self) -> usize {
        self.waiting as usize
    }

    /// The ticket of the latest arrival.
    pub fn last_ticket(&self) -> u64 {
        self.seats.back().map_or(0, |seat| seat.ticket)
    }

    pub fn push(&mut self, seat: &Arc<Seat>) {
        let mut state = seat.state();
        state.phase = Phase::Queued { called_at: None };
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
        if self.waiting == 0 {
            *self = Self::default();
        } else if self.seats.len().max(self.overdue.len()) > self.len() * 2 + 16 {
            self.seats.retain(|seat| is_queued(seat));
            self.overdue.retain(|seat| is_queued(seat));
        }
    }

    /// The first waiter, passing over those that did not answer a roll call.
    pub fn front(&mut self, step: &mut Step<'_>) -> Option<&Arc<Seat>> {
        while self.roll_called || self.seats.len() > self.len() {
            let mut state = self.seats.front()?.state();
            let was_waiting = match state.phase {
                Phase::Queued { called_at: Some(at) } if at + timing::take_up_time(state.lapses) <= step.now => {
                    state.lapses += 1;
                    state.enter(Phase::Lapsed, step.effects);
                    true
                }
                Phase::Queued { .. } => break,
                _ => false,
            };
            drop(state);
            self.seats.pop_front();
            if was_waiting {
                self.note_departure();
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

    /// Wakes every waiter, so that all the frozen ones time out together, not one by one.
    pub fn call_roll(&mut self, step: &mut Step<'_>) {
        self.roll_called = true;
        for seat in &self.seats {
            let mut state = seat.state();
            if let Phase::Queued { called_at: None } = state.phase {
                state.enter(Phase::Queued { called_at: Some(step.now) }, step.effects);
            }
        }
    }

    /// Checks on the first waiter during a long wait. Otherwise each process whose waiters
    /// are frozen would win the key in turn, and keep it until an offer lapsed.
    pub fn call_front(&mut self, step: &mut Step<'_>) {
        let Some(mut state) = self.front(step).map(|seat| seat.state()) else { return };
        match state.phase {
            Phase::Queued { called_at: None } => state.enter(Phase::Queued { called_at: Some(step.now) }, step.effects),
            Phase::Queued { called_at: Some(at) } if at + timing::take_up_time(state.lapses + 1) <= step.now => {
                drop(state);
                self.call_roll(step);
            }
            _ => {}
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
            if !applies(&seat) {
                self.overdue.push(seat);
            } else {
                seat.state().enter(Phase::Refused(refusal.clone()), step.effects);
                self.note_departure();
            }
        }
    }
}
