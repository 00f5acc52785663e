//! What a store shows of a key.

use std::time::{Duration, SystemTime};

use super::terms::Mode;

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
