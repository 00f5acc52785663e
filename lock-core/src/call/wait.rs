//! Waiting in one key's queue.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, ready};

use crate::driver::{Driver, Timer};
use crate::machine::{Refusal, Seat, WaitState};
use crate::store::{Events, Lane, Moment, Stamp};

/// Resolves to the call's token, and brings `now` up to date if it had to wait.
pub(super) fn wait<'a>(
    driver: &'a Driver,
    seat: &'a Arc<Seat>,
    mut give_up_at: Moment,
    now: &'a mut Stamp,
) -> impl Future<Output = Result<i64, Refusal>> {
    let mut timer = Timer::default();
    let mut has_waited = false;
    poll_fn(move |cx| {
        if has_waited {
            *now = driver.stamp();
        }
        has_waited = true;
        loop {
            match seat.poll_wait(cx.waker()) {
                WaitState::Granted(token) => return Poll::Ready(Ok(token)),
                WaitState::Refused(refusal) => return Poll::Ready(Err(refusal)),
                WaitState::AwaitingFirstAnswer => return Poll::Pending,
                WaitState::PassedOver => {
                    driver.apply(&seat.key, Lane::Caller, *now, |state, step| state.join(seat, step));
                }
                WaitState::Queued => {
                    let due = give_up_at.min(driver.waiters_timer(&seat.key));
                    ready!(timer.poll(&*driver.platform, due, cx));
                    // A blocked thread sleeps in real time, while a paused clock stands still.
                    let rung = Stamp { at: due.max(now.at), ..*now };
                    if due == give_up_at {
                        give_up_at = Moment::NEVER;
                        driver.apply(&seat.key, Lane::Caller, rung, |state, _| state.stop_waiting(seat));
                    } else {
                        driver.apply(&seat.key, Lane::Caller, rung, |_, _| {});
                    }
                }
            }
        }
    })
}
