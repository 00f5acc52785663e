//! A call as its user describes it, and checking that before it starts.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use crate::call::{self, Holding, MAX_KEYS, Order, Reentry};
use crate::driver::{Driver, report};
use crate::machine::{Refusal, Site};
use crate::store::{Stored, Terms};
use crate::{Key, LockError, Locker, OnLost};

#[derive(Debug)]
pub(super) struct Plan {
    /// `None` for whichever locker is current when the call starts.
    pub locker: Option<Locker>,
    pub keys: SmallVec<Key, 1>,
    pub terms: Terms,
    pub wait: Duration,
    pub on_lost: OnLost,
    pub function: &'static str,
}

/// Why the body will not start, with the result to replay if there is one.
pub(super) struct NotAcquired {
    pub error: LockError,
    pub stored: Stored,
}

impl NotAcquired {
    fn reported(error: LockError, stored: Stored, site: Site, waited: Duration) -> Self {
        report::refused(site, &error, error.label(), waited);
        Self { error, stored }
    }
}

impl Plan {
    pub fn new(locker: Option<Locker>, keys: SmallVec<Key, 1>) -> Self {
        Self {
            locker,
            keys,
            terms: Terms::default(),
            wait: Duration::from_secs(3),
            on_lost: OnLost::Cancel,
            function: "(explicit)",
        }
    }

    pub async fn acquire(self, reentry: Reentry) -> Result<Holding, NotAcquired> {
        let site = Site { function: self.function, template: self.keys.first().map_or("", |key| key.template) };
        let (driver, order) =
            self.check(site, reentry).map_err(|error| NotAcquired::reported(error, None, site, Duration::ZERO))?;
        call::acquire(driver, &order).await.map_err(|denial| {
            let stored = match &denial.refusal {
                Refusal::Done(stored) => stored.clone(),
                _ => None,
            };
            NotAcquired::reported(LockError::refused(denial.refusal, &denial.key), stored, order.site, denial.waited)
        })
    }

    fn check(self, site: Site, reentry: Reentry) -> Result<(Arc<Driver>, Order), LockError> {
        let Self { locker, keys, terms, wait, on_lost, .. } = self;
        if keys.is_empty() {
            return Err(LockError::invalid("there are no keys to lock; is a collection empty?"));
        }
        keys.iter().try_for_each(Key::validate)?;
        let mut keys: SmallVec<Arc<str>, 1> = keys.into_iter().map(|key| key.text).collect();
        let first = sort_keys(&mut keys);
        let invalid = |cause| LockError::invalid(cause).about(&keys[first]);
        if keys.len() > MAX_KEYS {
            return Err(invalid(format!("a call takes at most {MAX_KEYS} keys, not {}", keys.len())));
        }
        terms.validate().map_err(invalid)?;
        let locker = locker.map_or_else(Locker::current, Ok).map_err(|error| error.about(&keys[first]))?;
        Ok((locker.driver, Order { keys, first, terms, wait, on_lost, reentry, site }))
    }
}

/// Also merges duplicates. Returns where the first key written went.
fn sort_keys(keys: &mut SmallVec<Arc<str>, 1>) -> usize {
    let [written_first, _, ..] = &keys[..] else { return 0 };
    let written_first = written_first.clone();
    keys.sort_unstable();
    keys.dedup();
    keys.partition_point(|key| *key < written_first)
}
