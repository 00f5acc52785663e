//! Waiting for a lease to change.

use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Context;

use super::frame::Frame;
use crate::driver::Timer;
use crate::machine::{LeaseState, Loss, WatcherId};
use crate::store::Events;

/// Has a task woken when a lease is lost, or confirmed after a doubt.
pub(crate) struct Watcher {
    pub(super) frame: Arc<Frame>,
    /// `None` until it is first polled.
    id: Option<WatcherId>,
    max_hold: Timer,
}

fn new_id() -> WatcherId {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    WatcherId(NonZeroU64::MIN.saturating_add(NEXT.fetch_add(1, Ordering::Relaxed)))
}

impl Watcher {
    pub fn new(frame: Arc<Frame>) -> Self {
        Self { frame, id: None, max_hold: Timer::default() }
    }

    pub fn poll(&mut self, cx: &mut Context<'_>) -> LeaseState {
        let frame = &self.frame;
        let id = *self.id.get_or_insert_with(|| {
            frame.add_watcher();
            new_id()
        });
        if self.max_hold.poll(&*frame.driver.platform, frame.max_hold_ends(), cx).is_ready() {
            return LeaseState::Lost(Loss::MaxHold);
        }
        frame.worst_state(frame.driver.stamp(), Some((id, cx.waker()))).0
    }

    pub(super) fn stop(&mut self) {
        if let Some(id) = self.id.take()
            && !self.frame.driver.is_forked()
        {
            self.frame.remove_watcher(id);
        }
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.stop();
    }
}
