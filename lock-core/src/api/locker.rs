//! The client.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::context::{self, Scoped};
use crate::driver::{Driver, System, Timekeeper};
use crate::memory::MemoryStore;
use crate::store::DEFAULT_MAX_WAITERS;
use crate::{Builder, Controls, DefaultGuard, Key, Lock, LockError, kind};

/// Takes locks on one Redis deployment, or in memory.
///
/// Make one for the process and clone it, which is cheap. It reconnects by itself, and
/// outlives any runtime that has used it. Two lockers exclude each other as two processes do.
#[derive(Clone)]
pub struct Locker {
    pub(super) driver: Arc<Driver>,
}

impl Locker {
    /// Connects to `redis://`, `rediss://`, `valkey://`, `redis+unix://`,
    /// `redis+sentinel://h1:p,h2:p/master-name` or `redis+cluster://h1:p,h2:p`.
    ///
    /// # Errors
    ///
    /// As for [`Builder::connect`].
    pub async fn connect(url: impl AsRef<str>) -> Result<Self, LockError> {
        Self::builder(url).connect().await
    }

    /// Starts from a URL, for settings that it does not give.
    pub fn builder(url: impl AsRef<str>) -> Builder {
        Builder::new(url.as_ref())
    }

    /// A locker for tests, which behaves the same but excludes only its own clones.
    ///
    /// It follows tokio's clock, so it works under `tokio::time::pause`. A renewal never
    /// fails by itself; [`controls`](Self::controls) provokes the failures.
    pub fn in_memory() -> Self {
        let platform = System::on_callers_time();
        let open_store = |events| MemoryStore::new(platform.clone(), events);
        Self { driver: Driver::start(platform.clone(), Timekeeper::Waiters, DEFAULT_MAX_WAITERS, open_store) }
    }

    /// The test controls of an [`in_memory`](Self::in_memory) locker; `None` for any other.
    pub fn controls(&self) -> Option<Controls> {
        Controls::of(self)
    }

    /// The locker that the attribute would use here: the [scoped](Self::scope) one, else this
    /// [thread's](Self::set_default), else the [installed](Self::install) one, else one for
    /// the URL in `LOCK_REDIS_URL`, which is then installed.
    ///
    /// # Errors
    ///
    /// [`LockError::Invalid`] if there is none, or the variable's URL is wrong.
    pub fn current() -> Result<Self, LockError> {
        context::current_locker()
    }

    /// Makes it the process's default.
    ///
    /// # Errors
    ///
    /// [`LockError::Invalid`] if there already is one.
    pub fn install(&self) -> Result<(), LockError> {
        context::install(self)
    }

    /// Makes it the default inside `future`, but not in tasks that it spawns.
    pub fn scope<F: Future>(&self, future: F) -> impl Future<Output = F::Output> + use<F> {
        Scoped { future, locker: self.clone() }
    }

    /// Makes it this thread's default until the guard is dropped. Under `#[tokio::test]`,
    /// spawned tasks run on this thread, so they see it too.
    pub fn set_default(&self) -> DefaultGuard {
        DefaultGuard::new(self.clone())
    }

    /// A lock on one key. A plain string is used as it is; `key!` escapes its values.
    pub fn lock(&self, key: impl Into<Key>) -> Lock<kind::Single> {
        Lock::new(Some(self.clone()), [key.into()].into())
    }

    /// A lock on 1 to 1,024 keys, all or none. Duplicates are merged, and no order of keys
    /// can deadlock.
    pub fn lock_all(&self, keys: impl IntoIterator<Item: Into<Key>>) -> Lock<kind::Several> {
        Lock::new(Some(self.clone()), keys.into_iter().map(Into::into).collect())
    }

    /// Stops for good: waiters and new calls get [`LockError::ShuttingDown`] at once,
    /// [`Lease::stopping`](crate::Lease::stopping) resolves, and bodies still running after
    /// `grace` are dropped as on a loss.
    ///
    /// Returns when every lock is released, and at most 3 s after `grace`. A guard, or a body
    /// that cannot be dropped, keeps its key until it ends or its ttl does.
    pub async fn shutdown(&self, grace: Duration) {
        self.driver.shut_down(grace).await;
    }
}

impl fmt::Debug for Locker {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Locker").field(&self.driver.store).finish()
    }
}
