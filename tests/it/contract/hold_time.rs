//! `min_hold` and `max_hold`.

use lock_core::Lock;

use crate::harness::*;

on_every_store!(
    min_hold_keeps_the_key_after_the_call_returns,
    waiters_get_in_when_the_min_hold_ends,
    min_hold_outlasts_an_error_and_a_dropped_call,
    min_hold_counts_from_the_acquisition,
    max_hold_stops_the_body_and_frees_the_key,
    max_hold_frees_the_key_of_a_body_that_goes_on,
    max_hold_does_not_count_the_wait_or_stop_renewal,
    waiters_keep_their_order_behind_guards_that_outlive_max_hold,
    waiters_keep_their_order_behind_min_holds,
);

async fn min_hold_keeps_the_key_after_the_call_returns(store: &Store) {
    promptly(store.here.lock("k").ttl(SHORT_TTL).min_hold(HOUR).run(token())).await.unwrap();
    sleep(SHORT_TTL + A_WHILE).await;
    for locker in store.callers(2) {
        assert!(!is_free(&locker, "k").await);
    }
}

async fn waiters_get_in_when_the_min_hold_ends(store: &Store) {
    for locker in store.callers(2) {
        let started = Instant::now();
        let holder = Call::holding(store.here.lock("k").min_hold(secs(1))).await;
        let waiter = Call::start(locker.lock("k").wait(PATIENCE)).await;
        holder.finish().await.unwrap();
        waiter.finish().await.unwrap();
        assert!(started.elapsed() >= ms(990), "{:?}", started.elapsed());
    }
}

async fn min_hold_outlasts_an_error_and_a_dropped_call(store: &Store) {
    let holding = |key| Call::holding(store.here.lock(key).min_hold(HOUR));
    holding("failed").await.finish_with(Err(LockError::ShuttingDown)).await.unwrap_err();
    holding("dropped").await.abort().await;
    sleep(A_WHILE).await;
    assert!(!is_free(&store.there, "failed").await);
    assert!(!is_free(&store.there, "dropped").await);
}

async fn min_hold_counts_from_the_acquisition(store: &Store) {
    store.here.lock("k").min_hold(ms(500)).run(Room::default().visit(ms(700))).await.unwrap();
    assert!(is_free(&store.there, "k").await);
}

async fn max_hold_stops_the_body_and_frees_the_key(store: &Store) {
    let started = Instant::now();
    let holder = Call::holding(store.here.lock("k").max_hold(secs(1))).await;
    let mut waiter = Call::start(store.there.lock("k").wait(PATIENCE)).await;
    promptly(waiter.entered()).await;
    // Its task drops the body when it next runs, without polling it.
    assert!(!holder.lease().is_held());
    assert!(started.elapsed() >= ms(900), "{:?}", started.elapsed());

    let error = holder.outcome().await.unwrap_err();
    assert_matches!(error, LockError::Lost { finished: false, .. });
    assert_says(&error, "max_hold");
    waiter.finish().await.unwrap();
}

async fn max_hold_frees_the_key_of_a_body_that_goes_on(store: &Store) {
    let lock = store.here.lock("k").max_hold(secs(1)).on_lost(OnLost::Finish);
    let holder = Call::holding(lock).await;
    take_promptly(&store.there, "k").await;
    assert!(!holder.lease().is_held());
    holder.finish().await.unwrap();
}

async fn max_hold_does_not_count_the_wait_or_stop_renewal(store: &Store) {
    let held = store.hold_elsewhere("k");
    let lock = store.here.lock("k").ttl(SHORT_TTL).max_hold(secs(3)).wait(PATIENCE);
    let mut call = Call::start(lock).await;
    sleep(secs(2)).await;
    drop(held);
    call.entered().await;
    sleep(ms(1500)).await;
    call.finish().await.unwrap();
}

/// Queues eight processes behind a holder, lets it go, and returns what each one's call gave, in order of arrival.
async fn eight_in_line<F>(store: &Store, call: impl Fn(Lock) -> F) -> Vec<F::Output>
where
    F: Future<Output: Send> + Send + 'static,
{
    let holder = Call::holding(store.here.lock("k")).await;
    let mut waiters = Vec::new();
    for position in 1..=8 {
        let mut waiter = Box::pin(call(store.another().await.lock("k").wait(PATIENCE)));
        assert!(futures::poll!(&mut waiter).is_pending());
        waiters.push(tokio::spawn(waiter));
        store.queued("k", position).await;
    }
    holder.finish().await.unwrap();
    futures::future::try_join_all(waiters).await.unwrap()
}

async fn waiters_keep_their_order_behind_guards_that_outlive_max_hold(store: &Store) {
    let guards = eight_in_line(store, |lock| lock.max_hold(ms(400)).acquire()).await;
    let tokens: Vec<_> = guards.into_iter().map(|guard| guard.unwrap().lease().token()).collect();
    assert_rising(&tokens);
}

async fn waiters_keep_their_order_behind_min_holds(store: &Store) {
    let tokens = eight_in_line(store, |lock| lock.min_hold(ms(250)).run(token())).await;
    assert_rising(&tokens.into_iter().map(Result::unwrap).collect::<Vec<_>>());
}
