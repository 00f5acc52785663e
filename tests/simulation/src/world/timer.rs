//! Simulated time, which passes only when it is told to.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use lock_checker::event::Time;

use super::world;

/// Nanoseconds, and a number that tells apart the timers of one moment.
type TimerKey = (u64, u64);

#[derive(Default)]
pub struct Timers {
    now: Cell<u64>,
    set: RefCell<BTreeMap<TimerKey, Waker>>,
    count: Cell<u64>,
}

fn nanos(time: Time) -> u64 {
    time.as_nanos().try_into().unwrap_or(u64::MAX)
}

impl Timers {
    pub fn now(&self) -> Time {
        Time::from_nanos(self.now.get())
    }

    /// The time of an event. No two have the same, so that their order shows.
    pub fn stamp(&self) -> Time {
        self.now.set(self.now.get() + 1);
        self.now()
    }

    pub fn next(&self) -> Option<Time> {
        self.set.borrow().first_key_value().map(|(&(at, _), _)| Time::from_nanos(at))
    }

    pub fn advance_to(&self, time: Time) {
        let now = self.now.get().max(nanos(time));
        self.now.set(now);
        let mut set = self.set.borrow_mut();
        while let Some(timer) = set.first_entry().filter(|timer| timer.key().0 <= now) {
            timer.remove().wake();
        }
    }
}

pub struct Sleep(TimerKey);

pub fn sleep_until(time: Time) -> Sleep {
    let count = &world().timers.count;
    Sleep((nanos(time), count.replace(count.get() + 1)))
}

pub fn sleep(time: Duration) -> Sleep {
    sleep_until(world().timers.now() + time)
}

impl Future for Sleep {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let timers = &world().timers;
        if self.0.0 <= timers.now.get() {
            return Poll::Ready(());
        }
        if self.0.0 != u64::MAX {
            timers.set.borrow_mut().insert(self.0, cx.waker().clone());
        }
        Poll::Pending
    }
}

impl Drop for Sleep {
    /// A timer that outlived its owner could hide a lost wake-up.
    fn drop(&mut self) {
        world().timers.set.borrow_mut().remove(&self.0);
    }
}
