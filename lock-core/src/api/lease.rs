//! A body's view of the lock that it runs under.

use std::fmt;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use crate::call::{Frame, Watcher};
use crate::machine::LeaseState;
use crate::store::Events;

/// The lock that a call holds: its fencing tokens, and whether it is still held.
///
/// A body gets its lease from [`current`](crate::current), and a guard's owner from
/// [`Guard::lease`](crate::Guard::lease). A clone can go to another task or thread; it does
/// not keep the lock.
#[derive(Clone)]
pub struct Lease(pub(super) Arc<Frame>);

impl Lease {
    /// The fencing token of the first key written. It is higher than that of every earlier
    /// holder that this one excludes, is below 2^53, and fits an SQL `BIGINT`.
    pub fn token(&self) -> i64 {
        self.0.token()
    }

    /// The fencing token of any key, without the prefix, of this call or an enclosing one.
    pub fn token_for(&self, key: impl AsRef<str>) -> Option<i64> {
        self.0.token_for(key.as_ref())
    }

    /// Whether every key is held right now. False for good after a loss, and for a moment
    /// after a broken connection, until Redis confirms the lease.
    pub fn is_held(&self) -> bool {
        matches!(self.0.state(self.0.driver.stamp()), LeaseState::Held { .. })
    }

    /// How long the lease lasts if it is not renewed again; zero once it is lost.
    pub fn remaining(&self) -> Duration {
        let now = self.0.driver.stamp();
        match self.0.state(now) {
            LeaseState::Held { until } | LeaseState::InDoubt { until } => {
                (until - now.at).min(self.0.first_seat().terms.ttl.get())
            }
            LeaseState::Lost(_) => Duration::ZERO,
        }
    }

    /// Resolves once the lease is lost, or its call has ended.
    pub async fn lost(&self) {
        let mut watcher = Watcher::new(self.0.clone());
        poll_fn(|cx| if matches!(watcher.poll(cx), LeaseState::Lost(_)) { Poll::Ready(()) } else { Poll::Pending })
            .await;
    }

    /// Resolves once [`Locker::shutdown`](crate::Locker::shutdown) has been called, so that a
    /// long-running body can finish within the grace period.
    pub async fn stopping(&self) {
        self.0.driver.stopping().await;
    }
}

impl fmt::Debug for Lease {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Lease")
            .field("key", &self.0.first_seat().key.text)
            .field("token", &self.token())
            .finish_non_exhaustive()
    }
}
