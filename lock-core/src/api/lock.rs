//! The explicit API: a lock's options, and the ways to run under it.

use std::marker::PhantomData;
use std::time::Duration;

use futures_util::FutureExt;
use smallvec::SmallVec;

use super::kind::{self, Accepts, Exclusive, Guardable};
use super::plan::Plan;
use super::run::{Run, run_blocking};
use crate::driver::block_on;
use crate::store::Length;
use crate::{Guard, Key, LockError, Locker, Mode, OnLost};

/// A lock that is yet to be taken. [`Locker::lock`] and [`Locker::lock_all`] make one.
///
/// Its methods are the attribute's options. A value beyond its limits gives
/// [`LockError::Invalid`] when the lock is taken.
///
/// ```
/// # use std::time::Duration;
/// # use lock_core::{LockError, Locker};
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), LockError> {
/// # let locker = Locker::in_memory();
/// let total: Result<u32, LockError> = locker
///     .lock("report:daily")
///     .ttl(Duration::from_secs(5))
///     .run(async { Ok(42) })
///     .await;
/// assert_eq!(total?, 42);
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
#[must_use = "a lock does nothing until it is run or acquired"]
pub struct Lock<K = kind::Single> {
    plan: Plan,
    kind: PhantomData<fn() -> K>,
}

impl<K> Lock<K> {
    pub(crate) fn new(locker: Option<Locker>, keys: SmallVec<Key, 1>) -> Self {
        Self { plan: Plan::new(locker, keys), kind: PhantomData }
    }

    fn into_kind<Next>(self) -> Lock<Next> {
        Lock { plan: self.plan, kind: PhantomData }
    }

    /// The lease: how long a crashed holder blocks others. From 100 ms to 24 h; 30 s by default.
    ///
    /// **The lease is always renewed.** To limit how long the lock is held, use
    /// [`max_hold`](Self::max_hold).
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.plan.terms.ttl = Length::new(ttl);
        self
    }

    /// How long to queue; 3 s by default. Zero is exactly one attempt. An attempt that is
    /// under way when the time is up is allowed to finish.
    pub fn wait(mut self, wait: Duration) -> Self {
        self.plan.wait = wait;
        self
    }

    /// Queues for as long as it takes, through outages too.
    pub fn wait_forever(self) -> Self {
        self.wait(Duration::MAX)
    }

    /// What happens to the body if the lease is lost; [`OnLost::Cancel`] by default.
    pub fn on_lost(mut self, on_lost: OnLost) -> Self {
        self.plan.on_lost = on_lost;
        self
    }

    /// Keeps the key taken this long from acquisition, even after a crash. The call still
    /// returns as soon as its body does.
    pub fn min_hold(mut self, least: Duration) -> Self {
        self.plan.terms.min_hold = Some(Length::new(least));
        self
    }

    /// Ends the lease this long after the body starts, which stops the body as a loss does.
    pub fn max_hold(mut self, most: Duration) -> Self {
        self.plan.terms.max_hold = Some(Length::new(most));
        self
    }

    /// The `function` label of its spans and metrics. The attribute gives its function's path.
    pub fn name(mut self, name: &'static str) -> Self {
        self.plan.function = name;
        self
    }

    /// Takes the lock, runs `body` while it is held, and releases it.
    ///
    /// Dropping the future at any point drops the body and then frees the lock.
    ///
    /// # Errors
    ///
    /// The body's own error, which always passes through, or a [`LockError`] converted into it.
    pub fn run<T, E, F>(self, body: F) -> impl Future<Output = Result<T, E>>
    where
        F: Future<Output = Result<T, E>>,
        E: From<LockError>,
        K: Accepts<Result<T, E>>,
    {
        self.__call(body, Result::is_ok).map(|called| called?)
    }

    /// [`run`](Self::run) for plain code, with or without a tokio runtime in the process.
    ///
    /// The body cannot be stopped. It can watch its [`Lease`](crate::Lease), and a loss is
    /// reported when it returns.
    ///
    /// # Errors
    ///
    /// As for [`run`](Self::run).
    pub fn run_blocking<T, E>(self, body: impl FnOnce() -> Result<T, E>) -> Result<T, E>
    where
        E: From<LockError>,
        K: Accepts<Result<T, E>>,
    {
        self.__call_blocking(body, Result::is_ok)?
    }

    #[doc(hidden)]
    pub fn __call<F: Future>(self, body: F, succeeded: fn(&F::Output) -> bool) -> Run<F, K>
    where
        K: Accepts<F::Output>,
    {
        Run::new(self.plan, body, succeeded)
    }

    #[doc(hidden)]
    pub fn __call_blocking<R>(self, body: impl FnOnce() -> R, succeeded: fn(&R) -> bool) -> Result<R, LockError>
    where
        K: Accepts<R>,
    {
        run_blocking::<R, K>(self.plan, body, succeeded)
    }
}

impl<K: Guardable> Lock<K> {
    /// Takes the lock and hands it over as a guard. Prefer [`run`](Self::run), which can stop
    /// the work when the lease is lost.
    ///
    /// # Errors
    ///
    /// Any [`LockError`] but `Lost` and `AlreadyDone`.
    pub async fn acquire(self) -> Result<Guard, LockError> {
        Guard::acquire(self.plan).await
    }

    /// [`acquire`](Self::acquire) for plain code.
    ///
    /// # Errors
    ///
    /// As for [`acquire`](Self::acquire).
    pub fn acquire_blocking(self) -> Result<Guard, LockError> {
        block_on(self.acquire())
    }
}

impl<K: Exclusive> Lock<K> {
    /// Makes it a read lock: shared holders overlap each other but never an exclusive one,
    /// and queue behind a waiting writer.
    pub fn shared(mut self) -> Lock<kind::Overlapping> {
        self.plan.terms.mode = Mode::Shared;
        self.into_kind()
    }

    /// Makes it a semaphore of 1 to 1,024 permits. A caller that names another number than
    /// the present holders did gets [`LockError::Invalid`].
    pub fn permits(mut self, permits: u32) -> Lock<kind::Overlapping> {
        self.plan.terms.mode = Mode::Permits(permits);
        self.into_kind()
    }
}

impl Lock<kind::Single> {
    /// After a body returns `Ok`, other `once` calls on this key get
    /// [`LockError::AlreadyDone`] for this long.
    pub fn once(mut self, window: Duration) -> Lock<kind::Once> {
        self.plan.terms.once = Some(Length::new(window));
        self.into_kind()
    }

    #[doc(hidden)]
    pub fn __ambient(key: Key) -> Self {
        Self::new(None, [key].into())
    }
}

impl Lock<kind::Several> {
    #[doc(hidden)]
    pub fn __ambient_all(keys: Vec<Key>) -> Self {
        Self::new(None, keys.into())
    }
}

#[cfg(feature = "serde")]
impl Lock<kind::Once> {
    /// Stores the `Ok` value as JSON and gives it to repeats. They get
    /// [`LockError::AlreadyDone`] if it is over 1 MiB or cannot be encoded or decoded.
    pub fn replay(mut self) -> Lock<kind::Replay> {
        self.plan.terms.replay = true;
        self.into_kind()
    }
}
