//! Calls that block their thread.

use std::thread;

use crate::harness::*;

on_every_store!(
    threads_without_a_runtime_exclude_each_other,
    a_blocking_call_waits_and_times_out_on_a_runtimes_only_thread,
    a_blocking_body_is_renewed,
    a_blocking_body_sees_a_loss_which_is_reported_when_it_returns,
    a_blocking_body_that_panics_frees_the_key,
    a_blocking_call_re_enters,
    blocking_calls_take_every_option,
);

on_redis!(a_locker_connects_without_a_runtime,);

/// Runs `work` where there is no runtime.
fn on_a_plain_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| scope.spawn(work).join().unwrap())
}

#[distributed_lock(key = "k", wait = "1m", locker = locker)]
fn increment(locker: &Locker, counter: &std::sync::Mutex<u32>) -> Outcome<i64> {
    let read = *counter.lock().unwrap();
    thread::yield_now();
    *counter.lock().unwrap() = read + 1;
    Ok(lease().token())
}

async fn threads_without_a_runtime_exclude_each_other(store: &Store) {
    let counter = &std::sync::Mutex::new(0);
    thread::scope(|scope| {
        for locker in store.callers(6) {
            scope.spawn(move || assert_rising(&[(); 20].map(|()| increment(&locker, counter).unwrap())));
        }
    });
    assert_eq!(*counter.lock().unwrap(), 120);
}

async fn a_blocking_call_waits_and_times_out_on_a_runtimes_only_thread(store: &Store) {
    let _held = store.hold_elsewhere("held");
    let locker = &store.here;
    on_a_plain_thread(|| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            locker.lock("k").min_hold(ms(200)).run(token()).await.unwrap();
            locker.lock("k").wait(PROMPTLY).run_blocking(|| Outcome::Ok(())).unwrap();
            let busy = locker.lock("held").wait(ms(100)).run_blocking(|| Outcome::Ok(()));
            assert_matches!(busy, Err(LockError::Busy { .. }));
        });
    });
}

async fn a_blocking_body_is_renewed(store: &Store) {
    let outcome = store.here.lock("k").ttl(SHORT_TTL).run_blocking(|| {
        let rival = || store.there.lock("k").wait(3 * SHORT_TTL).run_blocking(|| Outcome::Ok(()));
        Outcome::Ok(on_a_plain_thread(rival))
    });
    assert_matches!(outcome, Ok(Err(LockError::Busy { .. })));
    assert!(is_free(&store.there, "k").await);
}

async fn a_blocking_body_sees_a_loss_which_is_reported_when_it_returns(store: &Store) {
    let outcome = store.here.lock("k").ttl(SHORT_TTL).run_blocking(|| {
        store.lose("k");
        wait_until("the lease to show the loss", || !lease().is_held());
        Outcome::Ok(())
    });
    assert_matches!(outcome, Err(LockError::Lost { finished: true, .. }));
}

async fn a_blocking_body_that_panics_frees_the_key(store: &Store) {
    let call = || store.here.lock("k").run_blocking(|| -> Outcome { panic!("on purpose") });
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(call)).is_err());
    assert!(lock_core::current().is_none());
    take_promptly(&store.there, "k").await;
}

async fn a_blocking_call_re_enters(store: &Store) {
    let lock = || store.here.lock("k").wait(ms(0));
    let tokens = lock().run(async {
        let innermost = lock().run_blocking(|| lock().run_blocking(|| Outcome::Ok(lease().token())))?;
        Outcome::Ok((lease().token(), innermost))
    });
    assert_matches!(tokens.await, Ok((outer, inner)) if outer == inner);
}

async fn blocking_calls_take_every_option(store: &Store) {
    on_a_plain_thread(|| {
        let replayed = |value| store.here.lock("k").once(HOUR).replay().run_blocking(|| Outcome::Ok(value));
        assert_matches!((replayed(1), replayed(2)), (Ok(1), Ok(1)));

        let reader = store.here.lock_all(["a", "b"]).shared().acquire_blocking().unwrap();
        store.there.lock("b").shared().run_blocking(|| Outcome::Ok(())).unwrap();
        assert_matches!(store.there.lock("b").wait(ms(0)).acquire_blocking(), Err(LockError::Busy { .. }));
        reader.release_blocking().unwrap();
        store.there.lock("b").wait(ms(0)).run_blocking(|| Outcome::Ok(())).unwrap();
    });
}

async fn a_locker_connects_without_a_runtime(store: &Store) {
    let url = store.url();
    let locker = on_a_plain_thread(|| Locker::builder(url).connect_blocking()).unwrap();
    assert!(is_free(&locker, "k").await);
}
