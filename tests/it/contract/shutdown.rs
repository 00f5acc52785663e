//! `Locker::shutdown`.

use crate::harness::*;

on_every_store!(
    waiters_and_new_calls_fail_while_a_body_finishes,
    a_body_that_outlasts_the_grace_is_dropped,
    an_idle_locker_shuts_down_at_once_and_again,
    a_guard_that_is_never_released_does_not_hang_shutdown,
);

on_redis!(every_release_has_landed_when_shutdown_returns,);

fn begin_shutdown(locker: &Locker, grace: std::time::Duration) -> tokio::task::JoinHandle<()> {
    let locker = locker.clone();
    tokio::spawn(async move { locker.shutdown(grace).await })
}

async fn waiters_and_new_calls_fail_while_a_body_finishes(store: &Store) {
    let _held = store.hold_elsewhere("elsewhere");
    let holder = Call::holding(store.here.lock("k").ttl(SHORT_TTL)).await;
    let local_waiter = Call::start(store.here.lock("k").wait_forever()).await;
    let remote_waiter = Call::start(store.here.lock("elsewhere").wait_forever()).await;

    let shutdown = begin_shutdown(&store.here, HOUR);
    promptly(holder.lease().stopping()).await;
    assert_matches!(local_waiter.outcome().await, Err(LockError::ShuttingDown));
    assert_matches!(remote_waiter.outcome().await, Err(LockError::ShuttingDown));
    assert_matches!(store.here.lock("new").run(forbidden()).await, Err(LockError::ShuttingDown));

    sleep(SHORT_TTL + A_WHILE).await;
    assert!(!shutdown.is_finished());
    holder.finish().await.unwrap();
    promptly(shutdown).await.unwrap();
}

async fn a_body_that_outlasts_the_grace_is_dropped(store: &Store) {
    let holder = Call::holding(store.here.lock("k")).await;
    let started = Instant::now();
    promptly(store.here.shutdown(ms(300))).await;
    assert!(started.elapsed() >= ms(300));
    assert!(holder.body_is_dropped());
    assert_matches!(holder.outcome().await, Err(LockError::Lost { finished: false, .. }));
}

async fn an_idle_locker_shuts_down_at_once_and_again(store: &Store) {
    assert!(is_free(&store.here, "k").await);
    promptly(store.here.shutdown(HOUR)).await;
    promptly(store.here.shutdown(HOUR)).await;
    assert_matches!(store.here.lock("k").acquire().await, Err(LockError::ShuttingDown));
}

async fn a_guard_that_is_never_released_does_not_hang_shutdown(store: &Store) {
    let guard = store.here.lock("k").acquire().await.unwrap();
    promptly(store.here.shutdown(ms(100))).await;
    assert!(!guard.lease().is_held());
}

async fn every_release_has_landed_when_shutdown_returns(store: &Store) {
    let _running = Call::holding(store.here.lock_all(["a", "b"])).await;
    drop(store.here.lock("dropped").acquire().await.unwrap());
    promptly(store.here.shutdown(ms(0))).await;
    assert_eq!(store.leftovers(), [""; 0]);
}
