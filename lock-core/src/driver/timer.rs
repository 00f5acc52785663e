//! The timers that calls keep.

use std::task::{Context, Poll, ready};

use crate::store::{Moment, Platform, Sleep};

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
