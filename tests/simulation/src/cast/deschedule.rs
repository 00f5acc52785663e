//! Takes the processor from a caller in the middle of a poll.
//!
//! A caller that reads the clock outside a body holds none of the library's mutexes, so the rest of
//! the simulation can run before the reading returns.

use crate::fault::FaultKind;
use crate::world::{Owner, Scope, World};

/// Enough to connect again and have a lease confirmed.
const MOST_ROUND_TRIPS: u32 = 16;

pub fn maybe_deschedule(world: &World) {
    let Some((task, Owner::Caller(worker, _))) = world.executor.current() else { return };
    let cast = &world.cast;
    if !world.scenario.faults.contains(&FaultKind::Deschedule)
        || cast.is_descheduled.get()
        || world.scenario.length < world.timers.now()
        || lock_core::current().is_some()
        || std::thread::panicking()
    {
        return;
    }
    // Races that take two interruptions in one poll would otherwise be too rare.
    let odds = if cast.rescheduled_at.get() == Some(world.timers.now()) { 2 } else { 12 };
    if world.random(|random| random.u8(..odds)) != 0 {
        return;
    }
    let fault = world.begin_fault(FaultKind::Deschedule, worker, Some(Scope::Task(task)));
    if world.random(|random| random.u8(..3)) != 0 {
        super::faults::cut(world, worker);
    }
    cast.is_descheduled.set(true);
    world.run_for(world.scenario.round_trip * world.random(|random| random.u32(1..=MOST_ROUND_TRIPS)));
    cast.is_descheduled.set(false);
    drop(fault);
    cast.rescheduled_at.set(Some(world.timers.now()));
}
