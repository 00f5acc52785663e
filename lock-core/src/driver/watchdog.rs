//! The task, on the library's thread, that keeps a locker's timers: renewals, deadlines, retries
//! and the store's beat.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use futures_util::future::select;
use tokio::sync::Notify;

use super::Driver;
use crate::machine::KeyState;
use crate::store::{BEAT, Events, HashedKey, Lane, Moment, Platform};

/// After this many keys it lets the store send what has gathered.
const KEYS_BETWEEN_YIELDS: usize = 512;

/// When the watchdog next wakes. That is at most a beat away, so most timers need not move it.
#[derive(Debug, Default)]
pub(super) struct Alarm {
    at: AtomicI64,
    moved: Notify,
}

impl Alarm {
    fn at(&self) -> Moment {
        Moment(self.at.load(Ordering::SeqCst))
    }

    fn reset(&self, time: Moment) {
        self.at.store(time.0, Ordering::SeqCst);
    }

    pub fn ring_by(&self, time: Moment) {
        if time != Moment::NEVER && time < self.at() {
            self.at.fetch_min(time.0, Ordering::SeqCst);
            self.moved.notify_one();
        }
    }

    async fn ringing(&self, platform: &dyn Platform) {
        while platform.now() < self.at() {
            select(pin!(self.moved.notified()), platform.sleep_until(self.at())).await;
        }
    }
}

/// Runs until the locker has been dropped and its last release is done.
pub(super) async fn run(driver: Arc<Driver>) {
    let mut generation = driver.doubts.generation();
    let mut next_beat = driver.platform.now();
    loop {
        let now = driver.platform.now();
        if next_beat <= now {
            if Arc::strong_count(&driver) == 1 && driver.table.is_empty() {
                return;
            }
            driver.store.beat();
            next_beat = now + BEAT;
        }
        // Before looking, so that a timer or a doubt that comes meanwhile moves the alarm again.
        driver.alarm.reset(next_beat);
        let (due, next) = driver.table.due(now);
        driver.alarm.ring_by(next);

        let current = driver.stamp().generation;
        if generation == current {
            visit(&driver, &due, |_| {}).await;
        } else {
            generation = current;
            visit(&driver, &driver.table.keys(), KeyState::ask_again).await;
        }
        driver.alarm.ringing(&*driver.platform).await;
    }
}

/// Any event makes a key do what is due.
async fn visit(driver: &Driver, keys: &[HashedKey], event: fn(&mut KeyState)) {
    for keys in keys.chunks(KEYS_BETWEEN_YIELDS) {
        let now = driver.stamp();
        for key in keys {
            driver.apply(key, Lane::Library, now, |state, _| event(state));
        }
        tokio::task::yield_now().await;
    }
}
