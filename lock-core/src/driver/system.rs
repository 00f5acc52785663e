//! The platform outside a simulation: the system's clock, and tokio.

use std::future::{pending, poll_fn};
use std::panic::catch_unwind;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use uuid::Uuid;

use super::{report, threads};
use crate::store::{Executor, Fault, Identity, Moment, Platform, Sleep, Task};

/// tokio cannot represent every duration; a timer this long stands for any longer one.
const LONGEST_SLEEP: Duration = Duration::from_hours(24 * 365 * 20);

enum Clock {
    /// With timers on the library's thread: a server does not pause with a test.
    Real { library: Handle },
    /// The caller's tokio time, which a test may pause.
    Callers,
}

pub(crate) struct System {
    clock: Clock,
    origin: Instant,
    identity: Identity,
}

impl System {
    pub fn on_real_time() -> Result<Arc<dyn Platform>, Fault> {
        match threads::library() {
            Ok(library) => Ok(Self::start(Clock::Real { library })),
            Err(error) => Err(Fault::passing(format!("the watchdog thread could not start: {error}"))),
        }
    }

    pub fn on_callers_time() -> Arc<dyn Platform> {
        Self::start(Clock::Callers)
    }

    fn start(clock: Clock) -> Arc<dyn Platform> {
        let host = gethostname::gethostname().to_string_lossy().replace(|c: char| !c.is_ascii_graphic(), "_");
        let identity = Identity { id: Uuid::new_v4().as_u128(), pid: std::process::id(), host };
        Arc::new(Self { clock, origin: Instant::now(), identity })
    }
}

fn sleep_on(runtime: &Handle, until: Instant) -> Sleep {
    let _entered = runtime.enter();
    let mut sleep = Box::pin(tokio::time::sleep_until(until.into()));
    Box::pin(poll_fn(move |cx| {
        let waker = Waker::from(Arc::new(ShieldedWaker(cx.waker().clone())));
        sleep.as_mut().poll(&mut Context::from_waker(&waker))
    }))
}

/// A waker is the caller's code, and a timer wakes it on the thread that renews.
struct ShieldedWaker(Waker);

impl Wake for ShieldedWaker {
    fn wake(self: Arc<Self>) {
        report::shielded(move || self.0.wake_by_ref());
    }
}

/// On the caller's runtime if that has timers, else in real time.
fn sleep_on_callers_time(duration: Duration) -> Sleep {
    // tokio tells that a runtime has no timers only by panicking.
    if threads::callers_runtime().is_some()
        && let Ok(sleep) = catch_unwind(|| tokio::time::sleep(duration))
    {
        return Box::pin(sleep);
    }
    match threads::library() {
        Ok(library) => sleep_on(&library, Instant::now() + duration),
        Err(_) => Box::pin(pending()),
    }
}

impl Platform for System {
    fn now(&self) -> Moment {
        let now = match self.clock {
            Clock::Real { .. } => Instant::now(),
            Clock::Callers => tokio::time::Instant::now().into_std(),
        };
        match now.checked_duration_since(self.origin) {
            Some(elapsed) => Moment(0) + elapsed,
            // A paused clock may stand before the origin.
            None => Moment(0) - (self.origin - now),
        }
    }

    fn sleep_until(&self, until: Moment) -> Sleep {
        match &self.clock {
            Clock::Real { library } => sleep_on(library, self.origin + (until - Moment(0)).min(LONGEST_SLEEP)),
            Clock::Callers => sleep_on_callers_time((until - self.now()).min(LONGEST_SLEEP)),
        }
    }

    fn callers_executor(&self) -> Option<Executor> {
        let id = threads::callers_runtime()?.id();
        match &self.clock {
            Clock::Real { library } if library.id() == id => Some(Executor::Library),
            _ => Some(Executor::Tokio(id)),
        }
    }

    /// A task that has nowhere to run is dropped, as it would be by a runtime that is shutting down.
    fn spawn(&self, executor: Executor, task: Task) {
        let runtime = match executor {
            Executor::Library => threads::library().ok(),
            Executor::UserCode => threads::user_code().ok(),
            Executor::Tokio(_) | Executor::Simulated => threads::callers_runtime(),
        };
        let Some(runtime) = runtime else { return };
        if executor == Executor::UserCode {
            // On a thread of its own, so that one which blocks holds up no other.
            runtime.spawn_blocking(|| Handle::current().block_on(task));
        } else {
            runtime.spawn(task);
        }
    }

    fn identity(&self) -> Identity {
        self.identity.clone()
    }
}
