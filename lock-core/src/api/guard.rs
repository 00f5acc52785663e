//! A lock held by a value.

use std::fmt;

use super::lease::Lease;
use super::plan::Plan;
use crate::call::{Holding, Reentry};
use crate::driver::block_on;
use crate::machine::Ending;
use crate::{LockError, OnLost};

/// A held lock, renewed until it is released or dropped.
///
/// A guard cannot stop its owner's code when the lease is lost: check [`lease`](Self::lease),
/// or use [`Lock::run`](crate::Lock::run). It takes no part in re-entry, so a second call on
/// its key waits like any other.
///
/// Dropping it releases in the background. The thread that dropped it, and the one that made the
/// locker, wait for that when they end, for a second at most, so a guard may be dropped as `main` returns.
#[must_use = "the lock is released as soon as the guard is dropped"]
pub struct Guard {
    lease: Lease,
    holding: Holding,
}

impl Guard {
    pub(super) async fn acquire(plan: Plan) -> Result<Self, LockError> {
        let plan = Plan { on_lost: OnLost::Cancel, ..plan };
        let holding = plan.acquire(Reentry::Never).await.map_err(|refused| refused.error)?;
        Ok(Self { lease: Lease(holding.frame().clone()), holding })
    }

    /// Its tokens, and whether it is still held.
    pub fn lease(&self) -> &Lease {
        &self.lease
    }

    /// Releases the lock. A release that cannot reach Redis is retried in the background.
    ///
    /// # Errors
    ///
    /// [`LockError::Lost`] if the lease had already ended.
    pub async fn release(mut self) -> Result<(), LockError> {
        self.holding.release(Ending::Succeeded(None)).await;
        self.holding.result(Some(()), |()| true).map_err(LockError::lost)
    }

    /// [`release`](Self::release) for plain code.
    ///
    /// # Errors
    ///
    /// As for [`release`](Self::release).
    pub fn release_blocking(self) -> Result<(), LockError> {
        block_on(self.release())
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Guard").field(self.lease()).finish()
    }
}
