//! Causes each kind of fault, and heals it.

use std::time::Duration;

use fastrand::Rng;
use lock_checker::event::Worker;
use lock_model_server::Replica;

use super::process::{self, between_polls};
use crate::fault::FaultKind;
use crate::scenario::pick;
use crate::world::{Direction, Obstacle, Owner, Scope, World, sleep, world};

/// Long enough to show a key that is taken again and again for want of a replica.
const LONGEST_REPLICA_STOP: Duration = Duration::from_secs(8);

/// Up to one of these many milliseconds, so that short times are as likely as long ones.
fn up_to(millis: &[u64], random: &mut Rng) -> Duration {
    Duration::from_millis(pick(millis, random)).mul_f32(random.f32())
}

pub async fn keep_striking() {
    let world = world();
    let mut random = world.random(|random| random.fork());
    loop {
        sleep(up_to(&[20, 300, 1000], &mut random)).await;
        let newest_holder = if random.bool() { next_entry(&world).await } else { None };
        between_polls().await;
        if !world.is_stormy() {
            return;
        }
        let living = world.history.borrow().living();
        let victim = newest_holder.filter(|it| living.contains(it) && random.bool());
        let victim = victim.unwrap_or_else(|| pick(&living, &mut random));
        strike(&world, pick(&world.scenario.faults, &mut random), victim, &mut random).await;
    }
}

/// Waits until just after a body has started, since a key is at its most fragile as it changes hands.
async fn next_entry(world: &World) -> Option<Worker> {
    let since = world.timers.now();
    while world.is_stormy() {
        sleep(Duration::from_millis(20)).await;
        let calls = &world.history.borrow().calls;
        if let Some(call) = calls.iter().rfind(|call| call.body().is_some_and(|body| since < body.from)) {
            return Some(call.worker);
        }
    }
    None
}

pub fn cut(world: &World, victim: Worker) {
    let _fault = world.begin_fault(FaultKind::Cut, victim, None);
    let now = world.timers.now();
    world.network.borrow_mut().cut(victim, world.random(|random| random.bool()).then_some(now));
}

async fn strike(world: &World, kind: FaultKind, victim: Worker, random: &mut Rng) {
    let length = pick(&world.scenario.fault_lengths, random).mul_f32(random.f32());
    let way = pick(&[Direction::Requests, Direction::Replies, Direction::Both], random);
    let everyone = world.history.borrow().living();
    let begin = |worker| world.begin_fault(kind, worker, None);
    match kind {
        FaultKind::Delay => {
            let _fault = begin(victim);
            let most = up_to(&[10, 150], random);
            obstruct(world, &[victim], Obstacle::Delay(most), length).await;
            sleep(most).await;
        }
        FaultKind::Silence => {
            let _fault = begin(victim);
            obstruct(world, &[victim], Obstacle::Silence(way), length).await;
        }
        FaultKind::Loss => {
            let _fault = begin(victim);
            obstruct(world, &[victim], Obstacle::Silence(way), length).await;
            world.network.borrow_mut().cut(victim, None);
        }
        FaultKind::LateRequests => {
            let _fault = begin(victim);
            obstruct(world, &[victim], Obstacle::Silence(Direction::Requests), up_to(&[50, 400], random)).await;
            world.network.borrow_mut().cut(victim, Some(world.timers.now() + length));
            sleep(length).await;
        }
        FaultKind::Cut => {
            for _ in 0..pick(&[1, 1, 3, 6], random) {
                cut(world, victim);
                sleep(world.scenario.round_trip.mul_f32(random.f32() * 12.0)).await;
            }
        }
        FaultKind::Refusal => {
            let _fault = begin(victim);
            world.network.borrow_mut().cut(victim, None);
            obstruct(world, &[victim], Obstacle::Refusal, length).await;
        }
        FaultKind::StallServer => {
            let _faults: Vec<_> = everyone.iter().copied().map(begin).collect();
            obstruct(world, &everyone, Obstacle::Silence(Direction::Both), length).await;
        }
        FaultKind::FlushScripts => {
            let _fault = begin(victim);
            world.network.borrow_mut().lone_server().flush_scripts();
        }
        FaultKind::StopReplica => stop_replica(world, victim, pick(&[length, LONGEST_REPLICA_STOP], random)).await,
        FaultKind::FreezeTask => {
            let tasks = world.executor.living().into_iter();
            let callers: Vec<_> =
                tasks.filter(|(_, owner)| matches!(owner, Owner::Caller(its, _) if *its == victim)).collect();
            if let Some((task, _)) = random.choice(callers) {
                freeze(world, kind, victim, Scope::Task(task), length).await;
            }
        }
        FaultKind::FreezeRuntime => freeze(world, kind, victim, Scope::Runtime(victim), length).await,
        FaultKind::FreezeProcess => freeze(world, kind, victim, Scope::Process(victim), length).await,
        // It strikes when a caller reads the clock.
        FaultKind::Deschedule => {}
        FaultKind::DropRuntime => {
            let _fault = begin(victim);
            world.executor.drop_tasks(Scope::Runtime(victim));
            process::start_callers(world, victim);
        }
        FaultKind::Kill => {
            let _fault = begin(victim);
            replace(world, victim);
        }
        FaultKind::Shutdown => {
            // A process that has shut down may not have exited yet, and its history has room for one shutdown.
            let is_allowed = !is_in_force(world, kind) && world.history.borrow_mut().process(victim).shutdown.is_none();
            if is_allowed && process::shut_down(world, victim, up_to(&[0, 100, 1000], random)).await {
                between_polls().await;
                replace(world, victim);
            }
        }
    }
}

fn is_in_force(world: &World, kind: FaultKind) -> bool {
    world.history.borrow().faults.iter().any(|fault| fault.kind == kind && world.timers.now() < fault.span.until)
}

fn replace(world: &World, victim: Worker) {
    if world.history.borrow().is_alive(victim) {
        process::kill(world, victim);
        process::start(world);
    }
}

async fn obstruct(world: &World, victims: &[Worker], obstacle: Obstacle, length: Duration) {
    world.say(|| format!("FAULT    {obstacle:?} for {length:.3?}"));
    victims.iter().for_each(|&victim| world.network.borrow_mut().obstruct(victim, obstacle));
    sleep(length).await;
    victims.iter().for_each(|&victim| world.network.borrow_mut().clear(victim, obstacle));
}

pub async fn freeze(world: &World, kind: FaultKind, victim: Worker, scope: Scope, length: Duration) {
    let _fault = world.begin_fault(kind, victim, Some(scope));
    world.executor.freeze(scope);
    sleep(length).await;
    world.executor.thaw(scope);
}

/// It is recorded against one process, but troubles all that need the replica, later ones too.
async fn stop_replica(world: &World, victim: Worker, length: Duration) {
    if is_in_force(world, FaultKind::StopReplica) {
        return;
    }
    let set = |replica| {
        let mut network = world.network.borrow_mut();
        network.lone_server().set_replica(replica);
        network.stir();
    };
    let _fault = world.begin_fault(FaultKind::StopReplica, victim, None);
    set(Replica::Stopped);
    sleep(length).await;
    set(Replica::Acknowledging);
}
