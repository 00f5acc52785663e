//! What is out of bounds is refused at once, and what is just inside works.

use std::time::Duration;

use crate::harness::*;

on_every_store!(
    ttl_is_100_ms_to_a_day,
    a_key_is_one_byte_to_4_kib_and_not_reserved,
    a_call_takes_1_to_1024_keys,
    permits_are_1_to_1024,
    other_durations_are_bounded_but_for_the_wait,
);

on_redis!(waiters_beyond_max_waiters_are_busy_at_once,);

#[track_caller]
fn assert_invalid(outcome: Outcome, subject: &str) {
    let error = outcome.unwrap_err();
    assert_matches!(error, LockError::Invalid { .. });
    assert!(!error.body_started());
    assert_says(&error, subject);
}

async fn ttl_is_100_ms_to_a_day(store: &Store) {
    for ttl in [ms(0), ms(99), 24 * HOUR + ms(1), Duration::MAX] {
        assert_invalid(store.here.lock("k").ttl(ttl).run(forbidden()).await, "ttl");
    }
    store.here.lock("k").ttl(24 * HOUR).run(token()).await.unwrap();
    // A busy machine can outlast so short a lease, which is no refusal.
    let shortest = store.here.lock("k").ttl(ms(100)).run(token()).await;
    assert_matches!(shortest, Ok(_) | Err(LockError::Lost { .. }));
}

async fn a_key_is_one_byte_to_4_kib_and_not_reserved(store: &Store) {
    for key in ["", &"k".repeat(4097), &"锁".repeat(1366), "%%token"] {
        assert_invalid(store.here.lock(key).run(forbidden()).await, "key");
    }
    store.here.lock("k".repeat(4096)).once(HOUR).run(token()).await.unwrap();
}

async fn a_call_takes_1_to_1024_keys(store: &Store) {
    let lock = |count| store.here.lock_all((0..count).map(|number: u32| number.to_string()));
    for count in [0, 1025] {
        assert_invalid(lock(count).run(forbidden()).await, "key");
    }
    lock(1024).wait(PATIENCE).run(token()).await.unwrap();
    assert!(is_free(&store.there, "1023").await);
}

async fn permits_are_1_to_1024(store: &Store) {
    for permits in [0, 1025, u32::MAX] {
        assert_invalid(store.here.lock("k").permits(permits).run(forbidden()).await, "permits");
    }
    for permits in [1, 1024] {
        store.here.lock("k").permits(permits).run(token()).await.unwrap();
    }
}

async fn other_durations_are_bounded_but_for_the_wait(store: &Store) {
    let lock = || store.here.lock("k");
    for time in [Duration::ZERO, Duration::MAX] {
        assert_invalid(lock().once(time).run(forbidden()).await, "once");
        assert_invalid(lock().min_hold(time).run(forbidden()).await, "min_hold");
        assert_invalid(lock().max_hold(time).run(forbidden()).await, "max_hold");
    }
    assert_invalid(lock().min_hold(secs(2)).max_hold(secs(1)).run(forbidden()).await, "min_hold");
    let decade = 10 * 365 * 24 * HOUR;
    lock().wait(Duration::MAX).min_hold(decade).max_hold(decade).once(decade).run(token()).await.unwrap();
    assert!(!is_free(&store.there, "k").await);
}

async fn waiters_beyond_max_waiters_are_busy_at_once(store: &Store) {
    let locker = connect(format!("{}&max_waiters=2", store.url())).await;
    let lock = || locker.lock("k").wait(PATIENCE);
    let calls = [Call::holding(lock()).await, Call::start(lock()).await, Call::start(lock()).await];
    assert_matches!(promptly(lock().run(forbidden())).await, Err(LockError::Busy { .. }));
    for call in calls {
        call.finish().await.unwrap();
    }
}
