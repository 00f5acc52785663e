//! Looking at locks from outside, and ending them.

use std::collections::BTreeSet;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use wildmatch::WildMatch;

use crate::engine::Store;
use crate::store::Lane;
use crate::table::{Loss, TableKey};
use crate::terms::Mode;
use crate::{Key, LockError, Locker, timing};

/// What the store holds for one key.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LockInfo {
    /// The key, without the prefix.
    pub key: String,
    /// Shared calls of one process that went in together count as one holder.
    pub holders: Vec<Holder>,
    /// The processes in the queue, first to last. Each may have many calls waiting.
    pub waiters: Vec<Waiter>,
    /// Set if another kind of client holds the key.
    pub foreign: Option<Foreign>,
    /// How much longer its `once` marker lasts, if it has one.
    pub done_for: Option<Duration>,
}

/// A process that holds a lock.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Holder {
    /// Its host name.
    pub host: String,
    /// Its process id.
    pub pid: u32,
    /// How it holds the lock.
    pub mode: Mode,
    /// Whether a body may still be running.
    pub state: HolderState,
    /// Its fencing token. A hold tells Redis of it within 250 ms, so a younger one may have none.
    pub token: Option<i64>,
    /// When it got the lock, by the server's clock; known when the token is.
    pub since: Option<SystemTime>,
    /// How long it keeps the lock if it does not renew.
    pub lease_left: Duration,
}

/// The state of a [`Holder`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum HolderState {
    /// An ordinary hold.
    Held,
    /// Revoked, and not yet released.
    Revoked,
    /// Its call has returned or its lease has ended, and its `min_hold` is running out.
    MinHold,
}

/// A process that waits for a lock.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Waiter {
    /// Its host name.
    pub host: String,
    /// Its process id.
    pub pid: u32,
    /// How it wants to hold the lock.
    pub mode: Mode,
}

/// A value that another kind of client wrote. It counts as held and is never changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Foreign {
    /// `None` if it has no expiry.
    pub expires_in: Option<Duration>,
}

impl LockInfo {
    pub(crate) fn free(key: &str) -> Self {
        Self { key: key.to_owned(), holders: Vec::new(), waiters: Vec::new(), foreign: None, done_for: None }
    }

    pub(crate) fn is_blank(&self) -> bool {
        self.holders.is_empty() && self.foreign.is_none() && self.done_for.is_none()
    }
}

/// This machine's name, in the characters that a record can carry.
pub(crate) fn this_host() -> &'static str {
    static HOST: LazyLock<String> =
        LazyLock::new(|| gethostname::gethostname().to_string_lossy().replace(|c: char| !c.is_ascii_graphic(), "_"));
    &HOST
}

impl Locker {
    fn checked(&self, key: Key) -> Result<TableKey, LockError> {
        key.validate()?;
        Ok(self.engine.table.key(key.text))
    }

    /// Who holds a key and who waits for it. For a hold that is too young to have recorded its
    /// token, this waits up to half a second.
    ///
    /// # Errors
    ///
    /// [`LockError::Unavailable`], or [`LockError::Invalid`] for a bad key or a denied command.
    pub async fn inspect(&self, key: impl Into<Key>) -> Result<LockInfo, LockError> {
        let (key, clock) = (self.checked(key.into())?, self.engine.clock);
        let store = match &self.engine.store {
            Store::Memory(store) => return Ok(store.lock().inspect(&key, clock.now())),
            Store::Redis(store) => store,
        };
        let latest = clock.now() + timing::FIRST_RENEWAL * 2;
        loop {
            let info = store.inspect(&key.text).await.map_err(|fault| LockError::from(fault).about(&key.text))?;
            if latest <= clock.now() || info.holders.iter().all(|holder| holder.token.is_some()) {
                return Ok(info);
            }
            clock.sleep_until(clock.now() + timing::TURN).await;
        }
    }

    /// Every held key and `once` marker under the prefix that matches `pattern`, sorted by key.
    /// In the pattern `*` is any text and `?` is any one character.
    ///
    /// It scans every shard a little at a time, so it is not a snapshot.
    ///
    /// # Errors
    ///
    /// As for [`inspect`](Self::inspect).
    pub async fn list(&self, pattern: &str) -> Result<Vec<LockInfo>, LockError> {
        match &self.engine.store {
            Store::Redis(store) => Ok(store.list(pattern).await?),
            Store::Memory(store) => {
                let (mut store, pattern, now) = (store.lock(), WildMatch::new(pattern), self.engine.clock.now());
                let keys: BTreeSet<_> = store.keys().filter(|key| pattern.matches(key)).cloned().collect();
                let infos = keys.into_iter().map(|key| store.inspect(&self.engine.table.key(key), now));
                Ok(infos.filter(|info| !info.is_blank()).collect())
            }
        }
    }

    /// Ends the hold that has this token, and returns whether there was one.
    ///
    /// Its process stops the body as on a loss, and releases. The key stays taken until then,
    /// or until the lease ends, so two bodies never overlap.
    ///
    /// # Errors
    ///
    /// As for [`inspect`](Self::inspect).
    pub async fn revoke(&self, key: impl Into<Key>, token: i64) -> Result<bool, LockError> {
        let (key, engine) = (self.checked(key.into())?, &self.engine);
        match &engine.store {
            // A hold whose token is not recorded yet shows 0, which must match nothing.
            _ if token <= 0 => Ok(false),
            Store::Redis(store) => {
                store.revoke(&key.text, token).await.map_err(|fault| LockError::from(fault).about(&key.text))
            }
            Store::Memory(store) => {
                let time = engine.stamp();
                let Some(owner) = store.lock().revoke(&key, token, time.at) else { return Ok(false) };
                engine.apply(&key, Lane::Caller, time, |entry, step| {
                    entry.lose(Some(owner), Loss::Revoked, step);
                    entry.nudge();
                });
                Ok(true)
            }
        }
    }

    /// Removes a key's `once` marker, so that its body may run again. Returns whether there was one.
    ///
    /// # Errors
    ///
    /// As for [`inspect`](Self::inspect).
    pub async fn forget(&self, key: impl Into<Key>) -> Result<bool, LockError> {
        let key = self.checked(key.into())?;
        match &self.engine.store {
            Store::Memory(store) => Ok(store.lock().forget(&key, self.engine.clock.now())),
            Store::Redis(store) => {
                store.forget(&key.text).await.map_err(|fault| LockError::from(fault).about(&key.text))
            }
        }
    }
}
