//! The timers that calls keep.

use std::task::{Context, Poll, ready};

use super::{Driver, Timekeeper};
use crate::machine::take_up_time;
use crate::store::{HashedKey, Moment, Platform, Sleep};

/// A timer that costs nothing until it is first polled.
#[derive(Default)]
pub(crate) struct Timer(Option<Box<(Moment, Sleep)>>);

impl Timer {
    pub fn poll(&mut self, platform: &dyn Platform, until: Moment, cx: &mut Context<'_>) -> Poll<()> {
        if until == Moment::NEVER {
            self.0 = None;
            return Poll::Pending;
        }
        self.0.take_if(|armed| armed.0 != until);
        let (_, sleep) = &mut **self.0.get_or_insert_with(|| Box::new((until, platform.sleep_until(until))));
        ready!(sleep.as_mut().poll(cx));
        self.0 = None;
        Poll::Ready(())
    }
}

/// A waiter's timer: for the end of its wait and, where waiters keep the time, for its key.
#[derive(Default)]
pub(crate) struct WaiterTimer {
    timer: Timer,
    /// The first waiter keeps the key's timer, but it may be frozen. So all look at the key, ever less often.
    next_look: Option<Moment>,
    looks: u32,
}

impl WaiterTimer {
    /// Resolves to the time that it was set for. The waiter then applies an event to the key.
    pub fn poll(
        &mut self,
        driver: &Driver,
        key: &HashedKey,
        now: Moment,
        give_up_at: Moment,
        cx: &mut Context<'_>,
    ) -> Poll<Moment> {
        let mut due = give_up_at;
        if driver.table.timekeeper == Timekeeper::Waiters {
            let next_look = *self.next_look.get_or_insert_with(|| now + take_up_time(self.looks));
            due = due.min(next_look).min(driver.table.timer(key));
        }
        ready!(self.timer.poll(&*driver.platform, due, cx));
        if self.next_look == Some(due) {
            self.next_look = None;
            self.looks += 1;
        }
        Poll::Ready(due)
    }
}
