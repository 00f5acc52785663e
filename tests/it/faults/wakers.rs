//! Wakers that misbehave. They are the only user code that the thread that renews runs.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::task::{Context, Wake, Waker};

use futures::FutureExt;
use lock_core::Guard;

use crate::harness::*;

#[derive(Default)]
struct Panicking(AtomicBool);

impl Wake for Panicking {
    fn wake(self: Arc<Self>) {
        self.0.store(true, SeqCst);
        panic!("the executor has stopped");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_waker_that_panics_when_a_wait_ends_costs_no_lease() {
    let worker = Worker::define(async |url| {
        let locker = connect(url).await;
        let holder = Call::holding(locker.lock("k").ttl(SHORT_TTL)).await;
        let panicking = Arc::new(Panicking::default());
        let mut waiter = Box::pin(locker.lock("k").wait(ms(50)).run(forbidden()));
        assert!(waiter.poll_unpin(&mut Context::from_waker(&panicking.clone().into())).is_pending());
        eventually("the wait to end", async || panicking.0.load(SeqCst)).await;
        sleep(SHORT_TTL + A_WHILE).await;
        holder.finish().await.unwrap();
    })
    .await;
    let server = Server::start();
    worker.run(&server.url());
}

/// Stands for a task of which only its waker is left.
struct OwnsAGuard(Mutex<Option<Guard>>);

impl Wake for OwnsAGuard {
    fn wake(self: Arc<Self>) {
        self.0.lock().unwrap().take();
    }
}

#[test]
fn a_waker_may_own_the_guard_whose_lease_it_watches() {
    let (done, has_ended) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        let locker = Locker::in_memory();
        let guard = locker.lock("k").acquire_blocking().unwrap();
        let lease = guard.lease().clone();
        let mut lost = Box::pin(lease.lost());
        let waker = Waker::from(Arc::new(OwnsAGuard(Mutex::new(Some(guard)))));
        assert!(lost.poll_unpin(&mut Context::from_waker(&waker)).is_pending());
        drop(waker);
        drop(lost);
        done.send(locker.lock("k").acquire_blocking().is_ok())
    });
    assert_eq!(has_ended.recv_timeout(PROMPTLY), Ok(true));
}
