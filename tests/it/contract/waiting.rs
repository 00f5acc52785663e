//! How long calls queue, and in what order they get in.

use crate::harness::*;

on_every_store!(
    a_wait_that_runs_out_is_busy,
    waiting_forever_outlasts_the_default_wait,
    calls_in_one_process_get_in_first_come_first_served,
    waiters_that_leave_do_not_hold_up_those_behind,
    a_busy_process_lets_another_have_its_turn,
    a_waiter_that_is_no_longer_polled_does_not_block_the_key,
);

on_redis!(
    processes_get_in_in_the_order_they_arrived,
    waiters_rejoin_a_queue_that_was_lost,
    a_release_wakes_the_waiter_by_push,
);

async fn a_wait_that_runs_out_is_busy(store: &Store) {
    let holder = Call::holding(store.here.lock("k")).await;
    for locker in store.callers(2) {
        let started = Instant::now();
        let outcome = locker.lock("k").wait(ms(300)).run(forbidden()).await;
        assert_matches!(outcome, Err(LockError::Busy { .. }));
        assert!((ms(300)..secs(3)).contains(&started.elapsed()), "{:?}", started.elapsed());
    }
    holder.finish().await.unwrap();
    take_promptly(&store.there, "k").await;
}

async fn waiting_forever_outlasts_the_default_wait(store: &Store) {
    let holder = Call::holding(store.here.lock("k")).await;
    let patient = Call::start(store.there.lock("k").wait_forever()).await;
    let started = Instant::now();
    let by_default = promptly(store.there.lock("k").run(forbidden())).await;
    assert_matches!(by_default, Err(LockError::Busy { .. }));
    assert!(started.elapsed() >= secs(3));

    patient.stays_out().await;
    holder.finish().await.unwrap();
    patient.finish().await.unwrap();
}

async fn calls_in_one_process_get_in_first_come_first_served(store: &Store) {
    let holder = Call::holding(store.here.lock("k")).await;
    let mut waiters = Vec::new();
    for position in 0..100 {
        // Calls on other terms cannot share a turn, and must keep their places all the same.
        let ttl = secs(20 + position / 10);
        waiters.push(Call::start(store.there.lock("k").ttl(ttl).wait(PATIENCE)).await);
    }
    holder.finish().await.unwrap();
    for waiter in waiters {
        waiter.finish().await.unwrap();
    }
}

async fn processes_get_in_in_the_order_they_arrived(store: &Store) {
    let holder = Call::holding(store.here.lock("k")).await;
    let mut waiters = Vec::new();
    for position in 1..=5 {
        waiters.push(Call::start(store.another().await.lock("k").wait(PATIENCE)).await);
        store.queued("k", position).await;
    }
    holder.finish().await.unwrap();
    for waiter in waiters {
        waiter.finish().await.unwrap();
    }
}

async fn waiters_that_leave_do_not_hold_up_those_behind(store: &Store) {
    let holder = Call::holding(store.here.lock("k")).await;
    let aborted = Call::start(store.there.lock("k").wait(PATIENCE)).await;
    let impatient = Call::start(store.there.lock("k").wait(ms(200))).await;
    let last = Call::start(store.there.lock("k").wait(PATIENCE)).await;
    store.queued("k", 1).await;
    aborted.abort().await;
    assert_matches!(impatient.outcome().await, Err(LockError::Busy { .. }));
    holder.finish().await.unwrap();
    last.finish().await.unwrap();
}

async fn a_busy_process_lets_another_have_its_turn(store: &Store) {
    let mut hogs = tokio::task::JoinSet::new();
    let room = Room::default();
    for _ in 0..8 {
        let (locker, room) = (store.here.clone(), room.clone());
        hogs.spawn(
            async move { while locker.lock("k").wait(PATIENCE).run(room.clone().visit(ms(1))).await.is_ok() {} },
        );
    }
    eventually("the hogs to start", async || room.peak() > 0).await;
    for _ in 0..5 {
        take_promptly(&store.there, "k").await;
    }
    assert!(hogs.try_join_next().is_none(), "a hog failed");
}

async fn a_waiter_that_is_no_longer_polled_does_not_block_the_key(store: &Store) {
    let holder = Call::holding(store.here.lock("k")).await;
    let mut stalled = Box::pin(store.here.lock("k").wait(PATIENCE).run(token()));
    assert!(futures::poll!(&mut stalled).is_pending());
    holder.finish().await.unwrap();

    let overtaker = take_promptly(&store.there, "k").await;
    assert!(promptly(stalled).await.unwrap() > overtaker);
}

async fn waiters_rejoin_a_queue_that_was_lost(store: &Store) {
    let holder = Call::holding(store.here.lock("k").on_lost(OnLost::Finish)).await;
    let waiter = Call::start(store.there.lock("k").wait(PATIENCE)).await;
    store.queued("k", 1).await;
    store.redis::<()>("SET", "k", &["foreign", "PX", "500"]);
    waiter.finish().await.unwrap();
    holder.finish().await.unwrap();
}

async fn a_release_wakes_the_waiter_by_push(store: &Store) {
    // Having just queued, a waiter has most of its 300 ms timer ahead of it. A busy machine
    // can slow any hand-over, but without a push none is quick.
    let is_quick = async || {
        let holder = Call::holding(store.here.lock("k")).await;
        let mut waiter = Call::start(store.there.lock("k").wait(PATIENCE)).await;
        store.queued("k", 1).await;
        let released = Instant::now();
        holder.finish().await.unwrap();
        waiter.entered().await;
        let delay = released.elapsed();
        waiter.finish().await.unwrap();
        delay < ms(50)
    };
    for _ in 0..5 {
        eventually("a quick hand-over", &is_quick).await;
    }
}
