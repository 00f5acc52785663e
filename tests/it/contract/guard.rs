//! The owned guard.

use crate::harness::*;

on_every_store!(
    a_guard_is_renewed_until_another_task_releases_it,
    a_guard_dropped_outside_any_runtime_frees_the_key,
    a_guard_shows_a_loss_and_its_release_reports_it,
    a_release_reports_a_loss_that_no_renewal_has_seen,
    a_guard_takes_no_part_in_re_entry,
);

async fn a_guard_is_renewed_until_another_task_releases_it(store: &Store) {
    let guard = store.here.lock("k").ttl(SHORT_TTL).acquire().await.unwrap();
    let lease = guard.lease().clone();
    sleep(2 * SHORT_TTL).await;
    assert!(lease.is_held() && !is_free(&store.there, "k").await);

    tokio::spawn(guard.release()).await.unwrap().unwrap();
    assert!(!lease.is_held() && is_free(&store.there, "k").await);
}

async fn a_guard_dropped_outside_any_runtime_frees_the_key(store: &Store) {
    let guard = store.here.lock("k").acquire().await.unwrap();
    std::thread::spawn(|| drop(guard)).join().unwrap();
    take_promptly(&store.there, "k").await;
}

async fn a_guard_shows_a_loss_and_its_release_reports_it(store: &Store) {
    let guard = store.here.lock("k").ttl(SHORT_TTL).acquire().await.unwrap();
    store.lose("k");
    promptly(guard.lease().lost()).await;
    assert_matches!(guard.release().await, Err(LockError::Lost { .. }));
}

async fn a_release_reports_a_loss_that_no_renewal_has_seen(store: &Store) {
    let guard = store.here.lock("k").acquire().await.unwrap();
    store.lose("k");
    assert_matches!(guard.release().await, Err(LockError::Lost { .. }));
}

async fn a_guard_takes_no_part_in_re_entry(store: &Store) {
    let guard = store.here.lock("k").acquire().await.unwrap();
    assert!(lock_core::current().is_none());
    assert!(!is_free(&store.here, "k").await);
    guard.release().await.unwrap();

    let inside_a_body = store.here.lock("k").run(store.here.lock("k").wait(ms(0)).acquire()).await;
    assert_matches!(inside_a_body, Err(LockError::Busy { .. }));
}
