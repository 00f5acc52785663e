//! Provoking failures in the in-memory locker.

use std::any::Any;

use crate::memory::MemoryStore;
use crate::store::HashedKey;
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
    HeldElsewhere(HashedKey),
    Outage,
}

fn memory_store(locker: &Locker) -> Option<&MemoryStore> {
    let store: &dyn Any = &*locker.driver.store;
    store.downcast_ref()
}

impl Controls {
    pub(crate) fn of(locker: &Locker) -> Option<Self> {
        memory_store(locker).map(|_| Self(locker.clone()))
    }

    fn change(&self, change: impl FnOnce(&MemoryStore)) {
        if let Some(store) = memory_store(&self.0) {
            change(store);
        }
    }

    /// Makes the key look taken by another process, so that calls wait and then get `Busy`.
    pub fn hold_elsewhere(&self, key: impl Into<Key>) -> Simulated {
        let key = self.0.driver.key(key.into().text);
        self.change(|store| store.hold_elsewhere(&key));
        Simulated { controls: self.clone(), condition: Condition::HeldElsewhere(key) }
    }

    /// Makes the store refuse new locks, so that calls wait and then get `Unavailable`.
    /// Present holders go on; see [`lose`](Self::lose).
    pub fn outage(&self) -> Simulated {
        self.change(MemoryStore::begin_outage);
        Simulated { controls: self.clone(), condition: Condition::Outage }
    }

    /// Ends every present hold on the key, so that its calls get `Lost`.
    pub fn lose(&self, key: impl Into<Key>) {
        let key = self.0.driver.key(key.into().text);
        self.change(|store| store.delete_holds(&key));
    }
}

impl Drop for Simulated {
    fn drop(&mut self) {
        self.controls.change(|store| match &self.condition {
            Condition::Outage => store.end_outage(),
            Condition::HeldElsewhere(key) => store.release_elsewhere(key),
        });
    }
}
