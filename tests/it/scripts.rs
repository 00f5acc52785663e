//! Orders of requests that the scripts must cope with, and that calls meet too rarely to be tested by.

use crate::harness::*;

const GRANTED: i64 = 0;

/// Runs `acquire.lua` for an owner that queues, and wants `tokens`.
fn acquire(server: &Server, owner: u8, mode: &str, tokens: &str) -> Vec<i64> {
    let owner = format!("{:032}.{owner}.1@host", 0);
    let arguments = [&owner, mode, "30000", tokens, "0", "1", "-", "wake:", "0", "0"];
    server.query(&[&["EVAL", lock_lua::ACQUIRE, "2", "lock:k", "counter"], &arguments[..]].concat())
}

#[test]
fn an_acquire_that_lands_late_keeps_the_token_that_its_owner_is_using() {
    let server = Server::start();
    let first = acquire(&server, 1, "x", "1");
    assert_eq!(first[0], GRANTED);
    assert_eq!(acquire(&server, 1, "x", "16")[..3], first[..3]);
}

#[tokio::test]
async fn a_lock_that_was_passed_to_a_writer_and_claimed_by_a_reader_admits_the_readers_behind_it() {
    let server = Server::start();
    let locker = connect(server.url()).await;
    let holder = Call::holding(locker.lock("k")).await;
    acquire(&server, 1, "x", "1");
    acquire(&server, 2, "s", "1");
    holder.finish().await.unwrap();
    assert_eq!(acquire(&server, 1, "s", "1")[0], GRANTED);
    assert_eq!(locker.list("k").await.unwrap()[0].waiters, []);
}
