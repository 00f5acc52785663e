//! Everything that one seed simulates: time, tasks and the network.
//!
//! The library wants handles that can cross threads. They hold only numbers, and find the world
//! in a thread-local.

mod executor;
mod fleet;
mod network;
mod platform;
mod replication;
mod server;
mod socket;
mod timer;

use std::cell::RefCell;
use std::rc::Rc;

use fastrand::Rng;

pub use self::executor::{Executor, Owner, Scope, TaskId};
pub use self::fleet::{Endpoint, Partition, Stop};
pub use self::network::{Direction, Network, Obstacle};
pub use self::platform::Machine;
pub use self::replication::Pace;
pub use self::server::{START, Server, unix_time};
pub use self::timer::{Timers, sleep};
use crate::cast::Cast;
use crate::history::History;
use crate::scenario::Scenario;
use crate::trace::Trace;

thread_local! {
    static WORLD: RefCell<Option<Rc<World>>> = const { RefCell::new(None) };
}

pub struct World {
    pub scenario: Scenario,
    pub cast: Cast,
    pub executor: Executor,
    pub timers: Timers,
    pub network: RefCell<Network>,
    pub history: RefCell<History>,
    pub trace: Trace,
    random: RefCell<Rng>,
}

pub fn world() -> Rc<World> {
    WORLD.with_borrow(Option::clone).expect("a simulation is running on this thread")
}

impl World {
    /// Makes a new world this thread's.
    pub fn begin(scenario: Scenario, trace: Trace, mut random: Rng) -> Rc<Self> {
        let world = Rc::new(Self {
            executor: Executor::new(random.fork()),
            timers: Timers::default(),
            cast: Cast::default(),
            network: RefCell::new(Network::new(&scenario, random.fork())),
            history: RefCell::default(),
            random: RefCell::new(random),
            scenario,
            trace,
        });
        WORLD.set(Some(world.clone()));
        world
    }

    pub fn end(&self) {
        self.executor.drop_everything();
        WORLD.take();
    }

    pub fn random<T>(&self, draw: impl FnOnce(&mut Rng) -> T) -> T {
        draw(&mut self.random.borrow_mut())
    }

    /// Adds a line to the trace, if one is being kept.
    pub fn say(&self, line: impl FnOnce() -> String) {
        self.trace.add(self.timers.now(), line);
    }
}
