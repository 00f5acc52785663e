//! The local table: for each key in use, this process's waiters, holds and releases.
//!
//! It is a state machine. An event comes in with the time, and requests and wake-ups come
//! out, to be acted on once the table is unlocked.

mod bid;
mod entry;
mod grant;
mod queue;
mod release;
mod seat;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::task::Waker;

use hashbrown::HashTable;
use parking_lot::Mutex;
use smallvec::SmallVec;

pub(crate) use self::entry::Entry;
pub(crate) use self::release::Ending;
pub(crate) use self::seat::{Loss, Refusal, Seat, Standing, Turn, WatcherId};
use crate::observe::Notice;
use crate::store::{Action, Epoch, Owner, Request};
use crate::timing::Moment;

const SHARDS: u64 = 64;

/// A key without the prefix, hashed once.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct TableKey {
    pub hash: u64,
    pub text: Arc<str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Leases {
    /// Holds expire unless renewed, and the watchdog keeps the table's timers.
    Expiring,
    /// Holds last until released, and each key's first waiter keeps its timer, on a clock
    /// that a test may pause.
    Endless,
}

/// What is to be done once the table is unlocked.
#[derive(Debug, Default)]
pub(crate) struct Effects {
    pub requests: SmallVec<[Request; 2]>,
    pub wakers: SmallVec<[Waker; 2]>,
    pub notices: Vec<(Arc<Seat>, Notice)>,
    /// The earliest timer that was set for the watchdog.
    pub timer: Option<Moment>,
}

/// Numbers that no other shard gives out.
#[derive(Debug)]
struct Ids(u64);

impl Ids {
    fn next(&mut self) -> u64 {
        self.0 += SHARDS;
        self.0
    }
}

/// The circumstances of one event.
pub(crate) struct Step<'a> {
    now: Moment,
    epoch: Epoch,
    leases: Leases,
    max_waiters: usize,
    stopping: bool,
    ids: &'a mut Ids,
    effects: &'a mut Effects,
}

impl Step<'_> {
    fn send(&mut self, key: &TableKey, owner: Owner, action: Action) {
        self.effects.requests.push(Request { key: key.clone(), owner, action });
    }

    fn notice(&mut self, seat: &Arc<Seat>, notice: Notice) {
        self.effects.notices.push((seat.clone(), notice));
    }
}

/// From an entry's `timer` to the hash of its key.
type Timers = BTreeMap<(Moment, u64), u64>;

#[derive(Debug)]
struct Shard {
    entries: HashTable<Box<Entry>>,
    timers: Timers,
    ids: Ids,
}

#[derive(Debug)]
pub(crate) struct Table {
    shards: Box<[Mutex<Shard>]>,
    hasher: RandomState,
    pub leases: Leases,
    max_waiters: usize,
    stopping: AtomicBool,
    epoch: AtomicU64,
}

impl Table {
    pub fn new(leases: Leases, max_waiters: usize) -> Self {
        let shard = |index| Mutex::new(Shard { entries: HashTable::new(), timers: BTreeMap::new(), ids: Ids(index) });
        Self {
            shards: (0..SHARDS).map(shard).collect(),
            hasher: RandomState::new(),
            leases,
            max_waiters,
            stopping: AtomicBool::new(false),
            epoch: AtomicU64::new(0),
        }
    }

    pub fn key(&self, text: Arc<str>) -> TableKey {
        TableKey { hash: self.hasher.hash_one(text.as_bytes()), text }
    }

    fn shard(&self, key: &TableKey) -> &Mutex<Shard> {
        // The map inside uses the lowest and the highest bits.
        &self.shards[((key.hash >> 32) % SHARDS) as usize]
    }

    pub fn epoch(&self) -> Epoch {
        Epoch(self.epoch.load(Ordering::SeqCst))
    }

    /// Puts every lease in doubt. Each entry acts on it at its next event.
    pub fn start_epoch(&self) {
        self.epoch.fetch_add(1, Ordering::SeqCst);
    }

    /// Refuses every call that joins from now on.
    pub fn stop(&self) {
        self.stopping.store(true, Ordering::SeqCst);
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::SeqCst)
    }

    /// Applies an event to a key's entry, which exists only for as long as it is in use.
    pub fn apply<R>(
        &self,
        key: &TableKey,
        now: Moment,
        effects: &mut Effects,
        event: impl FnOnce(&mut Entry, &mut Step<'_>) -> R,
    ) -> R {
        let mut shard = self.shard(key).lock();
        let Shard { entries, timers, ids } = &mut *shard;
        let mut slot = entries
            .entry(key.hash, |entry| entry.key == *key, |entry| entry.key.hash)
            .or_insert_with(|| Box::new(Entry::new(key.clone())));
        let entry = slot.get_mut();
        let (leases, max_waiters, stopping) = (self.leases, self.max_waiters, self.is_stopping());
        let mut step = Step { now, epoch: self.epoch(), leases, max_waiters, stopping, ids, effects };
        let result = event(entry, &mut step);
        let due = entry.advance(&mut step);
        if entry.is_unused() {
            timers.remove(&entry.timer);
            slot.remove();
            if entries.capacity() > 64 + entries.len() * 8 {
                entries.shrink_to(entries.len() * 2, |entry| entry.key.hash);
            }
        } else {
            set_timer(entry, due, timers, &mut step);
        }
        result
    }

    /// When a key's first waiter should look again, if it keeps the timer.
    pub fn timer(&self, key: &TableKey) -> Moment {
        let shard = self.shard(key).lock();
        shard.entries.find(key.hash, |entry| entry.key == *key).map_or(Moment::NEVER, |entry| entry.timer.0)
    }

    /// The keys whose timers have fired, and when the next one will.
    pub fn due(&self, now: Moment) -> (Vec<TableKey>, Moment) {
        let (mut keys, mut next) = (Vec::new(), Moment::NEVER);
        for shard in &self.shards {
            let shard = shard.lock();
            for (&timer @ (at, _), &hash) in &shard.timers {
                if now < at {
                    next = next.min(at);
                    break;
                }
                keys.extend(shard.entries.find(hash, |entry| entry.timer == timer).map(|entry| entry.key.clone()));
            }
        }
        (keys, next)
    }

    pub fn keys(&self) -> Vec<TableKey> {
        let mut keys = Vec::new();
        for shard in &self.shards {
            keys.extend(shard.lock().entries.iter().map(|entry| entry.key.clone()));
        }
        keys
    }

    pub fn all(&self, test: impl Fn(&Entry) -> bool) -> bool {
        self.shards.iter().all(|shard| shard.lock().entries.iter().all(|entry| test(entry)))
    }
}

fn set_timer(entry: &mut Entry, due: Moment, timers: &mut Timers, step: &mut Step<'_>) {
    let (set_for, keeper) = entry.timer;
    // A timer that fires early does no harm, so it is never moved later.
    let moves = due < set_for || set_for <= step.now;
    let due = if moves { due } else { set_for };
    match step.leases {
        Leases::Expiring if moves => {
            timers.remove(&entry.timer);
            entry.timer = (due, step.ids.next());
            if due != Moment::NEVER {
                timers.insert(entry.timer, entry.key.hash);
                step.effects.timer = Some(step.effects.timer.map_or(due, |other| other.min(due)));
            }
        }
        Leases::Expiring => {}
        Leases::Endless => {
            let front = entry.queue.front(step);
            if let Some(front) = front.filter(|front| due != Moment::NEVER && (moves || front.ticket != keeper)) {
                front.state().wake(step.effects);
            }
            entry.timer = (due, front.map_or(0, |front| front.ticket));
        }
    }
}
