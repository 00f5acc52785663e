//! `lua/claim_due.lua` by itself. `examples/reminders.rs` runs it in competing processes.

use lock_test_support::Server;
use redis::{Commands, RedisResult};

fn claim(server: &Server, range: [&str; 4]) -> RedisResult<Vec<(String, f64)>> {
    server.try_query(&[&["EVAL", lock_lua::CLAIM_DUE, "1", "due"], &range[..]].concat())
}

fn left(server: &Server) -> Vec<String> {
    server.query(&["ZRANGE", "due", "0", "-1"])
}

#[test]
fn it_takes_exactly_the_range_that_it_returns() {
    let server = Server::start();
    server.run(&["ZADD", "due", "1", "a", "2", "b", "2", "c", "2", "d", "2.5", "e", "3", "f", "9", "g"]);

    let taken = claim(&server, ["(1", "3", "2", "2"]).unwrap();
    assert_eq!(taken, [("d".to_owned(), 2.0), ("e".to_owned(), 2.5)]);
    assert_eq!(left(&server), ["a", "b", "c", "f", "g"]);
}

#[test]
fn an_empty_or_malformed_range_takes_nothing() {
    let server = Server::start();
    assert_eq!(claim(&server, ["-inf", "+inf", "0", "10"]).unwrap(), []);
    server.run(&["ZADD", "due", "5", "a"]);

    for range in [["-inf", "4", "0", "10"], ["-inf", "5", "1", "10"], ["-inf", "5", "0", "0"]] {
        assert_eq!(claim(&server, range).unwrap(), []);
    }
    assert!(claim(&server, ["-inf", "soon", "0", "10"]).is_err());
    assert_eq!(left(&server), ["a"]);
}

#[test]
fn it_takes_more_members_than_lua_can_unpack() {
    let server = Server::start();
    let members: Vec<_> = (0..10_001).map(|number| (number, number)).collect();
    server.connection().zadd_multiple::<_, _, _, ()>("due", &members).unwrap();

    assert_eq!(claim(&server, ["-inf", "9999", "0", "-1"]).unwrap().len(), 10_000);
    assert_eq!(left(&server), ["10000"]);
}
