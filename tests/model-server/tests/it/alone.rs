//! What a simulation steers: fragments, time, the replica, the ACL and the script cache.

use std::time::Duration;

use lock_model_server::{ClientId, Replica, Server};
use redis::{InfoDict, Value, from_redis_value};

use crate::peer::{Words, ask, eval, output, pack, words};

const START: Duration = Duration::from_secs(1_800_000_000);

fn at(millis: u64) -> Duration {
    START + Duration::from_millis(millis)
}

fn connected() -> (Server, ClientId) {
    let mut server = Server::new(START);
    let client = server.connect();
    (server, client)
}

fn pipeline(lines: &[&str]) -> Vec<u8> {
    lines.iter().flat_map(|line| pack(&words(line))).collect()
}

#[track_caller]
fn error_code(server: &mut Server, client: ClientId, command: &Words) -> String {
    match ask(server, client, command, START) {
        Value::ServerError(error) => error.code().to_owned(),
        other => panic!("{command:?} gave {other:?}"),
    }
}

#[test]
fn a_stream_may_be_cut_anywhere() {
    let stream = pipeline(&["SET key value", "GET key", "GET other", "HELLO 4"]);
    for size in 1..=stream.len() {
        let (mut server, client) = connected();
        stream.chunks(size).for_each(|fragment| server.receive(client, fragment, START));
        let replies = b"+OK\r\n$5\r\nvalue\r\n$-1\r\n-NOPROTO unsupported protocol version\r\n";
        assert_eq!(server.take_output(), [(client, replies.to_vec())]);
    }
}

#[test]
fn nothing_runs_after_bytes_that_are_not_resp() {
    let (mut server, client) = connected();
    server.receive(client, &[b"*1\r\n$1\r\nlong\r\n", &pipeline(&["SET key value"])[..]].concat(), START);
    assert!(matches!(output(&mut server)[..], [(_, Value::ServerError(_))]));
    assert_eq!(server.entries(START), []);
}

#[test]
fn a_wait_blocks_only_its_own_connection_until_it_times_out() {
    let (mut server, client) = connected();
    let other = server.connect();
    server.set_replica(Replica::Stopped, START);
    server.receive(client, &pipeline(&["SET key value", "WAIT 1 25", "DEL key", "WAIT 1 50"]), START);
    assert_eq!(output(&mut server), [(client, Value::Okay)]);
    assert_eq!(ask(&mut server, other, &words("EXISTS key"), at(24)), Value::Int(1));
    assert_eq!(ask(&mut server, other, &words("WAIT 1 25"), at(24)), Value::Int(1), "it has written nothing");

    assert_eq!(server.next_timer(), Some(at(25)));
    server.advance(at(25));
    assert_eq!(output(&mut server), [(client, Value::Int(0)), (client, Value::Int(1))]);
    assert_eq!(server.next_timer(), Some(at(75)));
}

#[test]
fn a_wait_ends_when_the_replica_catches_up() {
    let (mut server, client) = connected();
    server.receive(client, &pipeline(&["WAIT 1 0"]), START);
    assert_eq!(server.next_timer(), None);
    server.set_replica(Replica::Acknowledging, at(7));
    assert_eq!(server.next_timer(), Some(at(7)));
    server.advance(at(7));
    assert_eq!(output(&mut server), [(client, Value::Int(1))]);
}

#[test]
fn a_disconnect_drops_queued_commands_and_subscriptions() {
    let (mut server, client) = connected();
    let other = server.connect();
    server.receive(client, &pipeline(&["HELLO 3", "SUBSCRIBE news", "WAIT 1 25", "SET queued value"]), START);
    server.disconnect(client);
    server.receive(client, &pipeline(&["SET late value"]), at(1));
    assert_eq!(ask(&mut server, other, &words("PUBLISH news hello"), at(30)), Value::Int(0));
    assert_eq!(server.entries(at(30)), []);
}

