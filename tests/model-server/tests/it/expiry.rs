//! The plain commands on the real server's own clock, exact to the millisecond.
//!
//! Commands are sent between two TIMEs. Only if both show the intended millisecond has all in between run in it,
//! and then the model runs the same at that time. Otherwise the case starts again, so load costs only retries.

use std::time::{Duration, Instant, SystemTime};

use fastrand::Rng;
use lock_model_server::Server;
use lock_test_support::PATIENCE;
use redis::{Value, from_redis_value};

use crate::peer::{Words, ask, pack, words};
use crate::real::{Link, Real};

/// Commands for one millisecond, given by its distance from the start. In them, `@5` is the start plus 5 ms.
type Stage<'a> = (u64, &'a [String]);

fn clock_millis() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64
}

fn resolve(line: &str, start: u64) -> Words {
    let absolute = |offset: &str| start.saturating_add_signed(offset.parse().unwrap()).to_string();
    words(line).into_iter().map(|word| word.strip_prefix('@').map(absolute).unwrap_or(word)).collect()
}

/// The replies, if the server ran all of the commands in that millisecond.
fn run_at(link: &mut Link, millisecond: u64, commands: &[Words]) -> Option<Vec<Value>> {
    let time = [words("TIME")];
    let bytes: Vec<u8> = time.iter().chain(commands).chain(&time).flat_map(pack).collect();
    while clock_millis() < millisecond {
        std::hint::spin_loop();
    }
    link.write(&bytes);
    let before = link.read();
    let replies = commands.iter().map(|_| link.read()).collect();
    let is_on_time = |time| {
        let (seconds, micros): (u64, u64) = from_redis_value(time).unwrap();
        seconds * 1000 + micros / 1000 == millisecond
    };
    [before, link.read()].into_iter().all(is_on_time).then_some(replies)
}

/// Returns the replies, on which both servers agree.
fn compare(real: &Real, link: &mut Link, stages: &[Stage<'_>]) -> Vec<Value> {
    let deadline = Instant::now() + PATIENCE;
    let (start, actual) = loop {
        assert!(Instant::now() < deadline, "the server never ran {stages:?} on time");
        link.ask(&words("FLUSHALL"));
        let start = clock_millis() + 1;
        let run = |&(offset, lines): &Stage<'_>| {
            run_at(link, start + offset, &lines.iter().map(|line| resolve(line, start)).collect::<Vec<_>>())
        };
        if let Some(replies) = stages.iter().map(run).collect::<Option<Vec<_>>>() {
            break (start, replies.concat());
        }
    };
    let mut model = Server::new(Duration::from_millis(start));
    let client = model.connect();
    let lines = stages.iter().flat_map(|&(offset, lines)| lines.iter().map(move |line| (offset, line)));
    for ((offset, line), actual) in lines.zip(&actual) {
        // Late in the millisecond, which must make no difference.
        let now = Duration::from_millis(start + offset) + Duration::from_micros(999);
        let modelled = ask(&mut model, client, &resolve(line, start), now);
        assert_eq!(real.comparable(modelled), real.comparable(actual.clone()), "{line} at {offset} ms in {stages:?}");
    }
    actual
}

#[test]
fn a_key_lives_through_the_millisecond_of_its_expiry() {
    let real = Real::start();
    let mut link = real.connect();
    let set = ["SET past 1 PX 1", "SET last 1 PXAT @2", "SET future 1 PX 3"].map(str::to_owned);
    let probes = ["PTTL #", "GET #", "EXISTS #", "DEL #", "SET # 2 NX", "SET # 2 GET", "PEXPIRE # 9", "SCAN 0 MATCH #"];
    for probe in probes {
        let lines = ["past", "last", "future"].map(|key| probe.replace('#', key));
        let replies = compare(&real, &mut link, &[(0, &set), (2, &lines)]);
        assert_ne!(replies[3], replies[4], "{probe} should tell an expired key from one in its last millisecond");
    }
}

fn random_command(rng: &mut Rng) -> String {
    let key = rng.choice(["a", "b"]).unwrap();
    let value = rng.u8(..);
    match rng.u8(..8) {
        // Versions differ on NX with GET, and on a PXAT that names the present.
        0..4 => {
            let option = rng.choice(["", "NX", "GET"]).unwrap();
            let expiry = rng.choice(["", "PX 1", "px 70", "PX 5 PX 6", "PXAT 1", "PXAT @-1", "PXAT @1"]).unwrap();
            format!("SET {key} {value} {option} {expiry}")
        }
        4 => format!("PEXPIRE {key} {}", rng.i8(-1..=2)),
        5 => format!("PEXPIREAT {key} @{}", rng.i8(-1..=2)),
        6 => format!("DEL {key} a"),
        _ => format!("EXISTS {key} a"),
    }
}

#[test]
fn plain_commands_leave_the_same_values_and_expiries() {
    let real = Real::start();
    let mut link = real.connect();
    for seed in 0..200 {
        let mut rng = Rng::with_seed(seed);
        let command_and_look = |_| [random_command(&mut rng), "MGET a b".into(), "PTTL a".into(), "PTTL b".into()];
        compare(&real, &mut link, &[(0, &(0..5).flat_map(command_and_look).collect::<Vec<_>>())]);
    }
}
