//! Choosing the next call and its time. Keys, owners and durations are few, so that they collide.

use std::time::Duration;

use fastrand::Rng;
use lock_model_server::Entry;
use redis::Value;

use super::calls::{self, Call, Hold, Terms};
use super::outcomes;
use crate::peer::words;

/// Each with the mode in which it is mostly taken.
const KEYS: [(&str, &str); 3] = [("mutex", "x"), ("shared", "s"), ("semaphore", "2")];
const OWNERS: u8 = 5;
const DURATIONS_MS: [u64; 5] = [1, 250, 750, 1000, 3000];
const STEPS_US: [u64; 8] = [0, 0, 1, 7, 400, 1000, 50_000, 250_000];

pub struct Workload {
    rng: Rng,
    /// Every attempt so far, the latest last.
    holds: Vec<Hold>,
}

impl Workload {
    pub fn new(seed: u64) -> Self {
        Self { rng: Rng::with_seed(seed), holds: Vec::new() }
    }

    pub fn next_time(&mut self, now: Duration, entries: &[Entry]) -> Duration {
        let next_expiry = entries.iter().filter_map(|entry| entry.expires_at).min();
        match next_expiry.filter(|&expiry| expiry < now + Duration::from_secs(1)) {
            Some(expiry) if self.rng.u8(..8) == 0 => now.max(expiry + Duration::from_micros(self.rng.u64(..2000))),
            _ => now + Duration::from_micros(self.pick(STEPS_US)),
        }
    }

    pub fn next_call(&mut self, entries: &[Entry]) -> Call {
        let (key, usual_mode) = self.pick(KEYS);
        match self.rng.u8(..108) {
            0..38 => {
                let terms = self.terms(usual_mode);
                calls::acquire(&self.attempt(key), &terms)
            }
            38..43 => calls::set(&self.attempt(key), self.pick(DURATIONS_MS)),
            43..48 => {
                let owners = (0..self.rng.u8(1..4)).map(|_| self.new_permit_owner()).collect();
                let mode = self.pick(["2", "3"]);
                calls::permits("semaphore", &Terms { mode, ..self.terms(mode) }, owners)
            }
            48..52 => calls::tokens(self.pick([1, 16, 2000])),
            52..65 => calls::renew(&self.batch(), self.pick(DURATIONS_MS)),
            65..79 => calls::release(&self.batch()),
            79..86 => calls::finish(&self.recent_hold(), self.rng.bool().then(|| self.pick(DURATIONS_MS))),
            86..93 => calls::revoke(&self.recent_hold()),
            93..97 => {
                let expiry = entries.iter().find(|entry| entry.key == calls::marker(key)).and_then(|it| it.expires_at);
                calls::forget(key, expiry.filter(|_| self.rng.bool()).unwrap_or_default().as_millis())
            }
            97..104 => {
                let stored = entries.iter().find(|entry| entry.key == calls::REIGN);
                let stored = String::from_utf8_lossy(stored.map_or(&[], |entry| &entry.value));
                let amendment = (self.pick([&*stored, &*stored, "reign1 1"]), self.pick(["", "5"]));
                calls::pulse(self.pick(DURATIONS_MS), self.rng.bool().then_some(amendment))
            }
            _ => {
                let key = self.pick([key, key, key, calls::REIGN]);
                let command = self.pick(["SET # foreign PX 250", "SET # foreign NX", "DEL #", "PEXPIRE # 100"]);
                Call::Plain(words(&command.replace('#', key)))
            }
        }
    }

    /// Remembers a grant's token, so that later calls can name it.
    pub fn observe(&mut self, call: &Call, reply: &Value) {
        if let (Some(token), Some(hold)) = (outcomes::granted_token(call, reply), self.holds.last_mut()) {
            hold.token = token;
        }
    }

    fn pick<T, const N: usize>(&mut self, choices: [T; N]) -> T {
        self.rng.choice(choices).unwrap()
    }

    fn terms(&mut self, usual_mode: &'static str) -> Terms {
        Terms {
            mode: if self.rng.u8(..4) > 0 { usual_mode } else { self.pick(["x", "s", "2", "3"]) },
            lease: self.pick(DURATIONS_MS),
            tokens: self.pick([1, 1, 1, 16]),
            min_hold: self.pick([0, 0, 0, 500]),
            round: self.rng.u64(..3),
            listener: self.pick(["", "-", super::LISTENER, super::LISTENER]),
            once: self.rng.u8(..4) == 0,
            replay: self.rng.bool(),
            unwanted_token: self.holds.iter().rev().take(self.rng.usize(..4)).next_back().map_or(0, |hold| hold.token),
        }
    }

    fn attempt(&mut self, key: &'static str) -> Hold {
        let hold = Hold { key, owner: calls::owner(self.rng.u8(..OWNERS)), token: 0 };
        self.holds.push(hold.clone());
        hold
    }

    /// The script for permits takes only owners that have not asked before.
    fn new_permit_owner(&mut self) -> String {
        let owner = format!("{}-{}", calls::owner(OWNERS), self.holds.len());
        self.holds.push(Hold { key: "semaphore", owner: owner.clone(), token: 0 });
        owner
    }

    fn recent_hold(&mut self) -> Hold {
        let recent = &self.holds[self.holds.len().saturating_sub(8)..];
        self.rng.choice(recent).cloned().unwrap_or_else(|| self.attempt("mutex"))
    }

    /// Has equal keys adjacent, and each owner of a key once.
    fn batch(&mut self) -> Vec<Hold> {
        let mut holds: Vec<_> = (0..self.pick([1, 1, 2, 4])).map(|_| self.recent_hold()).collect();
        holds.sort();
        holds.dedup_by(|one, other| one.key == other.key && one.owner == other.owner);
        holds
    }
}
