//! A task that makes one call after another.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::select;
use lock_checker::event::Worker;
use lock_core::Locker;
use lock_workload::{Call, Plan};

use super::host::Scribe;
use crate::scenario::{Scenario, Twist, pick};
use crate::world::{sleep, world};

/// When a caller stops caring for its call.
#[derive(Clone, Copy)]
enum Patience {
    Endless,
    /// Right after this many polls.
    Polls(u32),
    /// When it is woken for this time, before it has seen why.
    WakeUps(u32),
    Time(Duration),
}

impl Patience {
    fn pick(random: &mut Rng) -> Self {
        match random.u8(..8) {
            0 => Self::Polls(random.u32(1..=6)),
            1 => Self::WakeUps(random.u32(1..=6)),
            2 => Self::Time(Duration::from_millis(pick(&[3, 50, 500], random)).mul_f32(random.f32())),
            _ => Self::Endless,
        }
    }
}

pub async fn keep_calling(worker: Worker, locker: Locker, plan: fn(&Scenario, &mut Rng) -> Plan, mut random: Rng) {
    let world = world();
    let scenario = &world.scenario;
    let scribe = Arc::new(Scribe(worker));
    loop {
        sleep(scenario.rest.mul_f32(random.f32())).await;
        if !world.is_open() {
            return;
        }
        let patience = if scenario.has(Twist::DroppedCalls) { Patience::pick(&mut random) } else { Patience::Endless };
        let mut plan = plan(scenario, &mut random);
        if let Patience::Polls(polls) = patience {
            plan.polls = polls;
        }
        let call = pin!(Call::new(&scribe, plan).make(&locker, &mut random));
        match patience {
            Patience::Endless | Patience::Polls(_) => call.await,
            Patience::WakeUps(wake_ups) => poll_at_most(wake_ups, call).await,
            Patience::Time(time) => drop(select(call, sleep(time)).await),
        }
    }
}

async fn poll_at_most(mut polls: u32, mut call: impl Future<Output = ()> + Unpin) {
    poll_fn(|cx| {
        let Some(left) = polls.checked_sub(1) else { return Poll::Ready(()) };
        polls = left;
        pin!(&mut call).poll(cx)
    })
    .await;
}
