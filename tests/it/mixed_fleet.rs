//! Sharing a key with the real redis-py and rslock.

use std::process::Command;
use std::thread;

use lock_test_support::Child;
use redis::Commands;
use rslock::LockManager;

use crate::harness::*;

const KEY: &str = "tally";
/// The same lock, as clients without our prefix name it.
const REDIS_KEY: &str = "lock:tally";
const FOREIGN_TTL: std::time::Duration = secs(60);

struct RedisPy(Child);

impl RedisPy {
    fn start(server: &Server) -> Self {
        let mut python = Command::new("python3");
        python.args(["-c", include_str!("mixed_fleet.py"), &server.url(), REDIS_KEY]);
        let child = Child::spawn(python.env("PYTHONPATH", concat!(env!("CARGO_MANIFEST_DIR"), "/target/python")));
        assert_eq!(child.line_within(PATIENCE).as_deref(), Ok("ready"), "is redis-py missing? tests/run installs it");
        Self(child)
    }

    fn ask(&mut self, command: &str) -> String {
        self.0.send(command);
        self.0.expect("result")
    }
}

fn rslock(server: &Server) -> LockManager {
    let mut manager = LockManager::new(vec![server.url()]);
    manager.set_retry(2, ms(2));
    manager
}

/// An increment that loses updates if two overlap.
fn increment(redis: &mut redis::Connection, client: &str) {
    let value: usize = redis.get("counter").unwrap();
    thread::sleep(ms(1));
    redis::pipe().set("counter", value + 1).rpush("turns", client).exec(redis).unwrap();
}

/// Counts calls of `locked_increment` until told to stop. The pauses leave gaps for polling clients.
fn count(server: &Server, mut locked_increment: impl FnMut(&mut redis::Connection)) -> usize {
    let mut redis = server.connection();
    let mut increments = 0;
    while !redis.exists::<_, bool>("stop").unwrap() {
        locked_increment(&mut redis);
        increments += 1;
        thread::sleep(ms(10 + increments as u64 * 7 % 20));
    }
    increments
}

fn count_with_ours(server: &Server) -> usize {
    let locker = Locker::builder(server.url()).connect_blocking().unwrap();
    count(server, |redis| {
        let body = || {
            increment(redis, "ours");
            Outcome::Ok(())
        };
        locker.lock(KEY).wait(PATIENCE).run_blocking(body).unwrap();
    })
}

fn count_with_rslock(server: &Server) -> usize {
    let (runtime, manager) = (tokio::runtime::Runtime::new().unwrap(), rslock(server));
    count(server, |redis| {
        let lock = runtime.block_on(manager.acquire_no_guard(REDIS_KEY, FOREIGN_TTL)).unwrap();
        increment(redis, "rslock");
        runtime.block_on(manager.unlock(&lock));
    })
}

fn count_with_redis_py(server: &Server) -> usize {
    RedisPy::start(server).ask("count").parse().unwrap()
}

/// Whether each kind of client has followed each other kind several times.
fn is_well_mixed(turns: &[String]) -> bool {
    let clients = ["ours", "rslock", "redis-py"];
    let follows = |from, to| turns.windows(2).filter(|pair| *pair == [from, to]).count();
    clients.iter().all(|from| clients.iter().all(|to| from == to || follows(*from, *to) >= 5))
}

#[test]
fn redis_py_rslock_and_we_lose_no_update_of_one_counter() {
    let server = &Server::start();
    server.run(&["SET", "counter", "0"]);
    let turns = || server.query::<Vec<String>>(&["LRANGE", "turns", "0", "-1"]);

    let increments: usize = thread::scope(|scope| {
        let members = [count_with_ours, count_with_rslock, count_with_redis_py].repeat(2);
        let members: Vec<_> = members.into_iter().map(|member| scope.spawn(move || member(server))).collect();
        // It does not panic here, or the members would never be told to stop.
        let started = Instant::now();
        while !is_well_mixed(&turns()) && started.elapsed() < PATIENCE && !members.iter().any(|it| it.is_finished()) {
            thread::sleep(ms(50));
        }
        server.run(&["SET", "stop", "1"]);
        members.into_iter().map(|member| member.join().unwrap()).sum()
    });

    assert!(is_well_mixed(&turns()), "the clients hardly contended: {:?}", turns());
    assert_eq!(server.query::<usize>(&["GET", "counter"]), increments);
}

#[tokio::test]
async fn our_hold_keeps_redis_py_and_rslock_out_while_others_queue() {
    let server = Server::start();
    let (holder, waiter) = (connect(server.url()).await, connect(server.url()).await);
    let (mut python, rslock) = (RedisPy::start(&server), rslock(&server));
    let mut assert_kept_out = async || {
        assert_eq!(python.ask("try"), "False");
        assert_matches!(rslock.lock(REDIS_KEY, FOREIGN_TTL).await.err(), Some(rslock::LockError::Unavailable));
    };

    let first = holder.lock(KEY).acquire().await.unwrap();
    assert_kept_out().await;
    let second = tokio::spawn(waiter.lock(KEY).wait(PATIENCE).acquire());
    queued(&holder, KEY, 1).await;
    assert_kept_out().await;
    // Neither their attempts nor rslock's clean-up after one has disturbed the hold.
    first.release().await.unwrap();
    second.await.unwrap().unwrap().release().await.unwrap();

    let reader = holder.lock(KEY).shared().acquire().await.unwrap();
    assert_kept_out().await;
    reader.release().await.unwrap();
    assert_eq!(python.ask("try"), "True");
}

/// With a foreign client holding the key, checks that a call of ours runs only after `release`.
async fn assert_we_wait_for(server: &Server, release: impl AsyncFnOnce()) {
    let value = || server.query::<Vec<u8>>(&["GET", REDIS_KEY]);
    let theirs = value();
    let waiting = tokio::spawn(connect(server.url()).await.lock(KEY).wait(PATIENCE).run(token()));
    sleep(A_WHILE).await;
    assert!(!waiting.is_finished());
    assert_eq!(value(), theirs);

    release().await;
    promptly(waiting).await.unwrap().unwrap();
}

#[tokio::test]
async fn we_wait_for_redis_py_and_leave_its_lock_intact() {
    let server = Server::start();
    let mut python = RedisPy::start(&server);
    assert_eq!(python.ask("try"), "True");
    // redis-py raises an error on releasing a lock that is no longer its own.
    assert_we_wait_for(&server, async || assert_eq!(python.ask("release"), "None")).await;
}

#[tokio::test]
async fn we_wait_for_rslock_and_leave_its_lock_intact() {
    let server = Server::start();
    let rslock = rslock(&server);
    let lock = rslock.acquire_no_guard(REDIS_KEY, FOREIGN_TTL).await.unwrap();
    assert_we_wait_for(&server, async || rslock.unlock(&lock).await).await;
}
