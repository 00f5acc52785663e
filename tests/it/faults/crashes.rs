//! Holders and waiters in other processes that are killed or frozen.

use lock_core::{Lock, kind};
use lock_test_support::Child;

use crate::harness::*;

/// Workers that take the lock, print `in <token>`, stay in, and print how the call ended.
async fn holders<K: kind::Accepts<Outcome>>(lock: impl FnOnce(Locker) -> Lock<K>) -> Worker {
    Worker::define(async |url| {
        let outcome = lock(connect(url).await).wait_forever().run(async {
            println!("in {}", lease().token());
            std::future::pending::<Outcome>().await
        });
        println!("out {:?}", outcome.await);
    })
    .await
}

async fn start_holding(workers: &Worker) -> (Server, Locker, Child, i64) {
    let server = Server::start();
    let holder = workers.spawn(&server.url());
    let token = holder.expect("in").parse().unwrap();
    let locker = connect(server.url()).await;
    (server, locker, holder, token)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_killed_holders_lock_is_taken_over_within_its_ttl_and_250_ms() {
    let workers = holders(|locker| locker.lock("k").ttl(secs(1))).await;
    let (server, locker, mut holder, dead_token) = start_holding(&workers).await;
    let mut waiter = Call::start(locker.lock("k").wait(secs(20))).await;
    waiter.stays_out().await;

    let asked = Instant::now();
    let lease_left = locker.inspect("k").await.unwrap().holders[0].lease_left;
    holder.kill();
    let killed = Instant::now();
    assert!(waiter.entered().await.token() > dead_token);
    let took = killed.elapsed();
    assert!(lease_left / 2 <= asked.elapsed() && took < ms(1250), "{took:?} with {lease_left:?} left");
    assert_eq!(times_run(&server, "publish"), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_frozen_holder_wakes_to_a_loss_and_leaves_its_successor_alone() {
    let workers = holders(|locker| locker.lock("k").ttl(SHORT_TTL)).await;
    let (_server, locker, holder, stale_token) = start_holding(&workers).await;
    holder.freeze();
    let successor = Call::holding(locker.lock("k").wait(PATIENCE)).await;
    assert!(successor.lease().token() > stale_token);

    holder.resume();
    let outcome = holder.expect("out");
    assert!(outcome.starts_with("Err(Lost") && outcome.contains("finished: false"), "{outcome}");
    holder.expect("worker done");
    successor.finish().await.unwrap();
}

async fn fifty_waiters_delay_a_live_one_by_under_a_second(disable: impl Fn(&mut Child)) {
    let workers = holders(|locker| locker.lock("k")).await;
    let server = Server::start();
    let (here, there) = (connect(server.url()).await, connect(server.url()).await);
    let holder = Call::holding(here.lock("k")).await;
    let mut doomed = Vec::new();
    // One at a time: fifty processes starting at once starve every other test of CPU.
    for count in 1..=50 {
        doomed.push(workers.spawn(&server.url()));
        queued(&here, "k", count).await;
    }
    let mut live = Call::start(there.lock("k").wait(PATIENCE)).await;
    queued(&here, "k", 51).await;

    doomed.iter_mut().for_each(disable);
    holder.finish().await.unwrap();
    let released = Instant::now();
    live.entered().await;
    assert!(released.elapsed() < secs(1), "{:?}", released.elapsed());
}

#[tokio::test(flavor = "multi_thread")]
async fn killed_waiters_do_not_hold_up_a_live_one() {
    fifty_waiters_delay_a_live_one_by_under_a_second(|child| child.terminate()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn frozen_waiters_do_not_hold_up_a_live_one() {
    fifty_waiters_delay_a_live_one_by_under_a_second(|child| child.freeze()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_killed_readers_share_lapses_while_a_longer_one_goes_on() {
    let workers = holders(|locker| locker.lock("k").shared().ttl(secs(1))).await;
    let (_server, locker, mut first, _) = start_holding(&workers).await;
    let second = Call::holding(locker.lock("k").shared().ttl(secs(30))).await;
    first.kill();
    let holders = async || locker.inspect("k").await.unwrap().holders;
    promptly(eventually("the share to lapse", async || holders().await.len() < 2)).await;

    assert_matches!(&holders().await[..], [only] if only.pid == std::process::id() && only.lease_left > secs(15));
    second.finish().await.unwrap();
    assert!(is_free(&locker, "k").await);
}

#[tokio::test(flavor = "multi_thread")]
async fn waiters_keep_their_order_behind_a_killed_holder() {
    let workers = holders(|locker| locker.lock("k").ttl(secs(2))).await;
    let (server, locker, mut holder, _) = start_holding(&workers).await;
    let mut waiters = Vec::new();
    for position in 1..=8 {
        waiters.push(tokio::spawn(connect(server.url()).await.lock("k").wait(PATIENCE).run(token())));
        queued(&locker, "k", position).await;
    }
    holder.kill();
    let tokens = futures::future::try_join_all(waiters).await.unwrap();
    assert_rising(&tokens.into_iter().map(Result::unwrap).collect::<Vec<_>>());
}
