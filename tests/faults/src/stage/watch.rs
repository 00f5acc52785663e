//! Records failovers as the servers see them, whoever caused them.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::sleep;
use std::time::Duration;

use lock_checker::event::{Event, Shard, Time};
use lock_test_support::{Sentinel, Server};
use redis::{Cmd, Value};

use crate::history::{Recorder, now};

const PERIOD: Duration = Duration::from_millis(10);

pub fn promotions(node: &Server, shard: Shard, recorder: &Recorder, done: &AtomicBool) {
    changes(node, &redis::cmd("ROLE"), 0, done, |role, after| {
        if *role == Value::BulkString("master".into()) {
            recorder.record(Event::Promoted { shard, after });
        }
    });
}

pub fn announcements(sentinel: &Server, recorder: &Recorder, done: &AtomicBool) {
    let question = redis::cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(Sentinel::NAME).take();
    changes(sentinel, &question, 1, done, |port, after| {
        let port = redis::from_redis_value_ref(port).expect("a Sentinel names a port");
        recorder.record(Event::Announced { port, after });
    });
}

/// Reports each change in one field of a running server's answer, with when it last had not changed.
fn changes(server: &Server, question: &Cmd, field: usize, done: &AtomicBool, on_change: impl Fn(&Value, Time)) {
    let (mut connection, mut last) = (None, None);
    while !done.load(Relaxed) {
        let asked_at = now();
        connection = connection.or_else(|| server.try_connection().ok());
        let answer = connection.as_mut().and_then(|open| question.query::<Vec<Value>>(open).ok());
        match answer.map(|mut fields| fields.swap_remove(field)) {
            Some(value) => {
                if let Some((_, after)) = last.replace((value.clone(), asked_at)).filter(|(old, _)| *old != value) {
                    on_change(&value, after);
                }
            }
            // A promotion by Sentinel closes connections too, so only a refusal means a death.
            None if connection.take().is_some() => continue,
            None => last = None,
        }
        sleep(PERIOD);
    }
}
