//! Evidence of lost data: a key on each shard's primary, overwritten with the time again and again.
//! The value that a write replaces shows how much the server remembers.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::sleep;
use std::time::Duration;

use lock_checker::event::{Event, Shard, Time};
use lock_test_support::Server;
use redis::{Connection, RedisResult};

use super::Stage;
use crate::history::now;

const PERIOD: Duration = Duration::from_millis(20);
/// For each shard a key and its slot, which no worker uses and no fault moves.
const KEYS: [(&str, u16); 3] = [("canary:{3}", 1584), ("canary:{1}", 9842), ("canary:{0}", 13907)];

pub fn key(shard: Shard) -> &'static str {
    KEYS[usize::from(shard.0)].0
}

pub fn slot(shard: Shard) -> u16 {
    KEYS[usize::from(shard.0)].1
}

pub struct Canary<'a> {
    stage: &'a Stage<'a>,
    shard: Shard,
    last: Mutex<Option<Written>>,
}

#[derive(Clone, Copy)]
struct Written {
    port: u16,
    at: Time,
}

impl<'a> Canary<'a> {
    pub fn new(stage: &'a Stage<'a>, shard: Shard) -> Self {
        Self { stage, shard, last: Mutex::new(None) }
    }

    /// Writes to `node` whenever it is the primary. Each node needs a thread, since a frozen one blocks.
    pub fn keep_on(&self, node: &Server, done: &AtomicBool) {
        let is_primary = || self.stage.authority.primary(self.shard) == node.port();
        let mut connection = None;
        while !done.load(Relaxed) {
            sleep(PERIOD);
            if !is_primary() {
                continue;
            }
            connection = connection.or_else(|| node.try_connection().ok());
            let written = Written { port: node.port(), at: now() };
            match connection.as_mut().map(|open| self.replace(open, written.at)) {
                Some(Ok(found)) if is_primary() => self.compare(found, written),
                _ => connection = None,
            }
        }
    }

    fn replace(&self, node: &mut Connection, time: Time) -> RedisResult<Option<Time>> {
        let found: Option<u64> = redis::cmd("GETSET").arg(key(self.shard)).arg(time.as_nanos() as u64).query(node)?;
        Ok(found.map(Time::from_nanos))
    }

    fn compare(&self, found: Option<Time>, written: Written) {
        let Some(last) = self.last.lock().expect("nothing panics with the canary locked").replace(written) else {
            return;
        };
        // A new primary that has the last value may still lack what was written after that.
        if last.port != written.port || found < Some(last.at) {
            self.stage.recorder.record(Event::Forgot { shard: self.shard, kept_until: found, after: last.at });
        }
    }
}
