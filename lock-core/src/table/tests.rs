//! Seeded histories of calls, late and lost answers and passing time, on two tables that
//! share a model of the store.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::Index;

use super::*;
use crate::observe::Site;
use crate::store::{Answer, Fault, Granted, IfBusy, Reach, Stamp};
use crate::terms::{Mode, Terms};
use crate::timing::Length;

const TTL: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
enum Event {
    Call { process: usize, mode: Mode, if_busy: IfBusy },
    Poll(Index),
    TimeOut(Index),
    Leave(Index),
    Execute(Index),
    LoseRequest(Index),
    Deliver(Index),
    LoseAnswer(Index),
    Break(usize),
    Pass(u64),
}

fn event() -> impl Strategy<Value = Event> {
    let mode = prop::sample::select(vec![Mode::Exclusive, Mode::Exclusive, Mode::Shared, Mode::Permits(3)]);
    let if_busy = prop::sample::select(vec![IfBusy::Queue, IfBusy::Queue, IfBusy::GiveUp]);
    prop_oneof![
        6 => (0..2_usize, mode, if_busy).prop_map(|(process, mode, if_busy)| Event::Call { process, mode, if_busy }),
        12 => any::<Index>().prop_map(Event::Poll),
        1 => any::<Index>().prop_map(Event::TimeOut),
        5 => any::<Index>().prop_map(Event::Leave),
        10 => any::<Index>().prop_map(Event::Execute),
        1 => any::<Index>().prop_map(Event::LoseRequest),
        10 => any::<Index>().prop_map(Event::Deliver),
        1 => any::<Index>().prop_map(Event::LoseAnswer),
        1 => (0..2_usize).prop_map(Event::Break),
        3 => prop::sample::select(vec![1, 15, 15, 300, 1100]).prop_map(Event::Pass),
    ]
}

struct Call {
    process: usize,
    seat: Arc<Seat>,
    token: Option<i64>,
}

struct World {
    tables: [Table; 2],
    now: Moment,
    calls: Vec<Call>,
    requests: VecDeque<(usize, Request, Stamp)>,
    answers: VecDeque<(usize, Request, Answer)>,
    holds: BTreeMap<(usize, Owner), (Mode, Moment)>,
    last_token: i64,
    /// The mode and token of each body that has started, in order.
    started: Vec<(Mode, i64)>,
}

fn pick<T>(items: &mut VecDeque<T>, index: Index) -> Option<T> {
    items.remove(index.index(items.len().max(1)))
}

impl World {
    fn new() -> Self {
        let (calls, requests, answers, holds, started) = Default::default();
        let tables = [(); 2].map(|()| Table::new(Leases::Expiring, 1000));
        Self { tables, now: Moment(0), calls, requests, answers, holds, last_token: 0, started }
    }

