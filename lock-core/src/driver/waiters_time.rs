//! Keeping a key's timer without a watchdog, on a clock that only callers can see.
//!
//! The first waiter keeps it. But that one may be frozen, so a timer that nobody has acted on wakes them all.

use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::{Either, select};
use tokio::sync::watch;

use super::{Driver, Timekeeper, report};
use crate::store::{Executor, HashedKey, Moment, Platform};

/// The first waiter has this long to act on the timer alone.
const HEAD_START: Duration = Duration::from_millis(50);

/// A key's timer that several waiters depend on.
pub(super) struct SharedTimer {
    pub due: Moment,
    /// Its sender is dropped when the timer is moved, or nobody waits any more.
    pub cancelled: watch::Receiver<()>,
}

impl Driver {
    /// When a waiter for this key has to apply an event to it.
    pub fn waiters_timer(&self, key: &HashedKey) -> Moment {
        match self.table.timekeeper {
            Timekeeper::Watchdog => Moment::NEVER,
            Timekeeper::Waiters => self.table.timer(key),
        }
    }

    /// On the caller's executor, whose clock may be paused, and on the library's, since the caller's may block.
    pub(super) fn back_up_first_waiter(&self, key: &HashedKey, timer: &SharedTimer, now: Moment) {
        let delay = (timer.due - now) + HEAD_START;
        for executor in self.platform.callers_executor().into_iter().chain([Executor::Library]) {
            let cancelled = timer.cancelled.clone();
            let task = wake_all_after(delay, cancelled, self.platform.clone(), self.this.clone(), key.clone());
            self.platform.spawn(executor, Box::pin(task));
        }
    }
}

async fn wake_all_after(
    delay: Duration,
    mut cancelled: watch::Receiver<()>,
    platform: Arc<dyn Platform>,
    driver: Weak<Driver>,
    key: HashedKey,
) {
    let sleep = platform.sleep_until(platform.now() + delay);
    if let Either::Right(_) = select(pin!(cancelled.changed()), sleep).await
        && let Some(driver) = driver.upgrade()
    {
        for seat in driver.table.waiters(&key) {
            report::shielded(|| seat.wake_watchers());
        }
    }
}
