//! The state of every key in use, and when each next needs attention.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hasher};
use std::sync::Arc;

use hashbrown::HashTable;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::waiters_time::SharedTimer;
use crate::machine::{Admission, Effects, Ids, KeyState, Seat, Step};
use crate::store::{Generation, HashedKey, Moment};

const SHARDS: u64 = 64;

/// Who applies an event when a key's timer is due.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Timekeeper {
    /// The watchdog, on the library's thread.
    Watchdog,
    /// The key's first waiter. This is for a clock that only callers can see, such as a paused one,
    /// and needs a store that asks for no renewals: a key without waiters then needs no timer.
    Waiters,
}

/// What a step needs to know of its locker.
pub(super) struct Circumstances {
    pub now: Moment,
    pub generation: Generation,
    pub admission: Admission,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct KeyTimer {
    due: Moment,
    /// For the watchdog, a number that makes the timer unique. Otherwise the first waiter's ticket.
    id: u64,
}

impl KeyTimer {
    const NONE: Self = Self { due: Moment::NEVER, id: 0 };
}

#[derive(Debug)]
struct Row {
    state: KeyState,
    timer: KeyTimer,
    /// Dropping it cancels the [`SharedTimer`].
    shared_timer: Option<watch::Sender<()>>,
}

/// A timer that an event has set, and that the driver has to see to.
pub(super) enum NewTimer {
    Watchdogs(Moment),
    Waiters(SharedTimer),
}

/// The watchdog's timers, each with the hash of its key.
type Timers = BTreeMap<KeyTimer, u64>;

#[derive(Debug)]
struct Shard {
    rows: HashTable<Box<Row>>,
    timers: Timers,
    ids: Ids,
}

#[derive(Debug)]
pub(super) struct Table {
    shards: Box<[Mutex<Shard>]>,
    /// Has been fed a secret, so that whoever chooses keys cannot choose collisions.
    hasher: DefaultHasher,
    pub timekeeper: Timekeeper,
}

impl Table {
    pub fn new(timekeeper: Timekeeper, secret: u128) -> Self {
        let shard =
            |index| Mutex::new(Shard { rows: HashTable::new(), timers: Timers::new(), ids: Ids::new(index, SHARDS) });
        let mut hasher = DefaultHasher::new();
        hasher.write_u128(secret);
        Self { shards: (0..SHARDS).map(shard).collect(), hasher, timekeeper }
    }

    pub fn key(&self, text: Arc<str>) -> HashedKey {
        let mut hasher = self.hasher.clone();
        hasher.write(text.as_bytes());
        HashedKey { hash: hasher.finish(), text }
    }

    fn shard(&self, key: &HashedKey) -> &Mutex<Shard> {
        // The map inside uses the lowest and the highest bits.
        &self.shards[((key.hash >> 32) % SHARDS) as usize]
    }

