//! A lock held by a value.

use std::fmt;

use crate::call::{Holding, Plan, Reentry, acquire};
use crate::table::Ending;
use crate::{Lease, LockError, OnLost, home};

/// A held lock, renewed until it is released or dropped.
///
/// A guard cannot stop its owner's code when the lease is lost: check [`lease`](Self::lease),
/// or use [`Lock::run`](crate::Lock::run). It takes no part in re-entry, so a second call on
/// its key waits like any other.
///
/// Dropping it releases in the background. Before the process exits, call
/// [`release`](Self::release) or [`Locker::shutdown`](crate::Locker::shutdown), or the key
/// may stay taken until its ttl ends.
#[must_use = "the lock is released as soon as the guard is dropped"]
pub struct Guard(Holding);

impl Guard {
    pub(crate) async fn acquire(plan: Plan) -> Result<Self, LockError> {
        let plan = Plan { on_lost: OnLost::Cancel, ..plan };
        acquire(plan, Reentry::Never).await.map(Self).map_err(|denial| denial.error)
    }

    /// Its tokens, and whether it is still held.
    pub fn lease(&self) -> &Lease {
        self.0.lease()
    }

    /// Releases the lock. A release that cannot reach Redis is retried in the background.
    ///
    /// # Errors
    ///
    /// [`LockError::Lost`] if the lease had already ended.
    pub async fn release(mut self) -> Result<(), LockError> {
        self.0.release(Ending::Succeeded(None)).await;
        self.0.verdict(Some(()))
    }

    /// [`release`](Self::release) for plain code.
    ///
    /// # Errors
    ///
    /// As for [`release`](Self::release).
    pub fn release_blocking(self) -> Result<(), LockError> {
        home::block_on(self.release())?
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Guard").field(self.lease()).finish()
    }
}
