//! Who acts in a run: the processes with their callers, and whoever causes the faults.

mod caller;
mod deployment;
mod deschedule;
mod faults;
mod host;
mod operator;
mod process;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

use lock_checker::event::Time;
use lock_core::Locker;

use self::deployment::Director;
pub use self::deschedule::maybe_deschedule;
use crate::scenario::Twist;
use crate::world::{Network, Owner, World};

/// Beyond every wait that the checks allow, so a run in which nothing happens for this long has hung.
const PATIENCE: Duration = Duration::from_secs(12);
/// A dropped locker repeats a clean-up for a ttl, and may take this much longer to notice that it is done.
const WIND_DOWN: Duration = Duration::from_secs(2);
/// Outlasts every clean-up, to show a process that never falls silent.
const IDLE_TIME: Duration = Duration::from_secs(15);
const LOOK_PERIOD: Duration = Duration::from_millis(100);

/// What the actors share.
#[derive(Default)]
pub struct Cast {
    /// By the number of each living worker.
    lockers: RefCell<BTreeMap<u8, Locker>>,
    /// A caller is stopped in the middle of a poll.
    is_descheduled: Cell<bool>,
    /// When a caller last got the processor back.
    rescheduled_at: Cell<Option<Time>>,
    /// A deployment's incidents are over.
    is_closed: Cell<bool>,
}

/// How a run ended.
pub enum Ending {
    Clean,
    /// Some call never returned.
    Hung,
    /// What the lockers left running after they were dropped.
    LeftRunning(String),
}

impl World {
    fn is_within_length(&self) -> bool {
        self.timers.now() < self.scenario.length && !self.cast.is_closed.get()
    }

    /// Whether more calls may begin.
    fn is_open(&self) -> bool {
        self.is_within_length() && self.history.borrow().calls.len() < self.scenario.calls as usize
    }

    /// Whether more faults and revokes may begin.
    fn is_stormy(&self) -> bool {
        let has_calls = || self.history.borrow().calls.iter().any(|call| call.returned == Time::MAX);
        self.is_open() || self.is_within_length() && has_calls()
    }

    fn run_for(&self, time: Duration) {
        let until = self.timers.now() + time;
        while self.timers.now() < until {
            self.executor.step(until);
        }
    }

    pub fn play(&self) -> Ending {
        self.executor.spawn(Owner::Stage, Network::carry());
        if self.scenario.deployment.is_some() {
            Director::start();
        }
        (0..self.scenario.processes).for_each(|_| process::start(self));
        for _ in 0..self.scenario.faults.len().min(2) {
            self.executor.spawn(Owner::Stage, faults::keep_striking());
        }
        if self.scenario.has(Twist::Revokes) {
            self.executor.spawn(Owner::Stage, operator::keep_revoking());
        }

        // The network's carrier never ends.
        let actors = || self.executor.living().into_iter().skip(1).map(|(_, owner)| owner);
        while actors().any(|owner| !matches!(owner, Owner::Background(..))) {
            let last_event = self.history.borrow().records.last().map_or(Time::ZERO, |record| record.at);
            let last_mishap = self.history.borrow().mishaps.iter().map(|(_, span)| span.from).max();
            if last_event.max(last_mishap.unwrap_or_default()) + PATIENCE < self.timers.now() {
                return Ending::Hung;
            }
            self.run_for(LOOK_PERIOD);
        }

        if self.scenario.has_moving_url() {
            self.run_for(IDLE_TIME);
        }
        self.say(|| "every locker is dropped".to_owned());
        drop(self.cast.lockers.take());
        let latest = self.timers.now() + self.scenario.longest_ttl() + WIND_DOWN;
        loop {
            self.run_for(LOOK_PERIOD);
            let tasks: Vec<_> = actors().collect();
            let connections = self.network.borrow().open_connections();
            if tasks.is_empty() && connections == 0 {
                return Ending::Clean;
            } else if latest < self.timers.now() {
                return Ending::LeftRunning(format!("{connections} connections, and the tasks {tasks:?}"));
            }
        }
    }

    /// Drops what a failed run has left.
    pub fn dismiss(&self) {
        let living = self.history.borrow().living();
        living.into_iter().for_each(|worker| process::kill(self, worker));
    }
}
