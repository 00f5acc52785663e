//! Runtimes that end, stall, lack drivers, or are not tokio's.

use tokio::runtime::{Builder, Runtime};

use crate::harness::*;

fn start() -> (Server, Locker, Locker) {
    let server = Server::start();
    let [locker, rival] = [(); 2].map(|()| Locker::builder(server.url()).connect_blocking().unwrap());
    (server, locker, rival)
}

fn current_thread() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

/// Needs the network, a timer and a wake-up, but nothing of tokio's itself.
async fn connect_lock_and_wait(url: String) {
    let locker = connect(url).await;
    locker.lock("k").min_hold(ms(200)).run(token()).await.unwrap();
    let guard = locker.lock("k").wait(PROMPTLY).acquire().await.unwrap();
    assert_matches!(locker.lock("k").wait(ms(50)).run(forbidden()).await, Err(LockError::Busy { .. }));
    guard.release().await.unwrap();
    locker.shutdown(ms(50)).await;
}

#[test]
fn a_runtime_without_io_or_time_drivers_locks() {
    let drivers: [fn(&mut Builder) -> &mut Builder; 3] = [|none| none, Builder::enable_io, Builder::enable_time];
    for enable in drivers {
        let server = Server::start();
        let runtime = enable(&mut Builder::new_current_thread()).build().unwrap();
        runtime.block_on(connect_lock_and_wait(server.url()));
    }
}

#[test]
fn another_executor_locks() {
    let server = Server::start();
    futures::executor::block_on(connect_lock_and_wait(server.url()));
}

#[test]
fn runtimes_that_end_leave_no_connections() {
    let server = Server::config().proxied().start();
    let locker = current_thread().block_on(connect(server.url()));
    for _ in 0..10 {
        current_thread().block_on(take_promptly(&locker, "k"));
    }
    wait_until("only the library's connection to stay", || server.proxy().connections().len() == 1);
    drop(locker);
    wait_until("the last connection to close", || server.proxy().connections().is_empty());
}

#[test]
fn a_guard_outlives_the_runtime_that_acquired_it() {
    let (_server, locker, rival) = start();
    let guard = current_thread().block_on(locker.lock("k").ttl(SHORT_TTL).acquire()).unwrap();
    std::thread::sleep(2 * SHORT_TTL);
    current_thread().block_on(async {
        assert!(!is_free(&rival, "k").await);
        guard.release().await.unwrap();
        assert!(is_free(&rival, "k").await);
    });
}

#[test]
fn a_runtime_that_is_no_longer_driven_does_not_keep_a_dropped_guards_key() {
    let (_server, locker, rival) = start();
    let idle = current_thread();
    idle.block_on(async { drop(locker.lock("k").acquire().await.unwrap()) });
    current_thread().block_on(async {
        take_promptly(&rival, "k").await;
        take_promptly(&locker, "k").await;
    });
}

#[test]
fn a_runtime_that_is_no_longer_driven_does_not_keep_a_dropped_calls_key() {
    let (_server, locker, rival) = start();
    for point in 1.. {
        let idle = current_thread();
        let outcome = idle.block_on(async {
            take_promptly(&locker, "warm-up").await;
            let mut call = Box::pin(locker.lock("k").run(Room::default().visit(ms(1))));
            let outcome = drop_when_pending(point, &mut call).await;
            // Lets the request be written, but not its reply be taken up.
            tokio::task::yield_now().await;
            outcome
        });
        current_thread().block_on(async {
            take_promptly(&rival, "k").await;
            take_promptly(&locker, "k").await;
        });
        if let Some(outcome) = outcome {
            outcome.unwrap();
            break;
        }
    }
}

#[test]
fn a_waiter_on_a_runtime_that_is_no_longer_driven_blocks_nobody() {
    let (_server, locker, rival) = start();
    let guard = rival.lock("k").acquire_blocking().unwrap();
    let idle = current_thread();
    let stalled = idle.block_on(async {
        let stalled = Call::start(locker.lock("k").wait_forever()).await;
        queued(&rival, "k", 1).await;
        stalled
    });
    guard.release_blocking().unwrap();
    current_thread().block_on(async {
        take_promptly(&locker, "k").await;
        take_promptly(&rival, "k").await;
    });
    idle.block_on(stalled.finish()).unwrap();
}

#[test]
fn a_blocking_call_gets_past_an_async_waiter_on_the_thread_it_blocks() {
    let (_server, locker, rival) = start();
    current_thread().block_on(async {
        take_promptly(&locker, "warm-up").await;
        rival.lock("k").min_hold(ms(300)).run(token()).await.unwrap();
        let stalled = Call::start(locker.lock("k").wait_forever()).await;
        locker.lock("k").wait(PROMPTLY).run_blocking(|| Outcome::Ok(())).unwrap();
        stalled.finish().await.unwrap();
    });
}
