//! Locks that are dropped just before their process exits.

use std::thread;
use std::time::Instant;

use lock_core::Guard;
use lock_test_support::{Child, Direction};
use tokio::runtime::Builder;

use crate::harness::*;

/// Starts a child that runs `main`, and then calls `exit` on the same thread, as returning from `main` does.
/// Returns once the child has reached [`pause`].
fn start(main: impl FnOnce(&str)) -> (Server, Child) {
    let worker = futures::executor::block_on(Worker::define(async |url| main(&url)));
    let server = Server::config().proxied().start();
    let child = worker.spawn(&server.url());
    child.expect("holding");
    (server, child)
}

fn pause() {
    println!("holding");
    std::io::stdin().lines().next();
}

fn acquire(url: &str, key: &str) -> Guard {
    Locker::builder(url).connect_blocking().unwrap().lock(key).acquire_blocking().unwrap()
}

fn assert_freed_by_the_exit(main: impl FnOnce(&str)) {
    let (server, mut child) = start(main);
    assert!(server.query::<bool>(&["EXISTS", "lock:k"]));
    // A child that does not wait for the answer is gone before its release arrives.
    server.proxy().delay(Direction::Requests, ms(300));
    child.send("go");
    assert!(child.wait().success());
    assert!(!server.query::<bool>(&["EXISTS", "lock:k"]), "the process exited before its lock was free");
}

#[test]
fn a_guard_dropped_just_before_exit_is_freed() {
    assert_freed_by_the_exit(|url| {
        let _guard = acquire(url, "k");
        pause();
    });
}

#[test]
fn a_guard_dropped_as_its_thread_ends_is_freed() {
    assert_freed_by_the_exit(|url| {
        let guard = acquire(url, "k");
        pause();
        thread::spawn(move || drop(guard)).join().unwrap();
    });
}

#[test]
fn a_guard_dropped_on_a_thread_that_never_ends_is_freed() {
    assert_freed_by_the_exit(|url| {
        let guard = acquire(url, "k");
        pause();
        let (dropped, has_dropped) = std::sync::mpsc::channel();
        thread::spawn(move || {
            drop(guard);
            dropped.send(()).unwrap();
            thread::sleep(HOUR);
        });
        has_dropped.recv().unwrap();
    });
}

#[test]
fn a_guard_dropped_as_an_async_main_returns_is_freed() {
    assert_freed_by_the_exit(|url| {
        Builder::new_multi_thread().enable_all().build().unwrap().block_on(async {
            let locker = connect(url).await;
            let _guard = locker.lock("k").acquire().await.unwrap();
            pause();
        });
    });
}

fn drop_a_runtime_whose_task_holds(mut runtime: Builder, url: &str) {
    let runtime = runtime.enable_all().build().unwrap();
    let _call = runtime.block_on(async { Call::holding(connect(url).await.lock("k")).await });
    pause();
    drop(runtime);
}

#[test]
fn a_lock_held_by_a_task_of_a_dropped_current_thread_runtime_is_freed() {
    assert_freed_by_the_exit(|url| drop_a_runtime_whose_task_holds(Builder::new_current_thread(), url));
}

#[test]
fn a_lock_held_by_a_task_of_a_dropped_multi_thread_runtime_is_freed() {
    assert_freed_by_the_exit(|url| drop_a_runtime_whose_task_holds(Builder::new_multi_thread(), url));
}

#[test]
fn a_silent_server_delays_the_exit_by_about_a_second_however_many_locks_were_dropped() {
    let (server, mut child) = start(|url| {
        let _guards = ["a", "b", "c", "d", "e"].map(|key| acquire(url, key));
        pause();
    });
    server.proxy().silence();
    let started = Instant::now();
    child.send("go");
    assert!(child.wait().success());
    assert!(started.elapsed() < ms(2500), "{:?}", started.elapsed());
}
