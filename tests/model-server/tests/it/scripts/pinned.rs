//! A real server that runs each call at a time of the test's choosing.

use std::time::Duration;

use lock_model_server::Entry;
use redis::{Value, from_redis_value};

use super::calls::Call;
use crate::peer::{eval, words};
use crate::real::Link;

/// In the year 2100, since the real clock must not reach it. Its microseconds are still exact in Lua.
pub const START: Duration = Duration::from_secs(4_102_444_800);

const PRELUDE: &str = include_str!("pinned_clock.lua");
const PLAIN_COMMAND: &str = "return redis.pcall(unpack(ARGV))";
const ENTRIES: &str = "
    local entries = {}
    for index, key in ipairs(redis.call('KEYS', '*')) do
      entries[index] = { key, redis.call('GET', key), expiry(key) }
    end
    return entries";

pub struct Pinned(pub Link);

impl Pinned {
    pub fn run(&mut self, call: &Call, now: Duration) -> Value {
        match call {
            Call::Script { script, keys, arguments } => self.eval(script.source(), keys, arguments, now),
            Call::Plain(command) => self.eval(PLAIN_COMMAND, &[], command, now),
        }
    }

    pub fn entries(&mut self, now: Duration) -> Vec<Entry> {
        let mut rows: Vec<(String, Vec<u8>, i64)> = from_redis_value(self.eval(ENTRIES, &[], &[], now)).unwrap();
        rows.sort();
        let time = |millis| u64::try_from(millis).ok().map(Duration::from_millis);
        rows.into_iter().map(|(key, value, expiry)| Entry { key, value, expires_at: time(expiry) }).collect()
    }

    pub fn clear(&mut self) {
        self.0.ask(&words("FLUSHALL"));
    }

    fn eval(&mut self, script: &str, keys: &[String], arguments: &[String], now: Duration) -> Value {
        let rest = [keys, arguments, &[now.as_micros().to_string()]].concat();
        self.0.ask(&eval(&[PRELUDE, script].concat(), keys.len(), &rest))
    }
}
