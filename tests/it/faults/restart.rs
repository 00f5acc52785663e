//! A server that is killed and comes back empty.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

use crate::harness::*;

/// Runs until it is stopped, and panics if it is polled after a later holder has started.
async fn work_alone(newest: Arc<AtomicI64>) -> Outcome {
    let mine = lease().token();
    assert!(newest.swap(mine, SeqCst) < mine, "the token did not rise");
    loop {
        assert_eq!(newest.load(SeqCst), mine, "two bodies are running");
        sleep(ms(1)).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restart_never_leaves_two_bodies_running() {
    let server = Server::start();
    let newest = Arc::new(AtomicI64::new(0));
    let mut calls = tokio::task::JoinSet::new();
    for _ in 0..6 {
        let lock = connect(server.url()).await.lock("k").wait_forever();
        calls.spawn(lock.run(work_alone(newest.clone())));
    }
    let mut previous = 0;
    for _ in 0..5 {
        wait_until("the next holder", || newest.load(SeqCst) > previous);
        previous = newest.load(SeqCst);
        server.restart();
        let outcome = promptly(calls.join_next()).await.unwrap().unwrap();
        assert_matches!(outcome, Err(LockError::Lost { finished: false, .. }));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn waiting_forever_outlasts_an_outage() {
    let server = Server::start();
    let locker = connect(server.url()).await;
    let before = take_promptly(&locker, "k").await;
    server.kill();
    let mut patient = Call::start(locker.lock("k").wait_forever()).await;
    assert_matches!(locker.lock("k").run(forbidden()).await, Err(LockError::Unavailable { .. }));
    patient.stays_out().await;

    server.restart();
    assert!(promptly(patient.entered()).await.token() > before);
    patient.finish().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn flushed_scripts_are_sent_again() {
    let server = Server::start();
    let locker = connect(server.url()).await;
    let holder = Call::holding(locker.lock("k").ttl(SHORT_TTL)).await;
    for _ in 0..3 {
        assert!(is_free(&locker, "other").await);
        sleep(SHORT_TTL / 2).await;
        server.run(&["SCRIPT", "FLUSH"]);
    }
    holder.finish().await.unwrap();
    assert!(is_free(&locker, "k").await);
}
