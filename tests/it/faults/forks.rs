//! A forked child, which has its parent's memory and sockets but none of its threads.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{process, thread, time};

use fork::Fork;
use lock_core::Guard;
use rustix::process::{Pid, Signal, kill_process};

use crate::harness::*;

/// Runs a test, with a locker that has been used, in a process where no other test's thread can hold a mutex.
fn as_parent(test: impl FnOnce(&str, Locker)) {
    // Outside tokio, whose runtime would not survive the fork.
    let worker = futures::executor::block_on(Worker::define(async |url| {
        let locker = connect_blocking(&url);
        locker.lock("warm-up").run_blocking(|| Outcome::Ok(())).unwrap();
        test(&url, locker);
    }));
    let server = Server::start();
    worker.run(&server.url());
}

fn connect_blocking(url: &str) -> Locker {
    Locker::builder(url).connect_blocking().unwrap()
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(future)
}

/// Runs `work` in a forked child, which must succeed and exit promptly.
fn in_a_fork(work: impl FnOnce()) {
    let Fork::Parent(child) = fork::fork().unwrap() else {
        process::exit(catch_unwind(AssertUnwindSafe(work)).is_err().into());
    };
    let started = time::Instant::now();
    while started.elapsed() < PROMPTLY {
        if let Some(status) = fork::waitpid_nohang(child).unwrap() {
            return assert_eq!(status, 0, "the forked child failed");
        }
        thread::sleep(ms(10));
    }
    kill_process(Pid::from_raw(child).unwrap(), Signal::KILL).unwrap();
    fork::waitpid(child).unwrap();
    panic!("the forked child hangs");
}

#[track_caller]
fn assert_names_the_fork<T: std::fmt::Debug>(outcome: Outcome<T>) {
    let error = outcome.unwrap_err();
    assert_matches!(error, LockError::Invalid { .. });
    assert_says(&error, "fork");
}

#[test]
fn an_inherited_locker_refuses_calls_and_names_the_fork() {
    as_parent(|_, locker| {
        in_a_fork(|| assert_names_the_fork(block_on(locker.lock("k").wait_forever().run(forbidden()))));
        locker.lock("k").acquire_blocking().unwrap().release_blocking().unwrap();
    });
}

#[test]
fn an_inherited_locker_refuses_blocking_calls_and_names_the_fork() {
    as_parent(|_, locker| {
        in_a_fork(|| {
            assert_names_the_fork(locker.lock("k").wait_forever().run_blocking(|| Outcome::Ok(())));
            assert_names_the_fork(locker.lock_all(["a", "b"]).wait_forever().acquire_blocking());
        });
    });
}

#[test]
fn an_inherited_locker_refuses_admin_calls_and_names_the_fork() {
    as_parent(|_, locker| {
        in_a_fork(|| {
            assert_names_the_fork(block_on(locker.inspect("k")));
            assert_names_the_fork(block_on(locker.list("*")));
            assert_names_the_fork(block_on(locker.revoke("k", 1)));
            assert_names_the_fork(block_on(locker.forget("k")));
        });
    });
}

/// The parent keeps its lock, whatever the child does with its copy of the guard and the locker.
fn the_parent_keeps_its_lock(in_child: fn(Guard, &Locker)) {
    as_parent(|url, locker| {
        let mut guard = Some(locker.lock("k").acquire_blocking().unwrap());
        in_a_fork(|| in_child(guard.take().unwrap(), &locker));
        let rival = connect_blocking(url).lock("k").wait(A_WHILE).acquire_blocking();
        assert_matches!(rival, Err(LockError::Busy { .. }));
        guard.unwrap().release_blocking().unwrap();
    });
}

#[test]
fn an_inherited_lease_is_not_held() {
    the_parent_keeps_its_lock(|guard, _| {
        assert!(!guard.lease().is_held());
        assert_eq!(guard.lease().remaining(), ms(0));
        block_on(guard.lease().lost());
    });
}

#[test]
fn releasing_an_inherited_guard_leaves_the_parents_lock_alone() {
    the_parent_keeps_its_lock(|guard, _| assert!(guard.release_blocking().is_err()));
}

#[test]
fn dropping_an_inherited_guard_leaves_the_parents_lock_alone() {
    the_parent_keeps_its_lock(|guard, _| {
        block_on(async {
            drop(guard);
            // Time for a release to go out, if one were sent.
            sleep(A_WHILE).await;
        });
    });
}

#[test]
fn shutting_down_an_inherited_locker_returns_and_leaves_the_parents_lock_alone() {
    the_parent_keeps_its_lock(|_guard, locker| block_on(locker.shutdown(HOUR)));
}

#[test]
fn a_locker_made_after_a_fork_locks_and_renews() {
    as_parent(|url, locker| {
        let parents = locker.lock("parent").acquire_blocking().unwrap();
        in_a_fork(|| {
            let locker = connect_blocking(url);
            let guard = locker.lock("k").ttl(SHORT_TTL).acquire_blocking().unwrap();
            assert!(!block_on(is_free(&locker, "parent")));
            thread::sleep(2 * SHORT_TTL);
            guard.release_blocking().unwrap();
        });
        parents.release_blocking().unwrap();
    });
}

#[test]
fn an_in_memory_locker_made_after_a_fork_works() {
    as_parent(|_, _locker| {
        in_a_fork(|| {
            let locker = Locker::in_memory();
            // Without a runtime, this wait needs the library's own timer.
            locker.lock("k").min_hold(ms(100)).run_blocking(|| Outcome::Ok(())).unwrap();
            locker.lock("k").wait(PROMPTLY).acquire_blocking().unwrap().release_blocking().unwrap();
            assert!(block_on(is_free(&locker, "k")));
        });
    });
}

#[test]
fn a_forked_child_can_install_a_locker_in_place_of_its_parents() {
    as_parent(|url, locker| {
        locker.install().unwrap();
        in_a_fork(|| {
            connect_blocking(url).install().unwrap();
            Locker::current().unwrap().lock("k").run_blocking(|| Outcome::Ok(())).unwrap();
            assert_matches!(connect_blocking(url).install(), Err(LockError::Invalid { .. }));
        });
    });
}
