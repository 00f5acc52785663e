//! Replies that do not depend on the clock: bad arguments, patterns, and values that pass through Lua.

use std::time::Duration;

use lock_model_server::Server;
use redis::Value;

use crate::peer::{Words, ask, eval, words};
use crate::real::Real;

const NOW: Duration = Duration::from_secs(1_800_000_000);

/// Runs the commands on both servers, in RESP2 and then in RESP3.
fn compare(commands: &[Words], normalize: fn(Value) -> Value) {
    let real = Real::start();
    for protocol in ["HELLO 2", "HELLO 3"] {
        let mut link = real.connect();
        link.ask(&words("FLUSHALL"));
        link.ask(&words(protocol));
        let mut model = Server::new(NOW);
        let client = model.connect();
        ask(&mut model, client, &words(protocol), NOW);
        for command in commands {
            let [modelled, actual] = [ask(&mut model, client, command, NOW), link.ask(command)]
                .map(|reply| normalize(real.comparable(reply)));
            assert_eq!(modelled, actual, "{command:?} after {protocol}");
        }
    }
}

#[test]
fn commands_refuse_what_redis_refuses() {
    let commands = "PING; ping echo; PING a b; NONESUCH a b; GET; GET a b; MGET; DEL; EXISTS; PTTL; TIME now; SET a;
        SET a 1 PX; SET a 1 PX 0; SET a 1 PX -1; SET a 1 PXAT 0; SET a 1 PX 1.5; SET a 1 PX 01; SET a 1 PX +1;
        SET a 1 PX 9 PXAT 9; SET a 1 PX bad WHAT; SET a 1 PX 9223372036854775807; SET a 1 PX 9223372036854775808;
        EXISTS a; PEXPIRE a; PEXPIRE a bad; PEXPIREAT a -0; PEXPIRE a 9223372036854775807; PUBLISH a; PUBLISH a b;
        SELECT 16; SELECT -1; SELECT 0; HELLO 4; HELLO three; HELLO 3 WHAT; SUBSCRIBE; INFO nonesuch;
        WAIT 0 0; WAIT 1; WAIT 1 -1; WAIT 1 bad; WAIT bad 1;
        SCAN bad; SCAN 0 COUNT 0; SCAN 0 COUNT bad; SCAN 0 MATCH; SCAN 0 WHAT 1; EVAL return; EVAL return 1;
        EVAL return -1; EVAL return bad; EVALSHA 0000000000000000000000000000000000000000 0; EVAL return 0;
        EVALSHA 63143B6F8007B98C53CA2149822777B3566F9241 0; SUBSCRIBE news";
    compare(&commands.split(';').map(words).collect::<Vec<_>>(), |reply| reply);
}

#[test]
fn scan_matches_what_redis_matches() {
    let keys = r"a b c ab abc a* a? a[b] a\ a- é".split(' ').map(|key| words(&format!("SET {key} 1")));
    let patterns = r"* ? ?? a a* *b* a*c **c a\* a\? a\[b\] a\\ a\ [ab] [^a] [a-c] [c-a]? a[\\*] a[ a[b [] z*";
    let scans = patterns.split(' ').map(|pattern| words(&format!("SCAN 0 MATCH {pattern} COUNT 1000")));
    compare(&keys.chain(scans).collect::<Vec<_>>(), |reply| {
        let Ok((cursor, mut keys)) = redis::from_redis_value_ref::<(String, Words)>(&reply) else { return reply };
        keys.sort();
        Value::SimpleString(format!("{cursor} {keys:?}"))
    });
}

#[test]
fn values_pass_through_lua_as_in_redis() {
    let scripts = [
        "return",
        "return { 3.99, -3.99, 2 ^ 53, true, false, 'text', {}, { { 1 } } }",
        "return { 1, nil, 3 }",
        "return { 1, ignored = 2 }",
        "return { ok = 'FINE' }",
        "return { err = 'CODE and details', ok = 'FINE' }",
        "return { { ok = 'FINE' }, { ok = 1 }, { err = 1 } }",
        "return { KEYS, ARGV, #KEYS, type(ARGV[1]) }",
        "return { tostring(2 ^ 53), string.format('%.0f %d', 2 ^ 53, 3.7), 1800000000000 .. '' }",
        "return redis.call('SET', KEYS[1], 1800000000000123)",
        "return { redis.call('SET', KEYS[1], -1.5, 'GET'), redis.call('GET', KEYS[1]) }",
        "return { redis.call('SET', KEYS[1], 1).ok, type(redis.call('EXISTS', KEYS[1])) }",
        "return { redis.call('GET', 'missing') == false, redis.call('MGET', 'missing', KEYS[1]) }",
        "return { redis.call('SET', KEYS[1], 2, 'NX') == false, type(redis.call('TIME')[2]) }",
        "return { type(redis.pcall('SET', KEYS[1], 1, 'WHAT').err), 'goes on' }",
        "return redis.pcall('SET', KEYS[1], 1, 'PX', 1.5)",
        "redis.call('SET', KEYS[1], 'stays') redis.call('SET', KEYS[1], 1, 'WHAT') redis.call('DEL', KEYS[1])",
        "return redis.call('GET', KEYS[1])",
        "return redis.call()",
        "return redis.call('GET')",
        "return redis.call('GET', nil)",
        "return redis.call('GET', true)",
        "return redis.call('GET', {})",
        "return redis.call('NONESUCH')",
        "return redis.call('SUBSCRIBE', 'news')",
        "error('on purpose')",
        "return 1 + {}",
        "return undefined",
        "global = 1",
        "not Lua",
    ];
    compare(&scripts.map(|script| eval(script, 1, &words("key 1 two"))), |reply| reply);
}
