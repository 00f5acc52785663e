//! What the library sees of the machine that a process runs on.

use std::io;
use std::pin::Pin;

use fastrand::Rng;
use lock_checker::event::{Time, Worker};
use lock_core::__simulation::{Executor as Thread, Identity, Moment, Network, Platform, Sleep, Stream, Task};

use super::timer::sleep_until;
use super::{Owner, socket, world};
use crate::cast::maybe_deschedule;

const MILLION: i128 = 1_000_000;
/// In millionths. The library allows for 2%.
const MOST_DRIFT: i128 = 15_000;

pub struct Machine {
    worker: Worker,
    id: u128,
    origin: i128,
    /// How far its clock goes while the simulation's goes a million.
    rate: i128,
}

impl Machine {
    pub fn new(worker: Worker, random: &mut Rng) -> Self {
        Self {
            worker,
            id: random.u128(..),
            origin: random.i128(0..1 << 50),
            rate: MILLION + random.i128(-MOST_DRIFT..=MOST_DRIFT),
        }
    }
}

impl Platform for Machine {
    fn now(&self) -> Moment {
        let world = world();
        world.executor.count_step();
        maybe_deschedule(&world);
        Moment((self.origin + world.timers.now().as_nanos() as i128 * self.rate / MILLION) as i64)
    }

    fn sleep_until(&self, until: Moment) -> Sleep {
        let own_nanos = (i128::from(until.0) - self.origin).max(0);
        let nanos = (own_nanos * MILLION + self.rate - 1) / self.rate;
        Box::pin(sleep_until(if until == Moment::NEVER { Time::MAX } else { Time::from_nanos(nanos as u64) }))
    }

    fn callers_executor(&self) -> Option<Thread> {
        let (_, owner) = world().executor.current()?;
        owner.place()?.1
    }

    fn spawn(&self, thread: Thread, task: Task) {
        world().executor.spawn(Owner::Background(self.worker, thread), task);
    }

    fn identity(&self) -> Identity {
        Identity { id: self.id, pid: self.worker.0.into(), host: "sim".to_owned() }
    }
}

impl Network for Machine {
    fn connect(&self, host: &str, _: u16) -> Pin<Box<dyn Future<Output = io::Result<Box<dyn Stream>>> + Send>> {
        let worker = self.worker;
        let host = host.to_owned();
        Box::pin(async move { Ok(Box::new(socket::connect(worker, &host).await?) as Box<dyn Stream>) })
    }
}
