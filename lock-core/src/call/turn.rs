//! Waiting in one key's queue.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, ready};

use crate::clock::Timer;
use crate::engine::Engine;
use crate::store::{Lane, Stamp};
use crate::table::{Leases, Refusal, Seat, Turn};
use crate::timing::{self, Moment};

/// Resolves to the call's token, and brings `time` up to date if it had to wait.
pub(super) fn turn<'a>(
    engine: &'a Engine,
    seat: &'a Arc<Seat>,
    mut give_up_at: Moment,
    time: &'a mut Stamp,
) -> impl Future<Output = Result<i64, Refusal>> {
    let (mut timer, mut looks, mut look_at) = (Timer::default(), 0, None);
    let mut is_first_poll = true;
    poll_fn(move |cx| {
        if !std::mem::take(&mut is_first_poll) {
            *time = engine.stamp();
        }
        loop {
            match seat.poll_turn(cx.waker()) {
                Turn::Granted(token) => return Poll::Ready(Ok(token)),
                Turn::Refused(refusal) => return Poll::Ready(Err(refusal)),
                Turn::Lapsed => {
                    engine.apply(&seat.key, Lane::Caller, *time, |entry, step| entry.join(seat, step));
                    continue;
                }
                Turn::Bidding => return Poll::Pending,
                Turn::Waiting => {}
            }
            let mut alarm = give_up_at;
            if engine.table.leases == Leases::Endless {
                // The first waiter keeps the key's timer, but it may be frozen: all look now and then.
                let look_at = *look_at.get_or_insert_with(|| time.at + timing::take_up_time(looks));
                alarm = alarm.min(look_at).min(engine.table.timer(&seat.key));
            }
            ready!(timer.poll(engine.clock, alarm, cx));
            looks += u32::from(look_at.take_if(|at| *at == alarm).is_some());
            let timed_out = alarm == give_up_at;
            if timed_out {
                give_up_at = Moment::NEVER;
            }
            // A blocked thread sleeps in real time, while a paused clock stands still.
            let rung = Stamp { at: alarm.max(time.at), ..*time };
            engine.apply(&seat.key, Lane::Caller, rung, |entry, _| {
                if timed_out {
                    entry.stop_waiting(seat);
                }
            });
        }
    })
}
