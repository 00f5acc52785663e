//! Seeded sequences of the lock scripts on both servers, which must agree exactly after every call.
//!
//! The model runs the scripts as they are. On the real server a prelude pins the clock to the model's,
//! so a sequence depends on its seed alone, and leases end without anything sleeping.

mod calls;
mod outcomes;
mod pinned;
mod workload;

use std::collections::BTreeSet;
use std::time::Duration;

use lock_model_server::{ClientId, Entry, Server};
use redis::Value;

use self::calls::Call;
use self::pinned::{Pinned, START};
use self::workload::Workload;
use crate::peer::{ask, eval, output, pack, words};
use crate::real::Real;

const SEEDS: u64 = 20;
const CALLS_PER_SEED: usize = 200;
const LISTENER: &str = "7";

fn subscriber_setup() -> [Vec<String>; 3] {
    let subscribe = |listener| words(&format!("SUBSCRIBE {}", calls::channel(listener)));
    [words("HELLO 3"), subscribe(LISTENER), subscribe("")]
}

/// All that a call can be seen to do.
#[derive(Debug, PartialEq)]
struct Effects {
    reply: Value,
    pushes: Vec<Value>,
    entries: Vec<(String, String, Option<Duration>)>,
}

impl Effects {
    fn new(call: &Call, reply: Value, pushes: Vec<Value>, entries: Vec<Entry>) -> Self {
        let readable = |entry: Entry| (entry.key, entry.value.escape_ascii().to_string(), entry.expires_at);
        Self { reply: outcomes::in_order(call, reply), pushes, entries: entries.into_iter().map(readable).collect() }
    }
}

struct Model {
    server: Server,
    caller: ClientId,
}

impl Model {
    fn new() -> Self {
        let mut server = Server::new(START);
        let subscriber = server.connect();
        for command in subscriber_setup() {
            ask(&mut server, subscriber, &command, START);
        }
        let caller = server.connect();
        ask(&mut server, caller, &words("HELLO 3"), START);
        Self { server, caller }
    }

    fn run(&mut self, call: &Call, now: Duration) -> Effects {
        let command = match call {
            Call::Script { script, keys, arguments } => {
                eval(script.source(), keys.len(), &[&keys[..], arguments].concat())
            }
            Call::Plain(command) => command.clone(),
        };
        self.server.receive(self.caller, &pack(&command), now);
        let mut values = output(&mut self.server);
        let reply = values.pop_if(|(client, _)| *client == self.caller).expect("a reply").1;
        Effects::new(call, reply, values.into_iter().map(|(_, push)| push).collect(), self.server.entries(now))
    }
}

#[test]
fn the_lock_scripts_do_the_same_on_both_servers() {
    let real = Real::start();
    let mut pinned = Pinned(real.connect());
    let mut subscriber = real.connect();
    for command in subscriber_setup() {
        subscriber.ask(&command);
    }
    let mut unreached = BTreeSet::from(outcomes::ALL);

    for seed in 0..SEEDS {
        pinned.clear();
        let mut model = Model::new();
        let mut workload = Workload::new(seed);
        let mut now = START;
        for step in 0..CALLS_PER_SEED {
            now = workload.next_time(now, &model.server.entries(now));
            let before = model.server.entries(now);
            let call = workload.next_call(&before);

            let reply = pinned.run(&call, now);
            let actual = Effects::new(&call, reply, subscriber.pushes(), pinned.entries(now));
            assert_eq!(model.run(&call, now), actual, "seed {seed}, step {step}, at {now:?}: {call:?}");

            workload.observe(&call, &actual.reply);
            let mut reached = outcomes::of_state(&call, &before, now);
            reached.push(outcomes::of_reply(&call, &actual.reply));
            reached.extend(actual.pushes.first().map(|_| outcomes::PUBLISHED));
            unreached.retain(|outcome| !reached.contains(outcome));
        }
    }
    assert!(unreached.is_empty(), "no sequence reached {unreached:?}");
}
