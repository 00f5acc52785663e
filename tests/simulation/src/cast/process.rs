//! A process's start and its end.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use lock_checker::check::Span;
use lock_checker::event::{Time, Worker};
use lock_core::__simulation::{self, Executor as Thread};
use lock_core::Locker;
use lock_workload::Plan;

use super::caller::keep_calling;
use crate::fault::FaultKind;
use crate::history::Process;
use crate::scenario::{Scenario, Twist};
use crate::world::{Machine, Owner, Scope, World, sleep, world};

const LOOK_PERIOD: Duration = Duration::from_millis(1);

pub fn start(world: &World) {
    let worker = Worker(world.history.borrow().processes.len() as u8);
    let life = Span { from: world.timers.now(), until: Time::MAX };
    world.history.borrow_mut().processes.push(Process { life, shutdown: None, writes: Vec::new() });
    let url = world.scenario.url(worker);
    world.say(|| format!("p{}       starts on {url}", worker.0));
    let machine = Arc::new(world.random(|random| Machine::new(worker, random)));
    let locker = __simulation::start(Locker::builder(url), machine.clone(), machine).expect("the URL is valid");
    world.cast.lockers.borrow_mut().insert(worker.0, locker);
    start_callers(world, worker);
}

pub fn locker(world: &World, worker: Worker) -> Locker {
    world.cast.lockers.borrow()[&worker.0].clone()
}

pub fn start_callers(world: &World, worker: Worker) {
    let (in_first, in_others) = world.scenario.callers;
    for _ in 0..if worker.0 == 0 { in_first } else { in_others } {
        start_caller(world, worker, Scenario::plan);
    }
    if world.scenario.deployment.as_ref().is_some_and(|deployment| worker.0 < deployment.probers) {
        start_caller(world, worker, Scenario::probe);
    }
}

fn start_caller(world: &World, worker: Worker, plan: fn(&Scenario, &mut Rng) -> Plan) {
    let has_runtime = !world.scenario.has(Twist::NoRuntime) || world.random(|random| random.bool());
    let calling = keep_calling(worker, locker(world, worker), plan, world.random(|random| random.fork()));
    world.executor.spawn(Owner::Caller(worker, has_runtime.then_some(Thread::Simulated)), calling);
}

/// What it had sent may still arrive. Nothing that its destructors do is seen.
pub fn kill(world: &World, worker: Worker) {
    let now = world.timers.stamp();
    let mut history = world.history.borrow_mut();
    history.process(worker).life.until = now;
    for call in history.calls.iter_mut().filter(|call| call.worker == worker) {
        call.returned = call.returned.min(now);
    }
    drop(history);
    world.network.borrow_mut().cut(worker, Some(now));
    let locker = world.cast.lockers.borrow_mut().remove(&worker.0);
    drop(locker);
    world.executor.drop_tasks(Scope::Process(worker));
}

/// Waits until no task is in the middle of a poll, since one that is can be neither frozen nor dropped.
pub async fn between_polls() {
    while world().cast.is_descheduled.get() {
        sleep(LOOK_PERIOD).await;
    }
}

/// Returns whether the process has shut down, rather than died meanwhile.
pub async fn shut_down(world: &World, worker: Worker, grace: Duration) -> bool {
    let _fault = world.begin_fault(FaultKind::Shutdown, worker, None);
    let (done, finished) = tokio::sync::oneshot::channel();
    let locker = locker(world, worker);
    world.executor.spawn(Owner::Caller(worker, None), async move {
        let world = crate::world::world();
        world.history.borrow_mut().process(worker).shutdown = Some((world.timers.now(), grace));
        locker.shutdown(grace).await;
        let _ = done.send(());
    });
    finished.await.is_ok()
}
