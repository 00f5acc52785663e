//! Reads a lock's record, in the formats that `docs/architecture.md` gives.

use std::fmt;
use std::time::Duration;

use lock_checker::event::{Mode, Time, Worker};
use lock_model_server::Entry;

/// Redis keeps a key through the millisecond in which it expires.
const LAST_MILLISECOND: Duration = Duration::from_millis(1);

/// A holder or a waiter.
#[derive(Clone, Copy, Debug)]
pub struct Party {
    pub worker: Worker,
    /// Tells apart the owners of one process.
    pub number: u64,
    pub mode: Mode,
    pub expires: Time,
}

#[derive(Debug, Default)]
pub struct LockState {
    pub holders: Vec<Party>,
    pub waiters: Vec<Party>,
}

fn party(owner: &str, mode: &str, expires: Time) -> Party {
    let mut numbers = owner.split(['.', '@']).skip(1).map(|number| number.parse().expect("an owner's number"));
    let number = numbers.next().expect("an owner has a number");
    let worker = Worker(numbers.next().expect("an owner has a pid") as u8);
    let mode = match mode {
        "x" => Mode::Exclusive,
        "s" => Mode::Shared,
        _ => Mode::Permits,
    };
    Party { worker, number, mode, expires: expires.saturating_add(LAST_MILLISECOND) }
}

impl LockState {
    /// `start` is the Unix time from which the simulation counts.
    pub fn parse(entry: &Entry, start: Duration) -> Self {
        let text = str::from_utf8(&entry.value).expect("a record is text");
        let time = |millis: &str| Duration::from_millis(millis.parse().expect("a time")).saturating_sub(start);
        let key_expires = entry.expires_at.map_or(Time::MAX, |at| at - start);
        let mut state = Self::default();
        let mut held_as = "x";
        for line in text.lines() {
            match line.split([' ', '=']).collect::<Vec<_>>()[..] {
                ["lock1", owner, _token] => state.holders.push(party(owner, "x", key_expires)),
                ["lock1", mode, ..] => held_as = mode,
                ["H", owner, lease_end, _state, _token, min_hold_end] => {
                    state.holders.push(party(owner, held_as, time(lease_end).max(time(min_hold_end))));
                }
                ["W", owner, end, mode, ..] => state.waiters.push(party(owner, mode, time(end))),
                _ => panic!("{text:?} is no record"),
            }
        }
        state
    }
}

impl fmt::Display for LockState {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (role, parties) in [("held by", &self.holders), ("wanted by", &self.waiters)] {
            for Party { worker, number, mode, expires } in parties {
                write!(formatter, "[{role} p{}/{number} {mode:?} to {:.3}]", worker.0, expires.as_secs_f64())?;
            }
        }
        Ok(())
    }
}
