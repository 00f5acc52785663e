//! The store behind `Locker::in_memory`.
//!
//! Its holders cannot die without it, so it keeps a hold for as long as it is wanted and asks for
//! no renewals. A test can then move its clock by a day at once. A hold expires after its
//! `max_hold`, its `min_hold`, or one lease after it was revoked.

mod record;

use std::fmt;
use std::future::ready;
use std::sync::{Arc, Weak};

use hashbrown::HashTable;
use parking_lot::Mutex;
use wildmatch::WildMatch;

use self::record::Record;
use crate::store::{
    Action, Answer, Events, Fault, HashedKey, Lane, Later, LockInfo, Moment, Owner, Platform, Reach, Request, Stamp,
    Store, WakeUp,
};

pub(crate) struct MemoryStore {
    data: Mutex<Data>,
    platform: Arc<dyn Platform>,
    events: Weak<dyn Events>,
}

struct Data {
    records: HashTable<Record>,
    next_token: i64,
    /// Expired records of keys that nobody asks for again are swept at this size.
    sweep_at: usize,
    /// How many test guards make the store unavailable.
    outages: usize,
}

impl Data {
    /// Runs `change` on the key's record, which exists only while it has something in it.
    fn edit<R>(&mut self, key: &HashedKey, now: Moment, change: impl FnOnce(&mut Record, &mut i64) -> R) -> R {
        if self.records.len() > self.sweep_at {
            self.sweep(now);
        }
        let entry = self.records.entry(key.hash, |record| record.key == *key, |record| record.key.hash);
        let mut entry = entry.or_insert_with(|| Record::new(key.clone()));
        let record = entry.get_mut();
        record.drop_expired(now);
        let result = change(record, &mut self.next_token);
        record.drop_expired(now);
        if record.is_empty() {
            entry.remove();
        }
        result
    }

    fn sweep(&mut self, now: Moment) {
        self.records.retain(|record| {
            record.drop_expired(now);
            !record.is_empty()
        });
        self.sweep_at = self.records.len() * 2 + 1024;
    }
}

impl MemoryStore {
    pub fn new(platform: Arc<dyn Platform>, events: Weak<dyn Events>) -> Self {
        let data = Data { records: HashTable::new(), next_token: 1, sweep_at: 0, outages: 0 };
        Self { data: Mutex::new(data), platform, events }
    }

    /// Changes a record, then has its first waiter look at it again.
    fn change<R>(&self, key: &HashedKey, now: Moment, change: impl FnOnce(&mut Record) -> R) -> R {
        let (result, waiter) = self.data.lock().edit(key, now, |record, _| (change(record), record.first_waiter()));
        self.wake(key, waiter);
        result
    }

    fn wake(&self, key: &HashedKey, owners: impl IntoIterator<Item = Owner>) {
        for owner in owners {
            let Some(events) = self.events.upgrade() else { return };
            events.wake_up(key.text.clone(), WakeUp { owner, wanted_token: 0 }, Lane::Caller);
        }
    }

    fn execute(&self, Request { key, owner, action }: &Request, now: Stamp) -> Answer {
        match action {
            Action::Acquire(acquire) => {
                let mut data = self.data.lock();
                if data.outages > 0 {
                    let fault = Fault::passing("the in-memory store is in a simulated outage");
                    return Answer::Failed(fault, Reach::Unsent);
                }
                let (answer, next_waiter) = data.edit(key, now.at, |record, next_token| {
                    let was_first = record.first_waiter() == Some(*owner);
                    let answer = record.acquire(*owner, acquire, next_token, now);
                    (answer, record.first_waiter().filter(|first| was_first && first != owner))
                });
                drop(data);
                self.wake(key, next_waiter);
                answer
            }
            Action::Renew(renew) => self.change(key, now.at, |record| record.renew(*owner, renew, now)),
            Action::Release { .. } => self.change(key, now.at, |record| record.release(*owner)),
            Action::Finish { marker } => {
                self.change(key, now.at, |record| record.finish(*owner, marker.as_ref(), now.at))
            }
        }
    }
}

/// For the test controls.
impl MemoryStore {
    pub fn hold_elsewhere(&self, key: &HashedKey) {
        self.change(key, self.platform.now(), |record| record.held_elsewhere += 1);
    }

    pub fn release_elsewhere(&self, key: &HashedKey) {
        self.change(key, self.platform.now(), |record| record.held_elsewhere -= 1);
    }

    pub fn begin_outage(&self) {
        self.data.lock().outages += 1;
    }

    pub fn end_outage(&self) {
        self.data.lock().outages -= 1;
        if let Some(events) = self.events.upgrade() {
            events.wake_all();
        }
    }

    pub fn delete_holds(&self, key: &HashedKey) {
        let now = self.platform.now();
        let (holders, waiter) =
            self.data.lock().edit(key, now, |record, _| (record.delete_holds(), record.first_waiter()));
        self.wake(key, holders.into_iter().chain(waiter));
    }
}

impl Store for MemoryStore {
    fn send(&self, request: Request, _lane: Lane, now: Stamp) -> Option<(Request, Answer)> {
        let answer = self.execute(&request, now);
        Some((request, answer))
    }

    fn check(&self) -> Later<'_, Result<(), Fault>> {
        Box::pin(ready(Ok(())))
    }

    fn inspect<'a>(&'a self, key: &'a HashedKey) -> Later<'a, Result<LockInfo, Fault>> {
        let now = self.platform.now();
        let process = self.platform.identity();
        let info = self.data.lock().edit(key, now, |record, _| record.describe(&process, now));
        Box::pin(ready(Ok(info)))
    }

    fn list<'a>(&'a self, pattern: &'a str) -> Later<'a, Result<Vec<LockInfo>, Fault>> {
        let now = self.platform.now();
        let process = self.platform.identity();
        let pattern = WildMatch::new(pattern);
        let mut data = self.data.lock();
        data.sweep(now);
        let matching = data.records.iter().filter(|record| pattern.matches(&record.key.text));
        let mut infos: Vec<_> = matching.map(|record| record.describe(&process, now)).collect();
        infos.retain(|info| !info.is_blank());
        infos.sort_unstable_by(|one, other| one.key.cmp(&other.key));
        Box::pin(ready(Ok(infos)))
    }

    fn revoke<'a>(&'a self, key: &'a HashedKey, token: i64) -> Later<'a, Result<bool, Fault>> {
        let now = self.platform.now();
        let holder = self.change(key, now, |record| record.revoke(token, now));
        self.wake(key, holder);
        Box::pin(ready(Ok(holder.is_some())))
    }

    fn forget<'a>(&'a self, key: &'a HashedKey) -> Later<'a, Result<bool, Fault>> {
        Box::pin(ready(Ok(self.change(key, self.platform.now(), Record::forget))))
    }
}

impl fmt::Debug for MemoryStore {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("in memory")
    }
}
