//! What the scripts' replies and records mean, as far as the test needs it to know what it has reached.

use std::time::Duration;

use lock_model_server::Entry;
use redis::{Value, from_redis_value_ref};

use super::calls::{Call, Script};

pub const ALL: [&str; 31] = [
    "acquire: granted",
    "acquire: busy",
    "acquire: foreign",
    "acquire: done",
    "acquire: other permits",
    "acquire: spent",
    "finish: held",
    "finish: not held",
    "forget: none",
    "forget: removed",
    "forget: another marker",
    "permits: none",
    "permits: some",
    "pulse: only a birth",
    "pulse: a reign",
    "release: all held",
    "release: some not held",
    "renew: all renewed",
    "renew: gone",
    "renew: revoked",
    "revoke: no such hold",
    "revoke: asked holders",
    "revoke: revoked",
    "tokens: one",
    "tokens: several",
    "plain: set",
    "plain: taken",
    "met: expired holder",
    "met: expired waiter",
    "met: last millisecond",
    PUBLISHED,
];
pub const PUBLISHED: &str = "published";

fn integers(reply: &Value) -> Vec<i64> {
    match reply {
        Value::Int(number) => vec![*number],
        Value::Array(items) => items.iter().flat_map(integers).collect(),
        _ => Vec::new(),
    }
}

fn words_in_first(reply: &Value) -> usize {
    let (first, _): (String, Value) = from_redis_value_ref(reply).unwrap();
    first.split(' ').count()
}

pub fn of_reply(call: &Call, reply: &Value) -> &'static str {
    let Call::Script { script, .. } = call else {
        return if *reply == Value::Nil { "plain: taken" } else { "plain: set" };
    };
    match (script, &integers(reply)[..]) {
        (Script::Acquire, [0, ..]) => "acquire: granted",
        (Script::Acquire, [1, ..]) => "acquire: busy",
        (Script::Acquire, [2, ..]) => "acquire: foreign",
        (Script::Acquire, [3, ..]) => "acquire: done",
        (Script::Acquire, [4, ..]) => "acquire: other permits",
        (Script::Acquire, [5, ..]) => "acquire: spent",
        (Script::Finish, [0]) => "finish: not held",
        (Script::Finish, [1]) => "finish: held",
        (Script::Forget, [0]) => "forget: none",
        (Script::Forget, [1]) => "forget: removed",
        (Script::Forget, [_]) => "forget: another marker",
        (Script::Permits, [0, ..]) => "permits: none",
        (Script::Permits, [_, ..]) => "permits: some",
        (Script::Pulse, []) if words_in_first(reply) == 2 => "pulse: only a birth",
        (Script::Pulse, []) => "pulse: a reign",
        (Script::Release, [0]) => "release: all held",
        (Script::Release, [_, ..]) => "release: some not held",
        (Script::Renew, []) => "renew: all renewed",
        (Script::Renew, [_, 0, ..]) => "renew: gone",
        (Script::Renew, [_, 1, ..]) => "renew: revoked",
        (Script::Revoke, []) if *reply == Value::Array(Vec::new()) => "revoke: no such hold",
        (Script::Revoke, []) => "revoke: asked holders",
        (Script::Revoke, [1]) => "revoke: revoked",
        (Script::Tokens, [_, 1]) => "tokens: one",
        (Script::Tokens, [_, _]) => "tokens: several",
        _ => panic!("{call:?} gave {reply:?}, which is no known kind of reply"),
    }
}

/// What a call is about to meet in its first key.
pub fn of_state(call: &Call, entries: &[Entry], now: Duration) -> Vec<&'static str> {
    let Call::Script { keys, .. } = call else { return Vec::new() };
    let Some(entry) = entries.iter().find(|entry| entry.key == keys[0]) else { return Vec::new() };
    let has_expired_line = |kind| {
        String::from_utf8_lossy(&entry.value).lines().any(|line| match line.split(' ').collect::<Vec<_>>()[..] {
            [first, _owner, expires, ..] => first == kind && expires.parse::<u128>().unwrap() < now.as_millis(),
            _ => false,
        })
    };
    let is_last_millisecond = entry.expires_at.is_some_and(|time| time.as_millis() == now.as_millis());
    let met = [
        has_expired_line("H").then_some("met: expired holder"),
        has_expired_line("W").then_some("met: expired waiter"),
        is_last_millisecond.then_some("met: last millisecond"),
    ];
    met.into_iter().flatten().collect()
}

/// The first token of a grant.
pub fn granted_token(call: &Call, reply: &Value) -> Option<u64> {
    (of_reply(call, reply) == "acquire: granted").then(|| integers(reply)[1].unsigned_abs())
}

/// Sorts the lists that a script fills from `pairs`, whose order differs between builds of Lua.
pub fn in_order(call: &Call, reply: Value) -> Value {
    let (Call::Script { script, .. }, Value::Array(items)) = (call, &reply) else { return reply };
    let mut groups: Vec<_> = match script {
        Script::Release => items.chunks(1).collect(),
        Script::Renew => items.chunks(2).collect(),
        _ => return reply,
    };
    groups.sort_by_key(|group| integers(&group[0]));
    Value::Array(groups.concat())
}
