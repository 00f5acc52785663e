//! The in-memory locker's controls, and its timing under a paused clock.

use crate::harness::*;

const DAY: std::time::Duration = secs(24 * 3600);

#[tokio::test]
async fn only_an_in_memory_locker_has_controls_and_each_is_its_own_store() {
    let server = Server::start();
    assert!(connect(server.url()).await.controls().is_none());
    let locker = Locker::in_memory();
    let _held = locker.controls().unwrap().hold_elsewhere("k");
    assert!(!is_free(&locker.clone(), "k").await);
    assert!(is_free(&Locker::in_memory(), "k").await);
}

#[tokio::test(start_paused = true)]
async fn a_wait_follows_the_paused_clock() {
    let locker = Locker::in_memory();
    let held = locker.controls().unwrap().hold_elsewhere("k");
    let started = Instant::now();
    assert_matches!(locker.lock("k").wait(HOUR).run(forbidden()).await, Err(LockError::Busy { .. }));
    assert_eq!(started.elapsed().as_secs(), HOUR.as_secs());

    let waiter = Call::start(locker.lock("k").wait(HOUR)).await;
    waiter.stays_out().await;
    drop(held);
    waiter.finish().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_lease_survives_a_long_sleep_and_a_jump_of_the_clock() {
    let locker = Locker::in_memory();
    let holder = Call::holding(locker.lock("k").ttl(secs(5))).await;
    sleep(HOUR).await;
    tokio::time::advance(DAY).await;
    assert!(!is_free(&locker, "k").await);
    holder.finish().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn markers_and_hold_times_follow_the_paused_clock() {
    let locker = Locker::in_memory();
    let daily = || locker.lock("daily").once(DAY).run(token());
    daily().await.unwrap();
    sleep(DAY - secs(1)).await;
    assert_matches!(daily().await, Err(LockError::AlreadyDone { .. }));
    sleep(secs(2)).await;
    daily().await.unwrap();

    let started = Instant::now();
    locker.lock("k").min_hold(HOUR).run(token()).await.unwrap();
    let endless = locker.lock("k").wait_forever().max_hold(HOUR).run(std::future::pending::<Outcome>());
    assert_matches!(endless.await, Err(LockError::Lost { finished: false, .. }));
    assert!(started.elapsed().abs_diff(2 * HOUR) < secs(60), "{:?}", started.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_loss_and_a_shutdown_work_under_the_paused_clock() {
    let locker = Locker::in_memory();
    let loser = Call::holding(locker.lock("lost")).await;
    let lingerer = Call::holding(locker.lock("k")).await;
    locker.controls().unwrap().lose("lost");
    assert_matches!(loser.outcome().await, Err(LockError::Lost { .. }));

    let started = Instant::now();
    locker.shutdown(HOUR).await;
    assert_eq!(started.elapsed().as_secs(), HOUR.as_secs());
    assert_matches!(lingerer.outcome().await, Err(LockError::Lost { .. }));
}

#[tokio::test(start_paused = true)]
async fn an_outage_fails_acquires_while_holders_and_endless_waits_go_on() {
    let locker = Locker::in_memory();
    let holder = Call::holding(locker.lock("held")).await;
    let outage = locker.controls().unwrap().outage();
    assert_matches!(locker.lock("k").run(forbidden()).await, Err(LockError::Unavailable { .. }));
    let patient = Call::start(locker.lock("k").wait_forever()).await;
    sleep(secs(100)).await;
    patient.stays_out().await;
    holder.finish().await.unwrap();

    drop(outage);
    patient.finish().await.unwrap();
    assert!(is_free(&locker, "held").await);
}

#[test]
fn it_needs_no_runtime() {
    let locker = Locker::in_memory();
    let guard = futures::executor::block_on(locker.lock("k").acquire()).unwrap();
    let attempt = futures::executor::block_on(locker.lock("k").wait(ms(20)).run(forbidden()));
    assert_matches!(attempt, Err(LockError::Busy { .. }));
    guard.release_blocking().unwrap();
}

#[tokio::test(start_paused = true)]
async fn an_endless_wait_does_not_run_the_paused_clock_away() {
    let locker = Locker::in_memory();
    let holder = Call::holding(locker.lock("k")).await;
    let first = Call::start(locker.lock("k").wait_forever()).await;
    let second = Call::start(locker.lock("k").wait_forever()).await;
    let started = Instant::now();
    // While this waits for something real, tokio moves the clock to any timer that there is.
    let (done, real_work) = tokio::sync::oneshot::channel();
    std::thread::spawn(|| {
        std::thread::sleep(ms(50));
        done.send(())
    });
    real_work.await.unwrap();
    assert!(started.elapsed() < secs(1), "{:?}", started.elapsed());
    for call in [holder, first, second] {
        call.finish().await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn frozen_waiters_delay_a_live_one_by_a_second_at_most_however_long_it_has_waited() {
    let locker = Locker::in_memory();
    let holder = Call::holding(locker.lock("k")).await;
    let mut frozen: Vec<_> = (0..5).map(|_| Box::pin(locker.lock("k").wait_forever().run(token()))).collect();
    for call in &mut frozen {
        assert!(futures::poll!(call).is_pending());
    }
    let mut live = Call::start(locker.lock("k").wait(DAY)).await;
    sleep(HOUR).await;
    holder.finish().await.unwrap();
    let released_at = Instant::now();
    live.entered().await;
    assert!(released_at.elapsed() < secs(1), "{:?}", released_at.elapsed());
}
