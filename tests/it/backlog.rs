//! Waits stay bounded and results stay right when work piles up or stands still.

use lock_test_support::{Direction, Proxy};

use crate::harness::*;

/// A waiter that is polled once and never again.
fn freeze_a_waiter(locker: &Locker) -> impl Sized + use<> {
    let mut waiter = Box::pin(locker.lock("k").wait_forever().run(forbidden()));
    let polled = futures::executor::block_on(async { futures::poll!(&mut waiter) });
    assert!(polled.is_pending());
    waiter
}

#[test]
fn frozen_waiters_do_not_hang_a_blocking_call_in_memory() {
    let locker = Locker::in_memory();
    let holder = locker.lock("k").acquire_blocking().unwrap();
    let _frozen = [(); 5].map(|()| freeze_a_waiter(&locker));
    std::thread::spawn(|| {
        std::thread::sleep(ms(100));
        drop(holder);
    });
    let started = Instant::now();
    locker.lock("k").wait(PATIENCE).run_blocking(|| Outcome::Ok(())).unwrap();
    assert!(started.elapsed() < PROMPTLY);
}

#[tokio::test]
async fn live_processes_that_do_not_poll_their_waiters_are_passed_over_together() {
    let server = Server::start();
    let locker = connect(server.url()).await;
    let holder = Call::holding(locker.lock("k")).await;
    let mut frozen = Vec::new();
    for _ in 0..20 {
        frozen.push(freeze_a_waiter(&connect(server.url()).await));
    }
    sleep(secs(1)).await;
    holder.finish().await.unwrap();
    // One after another, their offers would take 5 s to lapse.
    locker.lock("k").wait(secs(3)).run(token()).await.unwrap();
}

#[tokio::test]
async fn a_release_that_is_merely_late_is_no_loss() {
    let server = Server::start();
    let locker = connect(server.url()).await;
    let outcome = locker.lock("k").ttl(ms(400)).run(async {
        // It runs just after this body, and keeps the release from being sent until the key has expired.
        tokio::spawn(async { std::thread::sleep(secs(1)) });
        Ok(7)
    });
    assert_eq!(outcome.await, Outcome::Ok(7));
}

#[tokio::test]
async fn a_waiter_keeps_the_place_of_its_process_when_one_on_other_terms_leaves() {
    let server = Server::start();
    let (holder, first, second) =
        (connect(server.url()).await, connect(server.url()).await, connect(server.url()).await);
    let holding = Call::holding(holder.lock("k")).await;
    let quitter = Call::start(first.lock("k").shared().wait(PATIENCE)).await;
    let mut stayer = Call::start(first.lock("k").ttl(secs(20)).wait(PATIENCE)).await;
    queued(&holder, "k", 1).await;
    let later = Call::start(second.lock("k").wait(PATIENCE)).await;
    queued(&holder, "k", 2).await;

    quitter.abort().await;
    holding.finish().await.unwrap();
    stayer.entered().await;
    assert!(!later.has_entered());
}

#[tokio::test(flavor = "multi_thread")]
async fn the_largest_semaphore_fills_in_few_round_trips_and_is_renewed() {
    let server = Server::start();
    let proxy = Proxy::to(server.port());
    proxy.delay(Direction::Replies, ms(20));
    let (locker, room) = (connect(proxy.url()).await, Room::default());
    // A round trip for each permit would take 20 s.
    let visit = |_| locker.lock("k").permits(1024).ttl(secs(3)).wait(PATIENCE).run(room.clone().visit(secs(5)));
    let mut tokens: Vec<_> = in_parallel((0..1030).map(visit)).await.into_iter().map(Result::unwrap).collect();
    assert_eq!(room.peak(), 1024);
    tokens.sort_unstable();
    assert_rising(&tokens);
    assert!(!server.query::<bool>(&["EXISTS", "lock:k"]));
}

fn replicated() -> (Server, Server) {
    let (primary, replica) = (Server::start(), Server::start());
    replica.replica_of(&primary);
    replica.wait_for_sync(&primary);
    (primary, replica)
}

#[tokio::test]
async fn single_attempts_get_every_free_permit() {
    let (primary, _replica) = replicated();
    let (here, there) = (connect(primary.url()).await, connect(primary.url()).await);
    let _elsewhere = there.lock("k").permits(4).wait(PATIENCE).acquire().await.unwrap();
    let attempts = in_parallel((0..10).map(|_| here.lock("k").permits(4).wait(ms(0)).acquire())).await;
    assert_eq!(attempts.iter().flatten().count(), 3, "{attempts:?}");
}

#[tokio::test]
async fn calls_still_end_in_time_while_a_replica_is_silent() {
    let (primary, replica) = replicated();
    let locker = connect(primary.url() + "?replica_acks=1").await;
    replica.freeze();
    for _ in 0..4 {
        let outcome = promptly(locker.lock("k").wait(ms(0)).run(forbidden())).await;
        assert_matches!(outcome, Err(LockError::Unavailable { .. } | LockError::Busy { .. }));
    }
    // At one batch for each WAIT, these would take 16 s.
    let calls = (0..20_000).map(|number| locker.lock(format!("k{number}")).wait(ms(0)).run(forbidden()));
    assert!(promptly(in_parallel(calls)).await.iter().all(Result::is_err));
}

#[tokio::test(start_paused = true)]
async fn a_hundred_thousand_calls_may_wait_and_one_more_may_not() {
    let locker = Locker::in_memory();
    let _holder = locker.lock("k").acquire().await.unwrap();
    let calls = (0..=100_000).map(|number| locker.lock("k").wait(ms(1 + number % 100)).run(forbidden()));
    let errors = in_parallel(calls).await.into_iter().map(Result::unwrap_err);
    assert_eq!(errors.filter(|error| error.to_string().contains("max_waiters")).count(), 1);
}