    fn apply<R>(&mut self, process: usize, event: impl FnOnce(&mut Entry, &mut Step<'_>) -> R) -> R {
        let (table, mut effects) = (&self.tables[process], Effects::default());
        let result = table.apply(&table.key("k".into()), self.now, &mut effects, event);
        let stamp = Stamp { at: self.now, epoch: table.epoch() };
        self.requests.extend(effects.requests.into_iter().map(|request| (process, request, stamp)));
        result
    }

    fn execute(&mut self, process: usize, request: &Request, stamp: Stamp) -> Answer {
        self.holds.retain(|_, (_, expires)| self.now < *expires);
        let owner = (process, request.owner);
        match (&request.action, self.holds.remove(&owner)) {
            (Action::Acquire(acquire), _) => {
                if !self.holds.values().all(|(held, _)| acquire.mode.fits_beside(*held, self.holds.len())) {
                    return Answer::Busy { stamp, queued: false, retry_in: Duration::from_millis(10) };
                }
                self.holds.insert(owner, (acquire.mode, self.now + acquire.lease));
                let tokens = self.last_token + 1..self.last_token + 1 + acquire.tokens as i64;
                self.last_token = tokens.end - 1;
                Answer::Granted(Granted { stamp, tokens, recorded: 0 })
            }
            (_, None) => Answer::Gone,
            (Action::Renew { lease, .. }, Some((mode, _))) => {
                self.holds.insert(owner, (mode, self.now + *lease));
                Answer::Renewed(stamp)
            }
            _ => Answer::Released,
        }
    }

    fn is_held(&self, call: &Call) -> bool {
        matches!(call.seat.standing(self.now, self.tables[call.process].epoch(), None), Standing::Held { .. })
    }

    fn poll(&mut self, index: usize) {
        let Some(Call { process, seat, token: None }) = self.calls.get(index) else { return };
        let (process, seat) = (*process, seat.clone());
        match seat.poll_turn(Waker::noop()) {
            Turn::Bidding | Turn::Waiting => {}
            Turn::Lapsed => self.apply(process, |entry, step| entry.join(&seat, step)),
            Turn::Refused(_) => drop(self.calls.remove(index)),
            Turn::Granted(token) => {
                self.calls[index].token = Some(token);
                if self.is_held(&self.calls[index]) {
                    self.started.push((seat.terms.mode, token));
                }
            }
        }
    }

    fn leave(&mut self, index: usize) {
        let Call { process, seat, .. } = self.calls.remove(index);
        self.apply(process, |entry, step| entry.leave(&seat, &Ending::Unfinished, step));
    }

    fn answer(&mut self, process: usize, request: &Request, answer: Answer) {
        self.apply(process, |entry, step| entry.on_answer(request, answer, step));
    }

    fn happen(&mut self, event: Event) {
        let cut = || Answer::Failed(Fault::passing("cut"), Reach::Unknown);
        let calls = self.calls.len();
        match event {
            Event::Call { process, mode, if_busy } => {
                let seat = self.apply(process, |entry, step| {
                    let (terms, site) = (
                        Terms { mode, ttl: Length::new(TTL), ..Terms::default() },
                        Site { function: "", template: "" },
                    );
                    let seat = entry.seat(terms, site, if_busy, step);
                    entry.join(&seat, step);
                    seat
                });
                self.calls.push(Call { process, seat, token: None });
            }
            Event::Poll(_) | Event::TimeOut(_) | Event::Leave(_) if calls == 0 => {}
            Event::Poll(index) => self.poll(index.index(calls)),
            Event::Leave(index) => self.leave(index.index(calls)),
            Event::TimeOut(index) => {
                let Call { process, seat, .. } = &self.calls[index.index(calls)];
                let seat = seat.clone();
                self.apply(*process, |entry, _| entry.stop_waiting(&seat));
            }
            Event::Execute(index) => {
                let Some((process, request, stamp)) = pick(&mut self.requests, index) else { return };
                let answer = self.execute(process, &request, stamp);
                self.answers.push_back((process, request, answer));
            }
            Event::LoseRequest(index) => {
                let Some((process, request, _)) = pick(&mut self.requests, index) else { return };
                self.answer(process, &request, cut());
            }
            Event::Deliver(index) | Event::LoseAnswer(index) => {
                let Some((process, request, answer)) = pick(&mut self.answers, index) else { return };
                self.answer(process, &request, if matches!(event, Event::Deliver(_)) { answer } else { cut() });
            }
            Event::Break(process) => {
                self.tables[process].start_epoch();
                self.apply(process, |_, _| ());
            }
            Event::Pass(millis) => {
                self.now = self.now + Duration::from_millis(millis);
                for process in 0..2 {
                    if !self.tables[process].due(self.now).0.is_empty() {
                        self.apply(process, |_, _| ());
                    }
                }
            }
        }
    }

    /// Answers every request, as a healthy network would.
    fn flush(&mut self) {
        loop {
            if let Some((process, request, answer)) = self.answers.pop_front() {
                self.answer(process, &request, answer);
            } else if let Some((process, request, stamp)) = self.requests.pop_front() {
                let answer = self.execute(process, &request, stamp);
                self.answer(process, &request, answer);
            } else {
                return;
            }
        }
    }

    /// Lets every call run and return. Only the table's own timers drive it.
    fn play_out(&mut self) {
        for _ in 0..1000 {
            self.flush();
            for index in (0..self.calls.len()).rev() {
                self.poll(index);
                if self.calls.get(index).is_some_and(|call| call.token.is_some()) {
                    self.leave(index);
                }
            }
            self.happen(Event::Pass(15));
        }
        self.flush();
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn no_history_overlaps_holders_reorders_tokens_or_leaves_anything(events in prop::collection::vec(event(), 0..300)) {
        let mut world = World::new();
        for event in events {
            world.happen(event);
            let held: Vec<_> = world.calls.iter().filter(|call| world.is_held(call)).map(|call| call.seat.terms.mode).collect();
            prop_assert!(held.iter().all(|mode| mode.fits_beside(held[0], held.len() - 1)), "{held:?}");
        }
        world.play_out();
        prop_assert!(world.calls.is_empty(), "a call is still waiting");
        prop_assert!(world.tables.iter().all(|table| table.keys().is_empty() && table.due(Moment::NEVER).0.is_empty()));
        prop_assert!(world.holds.values().all(|(_, expires)| *expires <= world.now));
        for (index, (mode, token)) in world.started.iter().enumerate() {
            for (earlier_mode, earlier) in &world.started[..index] {
                let may_overlap = mode.fits_beside(*earlier_mode, 1);
                prop_assert!(earlier < token || may_overlap && earlier != token, "{:?}", world.started);
            }
        }
    }

    #[test]
    fn waiters_go_in_in_order_of_arrival_whoever_gives_up(quitters in prop::collection::vec(any::<bool>(), 1..200)) {
        let mut world = World::new();
        for _ in &quitters {
            world.happen(Event::Call { process: 0, mode: Mode::Exclusive, if_busy: IfBusy::Queue });
        }
        (0..quitters.len()).rev().filter(|index| quitters[*index]).for_each(|index| world.leave(index));
        while !world.calls.is_empty() {
            world.flush();
            world.poll(0);
            prop_assert!(world.calls[0].token.is_some(), "the first in line was passed over");
            world.leave(0);
        }
        world.flush();
        prop_assert!(world.holds.is_empty() && world.tables[0].keys().is_empty());
    }
}