    /// Applies an event to a key's state, which exists only for as long as it is in use.
    ///
    /// The circumstances are read under the lock, so that a pass over all keys which follows a change in
    /// them misses no key that saw the old ones.
    pub fn apply<R>(
        &self,
        key: &HashedKey,
        circumstances: impl FnOnce() -> Circumstances,
        effects: &mut Effects,
        event: impl FnOnce(&mut KeyState, &mut Step<'_>) -> R,
    ) -> (R, Option<NewTimer>) {
        let mut shard = self.shard(key).lock();
        let Shard { rows, timers, ids } = &mut *shard;
        let new_row = || Row { state: KeyState::new(key.clone()), timer: KeyTimer::NONE, shared_timer: None };
        let entry = rows.entry(key.hash, |row| row.state.key() == key, |row| row.state.key().hash);
        let mut entry = entry.or_insert_with(|| Box::new(new_row()));
        let row = entry.get_mut();

        let Circumstances { now, generation, admission } = circumstances();
        let mut step = Step { now, generation, admission, ids, effects };
        let result = event(&mut row.state, &mut step);
        let due = row.state.advance(&mut step);

        if row.state.is_unused() {
            timers.remove(&row.timer);
            entry.remove();
            if rows.capacity() > 64 + rows.len() * 8 {
                rows.shrink_to(rows.len() * 2, |row| row.state.key().hash);
            }
            return (result, None);
        }
        let new_timer = match self.timekeeper {
            Timekeeper::Watchdog => row.set_watchdogs_timer(due, timers, &mut step),
            Timekeeper::Waiters => row.set_waiters_timer(due, &mut step),
        };
        (result, new_timer)
    }

    /// When the key's timer is due.
    pub fn timer(&self, key: &HashedKey) -> Moment {
        self.read(key, |row| row.timer.due).unwrap_or(Moment::NEVER)
    }

    pub fn waiters(&self, key: &HashedKey) -> Vec<Arc<Seat>> {
        self.read(key, |row| row.state.waiters().cloned().collect()).unwrap_or_default()
    }

    /// Whether the key is in use, and its state passes the test.
    pub fn has(&self, key: &HashedKey, test: impl FnOnce(&KeyState) -> bool) -> bool {
        self.read(key, |row| test(&row.state)).unwrap_or(false)
    }

    fn read<R>(&self, key: &HashedKey, read: impl FnOnce(&Row) -> R) -> Option<R> {
        self.shard(key).lock().rows.find(key.hash, |row| row.state.key() == key).map(|row| read(row))
    }

    /// The keys whose timers are due, and when the next one will be.
    pub fn due(&self, now: Moment) -> (Vec<HashedKey>, Moment) {
        let mut keys = Vec::new();
        let mut next = Moment::NEVER;
        for shard in &self.shards {
            let shard = shard.lock();
            for (&timer, &hash) in &shard.timers {
                if now < timer.due {
                    next = next.min(timer.due);
                    break;
                }
                keys.extend(shard.rows.find(hash, |row| row.timer == timer).map(|row| row.state.key().clone()));
            }
        }
        (keys, next)
    }

    pub fn keys(&self) -> Vec<HashedKey> {
        self.keys_where(|_| true)
    }

    pub fn keys_where(&self, test: impl Fn(&KeyState) -> bool) -> Vec<HashedKey> {
        let mut keys = Vec::new();
        for shard in &self.shards {
            let shard = shard.lock();
            keys.extend(shard.rows.iter().filter(|row| test(&row.state)).map(|row| row.state.key().clone()));
        }
        keys
    }

    pub fn all(&self, test: impl Fn(&KeyState) -> bool) -> bool {
        self.shards.iter().all(|shard| shard.lock().rows.iter().all(|row| test(&row.state)))
    }

    pub fn is_empty(&self) -> bool {
        self.all(|_| false)
    }
}

impl Row {
    /// A timer that fires early does no harm, so one that has yet to fire is never moved later.
    fn timer_must_move(&self, due: Moment, now: Moment) -> bool {
        due < self.timer.due || self.timer.due <= now
    }

    fn set_watchdogs_timer(&mut self, due: Moment, timers: &mut Timers, step: &mut Step<'_>) -> Option<NewTimer> {
        if !self.timer_must_move(due, step.now) {
            return None;
        }
        timers.remove(&self.timer);
        self.timer = KeyTimer { due, id: step.ids.next() };
        if due == Moment::NEVER {
            return None;
        }
        timers.insert(self.timer, self.state.key().hash);
        Some(NewTimer::Watchdogs(due))
    }

    /// Wakes the first waiter if it has a new timer to keep.
    fn set_waiters_timer(&mut self, due: Moment, step: &mut Step<'_>) -> Option<NewTimer> {
        if self.state.waiters().next().is_none() {
            self.timer = KeyTimer::NONE;
            self.shared_timer = None;
            return None;
        }
        let due = if self.timer_must_move(due, step.now) { due } else { self.timer.due };
        let keeper = self.state.first_waiter(step);
        let timer = KeyTimer { due, id: keeper.map_or(0, |seat| seat.ticket) };
        if let Some(keeper) = keeper
            && timer != self.timer
            && due != Moment::NEVER
        {
            keeper.wake(step.effects);
        }
        if due != self.timer.due {
            self.shared_timer = None;
        }
        self.timer = timer;

        let is_shared = due != Moment::NEVER && self.state.waiters().nth(1).is_some();
        if !is_shared || self.shared_timer.is_some() {
            return None;
        }
        let (sender, cancelled) = watch::channel(());
        self.shared_timer = Some(sender);
        Some(NewTimer::Waiters(SharedTimer { due, cancelled }))
    }
}
