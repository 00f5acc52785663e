//! The calls that the fault test and the simulation make, each recorded for the checker.

mod body;
mod call;
mod plan;

use std::time::Duration;

use lock_checker::event::{CallId, Event, Time, Worker};
use lock_core::LockError;

pub use crate::call::{Call, Stop};
pub use crate::plan::{Pace, Plan};

/// What calls need from the process that makes them.
pub trait Host: Send + Sync + 'static {
    /// Its place in the history.
    fn worker(&self) -> Worker;
    /// A name that no other call has.
    fn next_call(&self) -> CallId;
    /// Reads the clock that all processes share.
    fn now(&self) -> Time;
    /// Adds to the history.
    fn record(&self, event: Event);
    /// Hears of what only a host with exact time can judge.
    fn note(&self, _call: CallId, _step: Step<'_>) {}
    /// Waits on its own clock.
    fn sleep(&self, time: Duration) -> impl Future<Output = ()> + Send;
    /// Runs a task in the background.
    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static);
}

/// A point in a call's life that the history does not show.
#[derive(Clone, Copy, Debug)]
pub enum Step<'a> {
    /// It is about to be polled for the first time.
    Planned(&'a Plan),
    /// Its body has started, or its guard has been handed over.
    Entered,
    /// Its body asked the lease, and was told that it is not held.
    FoundUnheld,
    /// Its body has ended or been dropped, or its guard is about to go.
    Left,
    /// It is about to return this error.
    Failed(&'a LockError),
}
