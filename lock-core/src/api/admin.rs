//! Looking at locks from outside, and ending them.

use crate::store::{Fault, HashedKey};
use crate::{Key, LockError, LockInfo, Locker};

fn failed_for(key: &HashedKey) -> impl Fn(Fault) -> LockError {
    |fault| LockError::failed(fault).about(&key.text)
}

impl Locker {
    fn checked(&self, key: Key) -> Result<HashedKey, LockError> {
        key.validate()?;
        let key = self.driver.key(key.text);
        self.driver.refuse_if_forked().map_err(failed_for(&key))?;
        Ok(key)
    }

    /// Who holds a key and who waits for it. For a hold that is too young to have recorded its
    /// token, this waits up to half a second.
    ///
    /// # Errors
    ///
    /// [`LockError::Unavailable`], or [`LockError::Invalid`] for a bad key or a denied command.
    pub async fn inspect(&self, key: impl Into<Key>) -> Result<LockInfo, LockError> {
        let key = self.checked(key.into())?;
        self.driver.store.inspect(&key).await.map_err(failed_for(&key))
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
        self.driver.refuse_if_forked().map_err(LockError::failed)?;
        self.driver.store.list(pattern).await.map_err(LockError::failed)
    }

    /// Ends the hold that has this token, and returns whether there was one.
    ///
    /// Its process stops the body as on a loss, and releases. The key stays taken until then,
    /// or until the lease ends, so two bodies never overlap. Shared calls of one process that went in
    /// together are one hold, which each of their tokens names until the last has left.
    ///
    /// # Errors
    ///
    /// As for [`inspect`](Self::inspect). Also [`LockError::Unavailable`] if a holder that may have the token
    /// does not say so within a second.
    pub async fn revoke(&self, key: impl Into<Key>, token: i64) -> Result<bool, LockError> {
        let key = self.checked(key.into())?;
        // A hold whose token is not recorded yet shows 0, which must match nothing.
        if token <= 0 {
            return Ok(false);
        }
        self.driver.store.revoke(&key, token).await.map_err(failed_for(&key))
    }

    /// Removes a key's `once` marker, so that its body may run again. Returns whether there was one.
    ///
    /// # Errors
    ///
    /// As for [`inspect`](Self::inspect).
    pub async fn forget(&self, key: impl Into<Key>) -> Result<bool, LockError> {
        let key = self.checked(key.into())?;
        self.driver.store.forget(&key).await.map_err(failed_for(&key))
    }
}
