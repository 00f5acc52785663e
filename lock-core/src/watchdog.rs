//! The task, on the library's thread, that keeps a Redis locker's timers: renewals,
//! deadlines, retries and the health of its links.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use futures_util::future::select;
use tokio::sync::Notify;

use crate::engine::Engine;
use crate::net::RedisStore;
use crate::store::Lane;
use crate::timing::Moment;

/// How often links are looked at. Timers further off than this never wake the watchdog early.
pub(crate) const BEAT: Duration = Duration::from_millis(100);
/// After this many keys it lets the links send what has gathered.
const KEYS_BETWEEN_YIELDS: usize = 512;

/// When the watchdog next wakes.
#[derive(Debug, Default)]
pub(crate) struct Alarm {
    at: AtomicI64,
    moved: Notify,
}

impl Alarm {
    fn at(&self) -> Moment {
        Moment(self.at.load(Ordering::SeqCst))
    }

    pub fn ring_by(&self, time: Moment) {
        if time < self.at() {
            self.at.fetch_min(time.0, Ordering::SeqCst);
            self.moved.notify_one();
        }
    }

    async fn ringing(&self, engine: &Engine) {
        while engine.clock.now() < self.at() {
            select(pin!(self.moved.notified()), pin!(engine.clock.sleep_until(self.at()))).await;
        }
    }
}

/// Runs until the locker has been dropped and its last release is done.
pub(crate) async fn run(engine: Arc<Engine>, store: Arc<RedisStore>) {
    let (mut epoch, mut next_beat) = (engine.table.epoch(), engine.clock.now());
    loop {
        let now = engine.clock.now();
        if next_beat <= now {
            if Arc::strong_count(&engine) == 1 && engine.table.all(|_| false) {
                return;
            }
            store.beat();
            next_beat = now + BEAT;
        }
        engine.alarm.at.store(next_beat.0, Ordering::SeqCst);

        let broken = std::mem::replace(&mut epoch, engine.table.epoch()) != epoch;
        let (due, next) = engine.table.due(now);
        engine.alarm.ring_by(next);
        let keys = if broken { engine.table.keys() } else { due };
        for keys in keys.chunks(KEYS_BETWEEN_YIELDS) {
            let time = engine.stamp();
            for key in keys {
                engine.apply(key, Lane::Home, time, |entry, _| {
                    if broken {
                        entry.ask_again();
                    }
                });
            }
            tokio::task::yield_now().await;
        }
        engine.alarm.ringing(&engine).await;
    }
}
