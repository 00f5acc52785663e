//! Arguments are dropped under the lock, in the order that they would be without it.

use std::future::pending;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use lock_core::{LockError, Locker, distributed_lock};

type Outcome = Result<(), LockError>;

#[derive(Clone, Copy)]
enum Exit {
    Return,
    Fail,
    Panic,
    Hang,
}

/// Records each drop, and whether the key was still taken.
#[derive(Clone)]
struct Log {
    locker: Locker,
    drops: Arc<Mutex<Vec<(&'static str, bool)>>>,
}

struct Noisy(&'static str, Log);

struct Pair {
    first: Noisy,
    _rest: Noisy,
}

impl Drop for Noisy {
    fn drop(&mut self) {
        let attempt = self.1.locker.lock("k").wait(Duration::ZERO).acquire_blocking();
        let taken = matches!(attempt, Err(LockError::Busy { .. }));
        if let Ok(guard) = attempt {
            guard.release_blocking().unwrap();
        }
        self.1.drops.lock().unwrap().push((self.0, taken));
    }
}

macro_rules! with_every_pattern {
    ($(#[$lock:meta])? $name:ident $($async:ident $await:ident)?) => {
        $(#[$lock])?
        $($async)? fn $name(
            self,
            exit: Exit,
            _named: Noisy,
            _: Noisy,
            (_left, _right): (Noisy, Noisy),
            (_bound, _): (Noisy, Noisy),
            Pair { ref first, .. }: Pair,
        ) -> Outcome {
            let _local = Noisy("local", first.1.clone());
            match exit {
                Exit::Return => Ok(()),
                Exit::Fail => Err(LockError::ShuttingDown)?,
                Exit::Panic => std::panic::resume_unwind(Box::new(())),
                Exit::Hang => {
                    $(pending::<()>().$await;)?
                    Ok(())
                }
            }
        }
    };
}

impl Noisy {
    with_every_pattern!(unlocked async await);
    with_every_pattern!(#[distributed_lock(key = "k")] locked async await);
    with_every_pattern!(unlocked_blocking);
    with_every_pattern!(
        #[distributed_lock(key = "k")]
        locked_blocking
    );
}

macro_rules! call {
    ($log:ident.$name:ident($exit:expr)) => {{
        let noisy = |name| Noisy(name, $log.clone());
        let pair = Pair { first: noisy("ref"), _rest: noisy("..") };
        let (both, one) = ((noisy("left"), noisy("right")), (noisy("bound"), noisy("inner _")));
        noisy("self").$name($exit, noisy("named"), noisy("_"), both, one, pair)
    }};
}

impl Log {
    fn new() -> Self {
        Self { locker: Locker::in_memory(), drops: Arc::default() }
    }

    fn take(&self) -> Vec<(&'static str, bool)> {
        std::mem::take(&mut self.drops.lock().unwrap())
    }

    /// The drops so far, as they would be recorded had the key been taken.
    fn take_as_if_locked(&self) -> Vec<(&'static str, bool)> {
        let drops = self.take();
        assert_eq!(drops.len(), 10);
        assert!(drops.iter().all(|(_, taken)| !taken));
        drops.into_iter().map(|(name, _)| (name, true)).collect()
    }
}

/// Runs a call to its end, or drops it where it hangs.
async fn drive(call: impl Future<Output = Outcome> + Send + 'static) {
    let _any_end = tokio::spawn(tokio::time::timeout(Duration::from_secs(1), call)).await;
}

#[tokio::test(start_paused = true)]
async fn an_async_functions_arguments_drop_in_order_before_the_release() {
    for exit in [Exit::Return, Exit::Fail, Exit::Panic, Exit::Hang] {
        let log = Log::new();
        let _default = log.locker.set_default();
        drive(call!(log.unlocked(exit))).await;
        let expected = log.take_as_if_locked();
        drive(call!(log.locked(exit))).await;
        assert_eq!(log.take(), expected);
    }
}

#[test]
fn a_plain_functions_arguments_drop_in_order_before_the_release() {
    for exit in [Exit::Return, Exit::Fail, Exit::Panic] {
        let log = Log::new();
        let _default = log.locker.set_default();
        let _any_end = catch_unwind(AssertUnwindSafe(|| call!(log.unlocked_blocking(exit))));
        let expected = log.take_as_if_locked();
        let _any_end = catch_unwind(AssertUnwindSafe(|| call!(log.locked_blocking(exit))));
        assert_eq!(log.take(), expected);
    }
}

#[tokio::test]
async fn an_async_trait_methods_arguments_drop_in_order_before_the_release() {
    #[async_trait]
    trait Method: Sized {
        #[distributed_lock(key = "k")]
        async fn call(self, _named: Noisy, _: Noisy) -> Outcome {
            Ok(())
        }
    }
    impl Method for Noisy {}

    let log = Log::new();
    let _default = log.locker.set_default();
    let noisy = |name| Noisy(name, log.clone());
    noisy("self").call(noisy("named"), noisy("_")).await.unwrap();
    assert_eq!(log.take(), [("_", true), ("named", true), ("self", true)]);
}