#[test]
fn info_follows_the_replica() {
    let (mut server, client) = connected();
    let mut write_and_look = |replica| {
        server.set_replica(replica, START);
        ask(&mut server, client, &words("SET key value"), START);
        let info: InfoDict = from_redis_value(ask(&mut server, client, &words("INFO"), START)).unwrap();
        let fields = ["connected_slaves", "sync_full", "repl_backlog_active", "master_repl_offset"];
        let line = info.get::<String>("slave0").unwrap_or_default();
        let acknowledged = line.split(',').find_map(|part| part.strip_prefix("offset=")?.parse::<u64>().ok());
        (fields.map(|field| info.get::<u64>(field).unwrap()), acknowledged)
    };
    assert_eq!(write_and_look(Replica::None), ([0, 0, 0, 0], None));
    assert_eq!(write_and_look(Replica::Acknowledging), ([1, 1, 1, 3], Some(3)));
    assert_eq!(write_and_look(Replica::Stopped), ([1, 1, 1, 4], Some(3)));
    assert_eq!(write_and_look(Replica::Stopped), ([1, 1, 1, 5], Some(3)));
    assert_eq!(write_and_look(Replica::None), ([0, 1, 1, 6], None));
    assert_eq!(write_and_look(Replica::Acknowledging), ([1, 2, 1, 7], Some(7)));
}

#[test]
fn pub_sub_can_be_denied() {
    let (mut server, client) = connected();
    server.set_pub_sub(false);
    for command in [words("SUBSCRIBE news"), words("PUBLISH news hi"), eval("redis.call('PUBLISH', 1, 2)", 0, &[])] {
        assert_eq!(error_code(&mut server, client, &command), "NOPERM");
    }
}

#[test]
fn a_digest_is_known_only_to_the_server_that_ran_its_script_and_until_a_flush() {
    let (mut server, client) = connected();
    let by_digest = words("EVALSHA e0e1f9fabfc9d4800c877a703b823ac0578ff8db 0");
    ask(&mut server, client, &eval("return 1", 0, &[]), START);
    assert_eq!(ask(&mut server, client, &by_digest, START), Value::Int(1));

    let (mut fresh, fresh_client) = connected();
    assert_eq!(error_code(&mut fresh, fresh_client, &by_digest), "NOSCRIPT");
    server.flush_scripts();
    assert_eq!(error_code(&mut server, client, &by_digest), "NOSCRIPT");
}

#[test]
fn a_script_can_leave_nothing_in_the_shared_lua_state() {
    let (mut server, client) = connected();
    for script in ["leak = 1", "type = 1", "string.leak = 1", "setmetatable(redis, {})", "return math.random()"] {
        assert_eq!(error_code(&mut server, client, &eval(script, 0, &[])), "ERR");
    }
}

#[test]
fn a_scan_finds_every_key_that_stays() {
    let (mut server, client) = connected();
    server.receive(client, &pipeline(&["SET d 1", "SET c 1", "SET b 1", "SET a 1"]), START);
    server.take_output();
    let mut cursor = 0_u64;
    let mut found = Vec::new();
    for _ in 0..4 {
        let reply = ask(&mut server, client, &words(&format!("SCAN {cursor} COUNT 1")), START);
        let (next, [key]): (u64, [String; 1]) = from_redis_value(reply).unwrap();
        ask(&mut server, client, &words(&format!("DEL {key}")), START);
        found.push(key);
        cursor = next;
    }
    assert_eq!((cursor, found), (0, words("d c b a")));
}

#[test]
fn the_token_script_runs_on_the_given_time() {
    let (mut server, client) = connected();
    let reply = ask(&mut server, client, &eval(lock_lua::TOKENS, 1, &words("counter 3")), START);
    assert_eq!(from_redis_value::<(u128, u32)>(reply).unwrap(), (START.as_micros(), 3));
    assert_eq!(server.entries(START)[0].value, (START.as_micros() + 2).to_string().into_bytes());
}
