//! Joins the local table to a store: events go into the table, and the requests that come
//! out go to the store.

use std::sync::Arc;

use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::clock::Clock;
use crate::net::RedisStore;
use crate::store::memory::MemoryStore;
use crate::store::{Answer, Lane, Request, Stamp};
use crate::table::{Effects, Entry, Leases, Step, Table, TableKey};
use crate::watchdog::Alarm;

pub(crate) enum Store {
    Memory(Mutex<MemoryStore>),
    Redis(Arc<RedisStore>),
}

pub(crate) struct Engine {
    pub table: Table,
    pub store: Store,
    pub clock: Clock,
    pub alarm: Alarm,
    /// Notified when a shutdown begins.
    pub stopping: Notify,
}

impl Engine {
    pub fn new(store: Store, max_waiters: usize, origin: Instant) -> Self {
        let (leases, clock) = match store {
            Store::Memory(_) => (Leases::Endless, Clock::Tokio(origin)),
            Store::Redis(_) => (Leases::Expiring, Clock::Real(origin)),
        };
        Self { table: Table::new(leases, max_waiters), store, clock, alarm: Alarm::default(), stopping: Notify::new() }
    }

    pub fn stamp(&self) -> Stamp {
        Stamp { epoch: self.table.epoch(), at: self.clock.now() }
    }

    /// A connection broke or a primary changed: no body is polled until its lease is confirmed.
    pub fn doubt_all_leases(&self) {
        self.table.start_epoch();
        self.alarm.ring_by(self.clock.now());
    }

    /// Applies one event and acts on what follows from it.
    pub fn apply<R>(
        &self,
        key: &TableKey,
        lane: Lane,
        time: Stamp,
        event: impl FnOnce(&mut Entry, &mut Step<'_>) -> R,
    ) -> R {
        let mut effects = Effects::default();
        let result = self.table.apply(key, time.at, &mut effects, event);
        self.act(&mut effects, lane, time);
        result
    }

    pub fn apply_to_all(&self, event: impl Fn(&mut Entry, &mut Step<'_>)) {
        for key in self.table.keys() {
            self.apply(&key, Lane::Home, self.stamp(), &event);
        }
    }

    pub fn answer(&self, request: &Request, answer: Answer, lane: Lane, time: Stamp) {
        self.apply(&request.key, lane, time, |entry, step| entry.on_answer(request, answer, step));
    }

    fn act(&self, effects: &mut Effects, lane: Lane, time: Stamp) {
        // A loop, since answers given on the spot lead to further requests.
        while !effects.requests.is_empty() {
            let request = effects.requests.remove(0);
            let (request, answer) = match &self.store {
                Store::Memory(store) => {
                    let answer = store.lock().execute(&request, time);
                    (request, answer)
                }
                Store::Redis(store) => match store.send(request, lane) {
                    Some(unroutable) => unroutable,
                    None => continue,
                },
            };
            self.table.apply(&request.key, time.at, effects, |entry, step| entry.on_answer(&request, answer, step));
        }
        if let Some(timer) = effects.timer {
            self.alarm.ring_by(timer);
        }
        for waker in effects.wakers.drain(..) {
            waker.wake();
        }
        for (seat, notice) in effects.notices.drain(..) {
            notice.report(&seat);
        }
    }

    /// Resolves once a shutdown has begun.
    pub async fn stopped(&self) {
        let notified = self.stopping.notified();
        if !self.table.is_stopping() {
            notified.await;
        }
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        if let Store::Redis(store) = &self.store {
            store.close();
        }
    }
}
