//! Runs tasks one at a time, in seeded order, and only when they have been woken.

use std::cell::{Cell, RefCell};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use fastrand::Rng;
use lock_checker::event::{Time, Worker};
use lock_core::__simulation::Executor as Thread;

use super::world;

/// Polls and readings of the clock. The longest seeds take a tenth of this, so only a busy loop gets here.
const STEP_LIMIT: u32 = 1_000_000;
const POLL_TIME: Duration = Duration::from_micros(1);

type Task = Pin<Box<dyn Future<Output = ()>>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TaskId(usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    /// The simulation itself.
    Stage,
    /// The process's own code, on its runtime or on a thread that has none.
    Caller(Worker, Option<Thread>),
    /// The library, or anything else that makes no calls.
    Background(Worker, Thread),
}

impl Owner {
    pub fn place(self) -> Option<(Worker, Option<Thread>)> {
        match self {
            Self::Stage => None,
            Self::Caller(worker, thread) => Some((worker, thread)),
            Self::Background(worker, thread) => Some((worker, Some(thread))),
        }
    }
}

/// Some tasks, to freeze or to drop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Task(TaskId),
    Runtime(Worker),
    Process(Worker),
}

impl Scope {
    pub fn covers(self, task: TaskId, owner: Owner) -> bool {
        match self {
            Self::Task(only) => task == only,
            Self::Runtime(worker) => owner.place() == Some((worker, Some(Thread::Simulated))),
            Self::Process(worker) => owner.place().is_some_and(|(its, _)| its == worker),
        }
    }
}

enum State {
    Idle(Task),
    Ready(Task),
    Running,
    WokenWhileRunning,
    Gone,
}

struct Slot {
    owner: Owner,
    waker: Waker,
    state: State,
}

struct Tasks {
    slots: Vec<Slot>,
    ready: Vec<TaskId>,
    /// Ready, but frozen.
    parked: Vec<TaskId>,
    frozen: Vec<Scope>,
    random: Rng,
}

pub struct Executor {
    tasks: RefCell<Tasks>,
    current: Cell<Option<(TaskId, Owner)>>,
    steps: Cell<u32>,
}

impl Wake for TaskId {
    fn wake(self: Arc<Self>) {
        let world = world();
        let tasks = &mut *world.executor.tasks.borrow_mut();
        let state = &mut tasks.slots[self.0].state;
        *state = match std::mem::replace(state, State::Gone) {
            State::Idle(task) => {
                tasks.ready.push(*self);
                State::Ready(task)
            }
            State::Running => State::WokenWhileRunning,
            unchanged => unchanged,
        };
    }
}

impl Executor {
    pub fn new(random: Rng) -> Self {
        let tasks = Tasks { slots: Vec::new(), ready: Vec::new(), parked: Vec::new(), frozen: Vec::new(), random };
        Self { tasks: RefCell::new(tasks), current: Cell::new(None), steps: Cell::new(0) }
    }

    pub fn spawn(&self, owner: Owner, task: impl Future<Output = ()> + 'static) {
        let mut tasks = self.tasks.borrow_mut();
        let id = TaskId(tasks.slots.len());
        tasks.slots.push(Slot { owner, waker: Arc::new(id).into(), state: State::Ready(Box::pin(task)) });
        tasks.ready.push(id);
    }

    pub fn current(&self) -> Option<(TaskId, Owner)> {
        self.current.get()
    }

    /// The tasks that have not ended.
    pub fn living(&self) -> Vec<(TaskId, Owner)> {
        let tasks = self.tasks.borrow();
        let living = tasks.slots.iter().enumerate().filter(|(_, slot)| !matches!(slot.state, State::Gone));
        living.map(|(index, slot)| (TaskId(index), slot.owner)).collect()
    }

    pub fn freeze(&self, scope: Scope) {
        self.tasks.borrow_mut().frozen.push(scope);
    }

    pub fn thaw(&self, scope: Scope) {
        let tasks = &mut *self.tasks.borrow_mut();
        let index = tasks.frozen.iter().position(|frozen| *frozen == scope).expect("it was frozen");
        tasks.frozen.remove(index);
        tasks.ready.append(&mut tasks.parked);
    }

    pub fn drop_tasks(&self, scope: Scope) {
        self.drop_where(|task, owner| scope.covers(task, owner));
    }

    pub fn drop_everything(&self) {
        self.drop_where(|_, _| true);
    }

    /// Repeats, since dropping a task may spawn another.
    fn drop_where(&self, is_doomed: impl Fn(TaskId, Owner) -> bool) {
        while let Some((id, _)) = self.living().into_iter().find(|&(id, owner)| is_doomed(id, owner)) {
            let state = std::mem::replace(&mut self.tasks.borrow_mut().slots[id.0].state, State::Gone);
            drop(state);
        }
    }

    pub fn count_step(&self) {
        self.steps.set(self.steps.get() + 1);
        assert!(self.steps.get() != STEP_LIMIT, "a busy loop: {STEP_LIMIT} steps");
    }

    /// Polls a ready task, or else lets time pass to the next timer, but not beyond `latest`.
    pub fn step(&self, latest: Time) {
        let timers = &world().timers;
        let Some((id, mut task, owner, waker)) = self.next_ready() else {
            return timers.advance_to(timers.next().map_or(latest, |next| next.min(latest)));
        };
        self.count_step();
        let interrupted = self.current.replace(Some((id, owner)));
        if task.as_mut().poll(&mut Context::from_waker(&waker)).is_ready() {
            drop(task);
            self.tasks.borrow_mut().slots[id.0].state = State::Gone;
        } else {
            let state = std::mem::replace(&mut self.tasks.borrow_mut().slots[id.0].state, State::Idle(task));
            if matches!(state, State::WokenWhileRunning) {
                waker.wake();
            }
        }
        self.current.set(interrupted);
        timers.advance_to(timers.now() + POLL_TIME);
    }

    fn next_ready(&self) -> Option<(TaskId, Task, Owner, Waker)> {
        let tasks = &mut *self.tasks.borrow_mut();
        while !tasks.ready.is_empty() {
            let id = tasks.ready.swap_remove(tasks.random.usize(..tasks.ready.len()));
            let slot = &mut tasks.slots[id.0];
            if tasks.frozen.iter().any(|scope| scope.covers(id, slot.owner)) {
                tasks.parked.push(id);
            } else if let State::Ready(task) = std::mem::replace(&mut slot.state, State::Gone) {
                slot.state = State::Running;
                return Some((id, task, slot.owner, slot.waker.clone()));
            }
        }
        None
    }
}
