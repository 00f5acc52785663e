//! The clock, timers and tasks that a locker runs on. The simulation supplies its own.

use std::pin::Pin;

use super::time::Moment;

/// A timer.
pub type Sleep = Pin<Box<dyn Future<Output = ()> + Send + Sync>>;
/// A future to run in the background.
pub type Task = Pin<Box<dyn Future<Output = ()> + Send>>;

/// Something that runs tasks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Executor {
    /// The library's thread, which renews. It is always running, and runs no user code.
    Library,
    /// A thread for code that may block or panic: credential providers and file reads.
    UserCode,
    /// A caller's runtime, which may be blocked, idle or dropped at any time.
    Tokio(tokio::runtime::Id),
    /// The same in a simulation, where a process has only one.
    Simulated,
}

/// Names a locker to other processes.
#[derive(Clone, Debug)]
pub struct Identity {
    /// Random, and never used again.
    pub id: u128,
    /// The process id.
    pub pid: u32,
    /// The machine's name, in printable ASCII without spaces.
    pub host: String,
}

/// All that a locker needs from the world, but for the network.
pub trait Platform: Send + Sync {
    /// The time on a monotonic clock.
    fn now(&self) -> Moment;

    /// Resolves at `until`, on whichever executor polls it.
    fn sleep_until(&self, until: Moment) -> Sleep;

    /// The executor that is running this code. `None` if there is none, or this code blocks it.
    fn callers_executor(&self) -> Option<Executor>;

    /// Starts a task on the library's executor, the one for user code, or the caller's.
    fn spawn(&self, executor: Executor, task: Task);

    /// Who this locker is.
    fn identity(&self) -> Identity;
}
