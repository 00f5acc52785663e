//! Writes down what a process's calls do.

use std::time::Duration;

use lock_checker::event::{CallId, Event, Time, Worker};
use lock_core::__simulation::Executor as Thread;
use lock_workload::{Host, Plan, Step};

use crate::history::Call;
use crate::world::{Owner, sleep, world};

pub struct Scribe(pub Worker);

fn describe(plan: &Plan) -> String {
    let Plan { style, keys, ttl, wait, writes, pause, .. } = plan;
    let wait = wait.map_or("for ever".to_owned(), |wait| format!("{wait:?}"));
    format!("{style:?} on {keys:?}, ttl {ttl:?}, wait {wait}, {writes} writes {pause:?} apart")
}

impl Host for Scribe {
    fn worker(&self) -> Worker {
        self.0
    }

    fn next_call(&self) -> CallId {
        CallId { process: self.0.0.into(), serial: world().history.borrow().calls.len() as u32 }
    }

    fn now(&self) -> Time {
        world().timers.now()
    }

    fn record(&self, event: Event) {
        let world = world();
        if !world.history.borrow().is_alive(self.0) {
            return;
        }
        let at = world.record(event);
        let mut history = world.history.borrow_mut();
        match event {
            Event::Wrote { call: id, key, token, .. } => {
                world.say(|| format!("call {id:?} writes {key} with token {token}"));
                let call = history.call(id);
                call.token.get_or_insert(token);
                call.writes.push(at);
            }
            Event::Returned { call: id, outcome } => {
                world.say(|| format!("call {id:?} returns {outcome:?}"));
                history.call(id).returned = at;
                history.call(id).outcome = Some(outcome);
            }
            _ => {}
        }
    }

    fn note(&self, id: CallId, step: Step<'_>) {
        let world = world();
        let mut history = world.history.borrow_mut();
        if !history.is_alive(self.0) {
            return;
        }
        let now = world.timers.stamp();
        match step {
            Step::Planned(plan) => {
                let task = world.executor.current().expect("a task makes the call");
                world.say(|| format!("call {id:?} by {:?}: {}", task.0, describe(plan)));
                return history.calls.push(Call {
                    id,
                    worker: self.0,
                    task,
                    plan: plan.clone(),
                    called: now,
                    entered: Time::MAX,
                    left: Time::MAX,
                    returned: Time::MAX,
                    outcome: None,
                    token: None,
                    writes: Vec::new(),
                    found_unheld: None,
                });
            }
            Step::Entered => history.call(id).entered = now,
            Step::FoundUnheld => history.call(id).found_unheld = Some(now),
            Step::Left => history.call(id).left = now,
            Step::Failed(error) => return world.say(|| format!("call {id:?} fails: {error}")),
        }
        world.say(|| format!("call {id:?} {step:?}"));
    }

    fn sleep(&self, time: Duration) -> impl Future<Output = ()> + Send {
        sleep(time)
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        world().executor.spawn(Owner::Background(self.0, Thread::Simulated), task);
    }
}
