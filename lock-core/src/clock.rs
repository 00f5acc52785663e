//! A locker's clock, and timers on it.

use std::panic::catch_unwind;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use tokio::time::Sleep;

use crate::home;
use crate::timing::Moment;

/// tokio cannot represent every duration; a timer this long stands for any longer one.
const LONGEST_SLEEP: Duration = Duration::from_hours(24 * 365 * 20);

#[derive(Clone, Copy, Debug)]
pub(crate) enum Clock {
    /// Real time, with timers on the library's thread: Redis does not pause with a test.
    Real(Instant),
    /// The caller's tokio time, which a test may pause.
    Tokio(Instant),
}

impl Clock {
    pub fn now(self) -> Moment {
        let (origin, now) = match self {
            Self::Real(origin) => (origin, Instant::now()),
            Self::Tokio(origin) => (origin, tokio::time::Instant::now().into_std()),
        };
        match now.checked_duration_since(origin) {
            Some(elapsed) => Moment(0) + elapsed,
            None => Moment(0) - (origin - now),
        }
    }

    fn sleep(self, until: Moment) -> Option<Sleep> {
        let _home;
        let deadline = match self {
            Self::Real(origin) => {
                _home = home::runtime().ok()?.enter();
                origin + (until - Moment(0)).min(LONGEST_SLEEP)
            }
            Self::Tokio(_) => {
                let left = (until - self.now()).min(LONGEST_SLEEP);
                // tokio tells that a runtime has no timers only by panicking.
                if home::callers_runtime().is_some()
                    && let Ok(sleep) = catch_unwind(|| tokio::time::sleep(left))
                {
                    return Some(sleep);
                }
                _home = home::runtime().ok()?.enter();
                Instant::now() + left
            }
        };
        Some(tokio::time::sleep_until(deadline.into()))
    }

    pub async fn sleep_until(self, until: Moment) {
        let mut timer = Timer::default();
        std::future::poll_fn(|cx| timer.poll(self, until, cx)).await;
    }
}

/// A timer that costs nothing until it is first polled.
#[derive(Debug, Default)]
pub(crate) struct Timer(Option<(Moment, Pin<Box<Sleep>>)>);

impl Timer {
    pub fn poll(&mut self, clock: Clock, until: Moment, cx: &mut Context<'_>) -> Poll<()> {
        if until == Moment::NEVER {
            self.0 = None;
        } else if self.0.as_ref().is_none_or(|(armed, _)| *armed != until) {
            self.0 = clock.sleep(until).map(|sleep| (until, Box::pin(sleep)));
        }
        let Some((_, sleep)) = &mut self.0 else { return Poll::Pending };
        std::task::ready!(sleep.as_mut().poll(cx));
        self.0 = None;
        Poll::Ready(())
    }
}
