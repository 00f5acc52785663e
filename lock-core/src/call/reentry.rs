//! Nested calls on a key that an enclosing call holds. They go in without the store, but
//! siblings still exclude each other.

use std::sync::{Arc, OnceLock};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::store::{Fault, Mode, Terms};

/// An exclusive sibling takes all of them, a shared one takes one.
const SHARES: u32 = 1 << 24;

/// Orders the calls nested directly in one call, on one of its keys.
#[derive(Debug, Default)]
pub(super) struct Gate(OnceLock<Arc<Semaphore>>);

/// Lets a nested call in for as long as it is kept.
pub(super) type Pass = OwnedSemaphorePermit;

impl Gate {
    fn parts(&self, mode: Mode) -> (Arc<Semaphore>, u32) {
        let semaphore = self.0.get_or_init(|| Arc::new(Semaphore::new(SHARES as usize)));
        (semaphore.clone(), if mode == Mode::Shared { 1 } else { SHARES })
    }

    pub(super) fn try_pass(&self, mode: Mode) -> Option<Pass> {
        let (semaphore, shares) = self.parts(mode);
        semaphore.try_acquire_many_owned(shares).ok()
    }

    pub(super) async fn pass(&self, mode: Mode) -> Option<Pass> {
        let (semaphore, shares) = self.parts(mode);
        semaphore.acquire_many_owned(shares).await.ok()
    }
}

/// Refuses a nested call that asks for more than is held: it could only wait for itself.
pub(super) fn check(terms: &Terms, held: Mode) -> Result<(), Fault> {
    let more = if terms.once.is_some() {
        "`once`".to_owned()
    } else if terms.min_hold.is_some() {
        "`min_hold`".to_owned()
    } else if terms.mode != held && (held, terms.mode) != (Mode::Exclusive, Mode::Shared) {
        format!("{} access", terms.mode)
    } else {
        return Ok(());
    };
    Err(Fault::lasting(format!(
        "a nested call asks for {more}, but an enclosing call holds the key as {held}; ask for it on the outer call"
    )))
}
