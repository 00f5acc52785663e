//! Provoking failures in the in-memory locker.

use std::sync::Arc;

use crate::engine::Store;
use crate::store::Lane;
use crate::store::memory::MemoryStore;
use crate::table::Loss;
use crate::{Key, Locker};

/// Lets a test see how its code handles each [`LockError`](crate::LockError).
///
/// ```
/// # use std::time::Duration;
/// # use lock_core::{LockError, Locker};
/// let locker = Locker::in_memory();
/// let controls = locker.controls().expect("an in-memory locker");
///
/// let _other_process = controls.hold_elsewhere("report");
/// let attempt = locker.lock("report").wait(Duration::ZERO).acquire_blocking();
/// assert!(matches!(attempt, Err(LockError::Busy { .. })));
/// ```
#[derive(Clone, Debug)]
pub struct Controls(Locker);

/// Keeps a simulated condition in force until it is dropped.
#[derive(Debug)]
#[must_use = "the condition ends as soon as this is dropped"]
pub struct Simulated {
    controls: Controls,
    condition: Condition,
}

#[derive(Debug)]
enum Condition {
    HeldElsewhere(Arc<str>),
    Outage,
}

impl Controls {
    pub(crate) fn new(locker: Locker) -> Self {
        Self(locker)
    }

    fn change(&self, change: impl FnOnce(&mut MemoryStore)) {
        if let Store::Memory(store) = &self.0.engine.store {
            change(&mut store.lock());
        }
    }

    /// Makes the key look taken by another process, so that calls wait and then get `Busy`.
    pub fn hold_elsewhere(&self, key: impl Into<Key>) -> Simulated {
        let key = key.into().text;
        self.change(|store| *store.held_elsewhere.entry(key.clone()).or_default() += 1);
        Simulated { controls: self.clone(), condition: Condition::HeldElsewhere(key) }
    }

    /// Makes the store refuse new locks, so that calls wait and then get `Unavailable`.
    /// Present holders go on; see [`lose`](Self::lose).
    pub fn outage(&self) -> Simulated {
        self.change(|store| store.outages += 1);
        Simulated { controls: self.clone(), condition: Condition::Outage }
    }

    /// Ends every present hold on the key, so that its calls get `Lost`.
    pub fn lose(&self, key: impl Into<Key>) {
        let engine = &self.0.engine;
        let (key, time) = (engine.table.key(key.into().text), engine.stamp());
        engine.apply(&key, Lane::Caller, time, |entry, step| {
            self.change(|store| store.delete_holds(&key, time.at));
            entry.lose(None, Loss::Gone, step);
            entry.nudge();
        });
    }
}

impl Drop for Simulated {
    fn drop(&mut self) {
        self.controls.change(|store| match &self.condition {
            Condition::Outage => store.outages -= 1,
            Condition::HeldElsewhere(key) => {
                store.held_elsewhere.entry(key.clone()).and_modify(|guards| *guards -= 1);
                store.held_elsewhere.retain(|_, guards| *guards > 0);
            }
        });
        self.controls.0.engine.apply_to_all(|entry, _| entry.nudge());
    }
}
