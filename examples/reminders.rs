//! Four processes compete for the due reminders in a sorted set, and none is sent twice.
//!
//! Work that fits in one script needs no lock: `lua/claim_due.lua` reads a range and removes it in
//! one step. A worker that dies loses the batch that it had claimed, so delivery is at most once.

mod common;

use std::collections::BTreeMap;
use std::time::{SystemTime, UNIX_EPOCH};
use std::{env, io};

use anyhow::{Result, ensure};
use lock_test_support::Server;
use redis::{Commands, Connection, Script};

const QUEUE: &str = "reminders";
const BATCH: usize = 10;
const WORKERS: [&str; 4] = ["ann", "bob", "cat", "dan"];
const DUE: u64 = 2_000;
const NOT_YET_DUE: u64 = 50;
const HOUR_MS: u64 = 3_600_000;

/// Takes the reminders that are most overdue, each with the time at which it was due.
fn claim_due(redis: &mut Connection) -> Result<Vec<(String, u64)>> {
    let offset = 0;
    Ok(Script::new(lock_lua::CLAIM_DUE).key(QUEUE).arg("-inf").arg(now_ms()?).arg(offset).arg(BATCH).invoke(redis)?)
}

fn work(name: &str) -> Result<()> {
    let mut redis = redis::Client::open(env::var("LOCK_REDIS_URL")?)?.get_connection()?;
    let mut batch = claim_due(&mut redis)?;
    // Every worker has a batch in hand before any sends, which is when a plain read would repeat it.
    println!("claimed");
    io::stdin().read_line(&mut String::new())?;
    while !batch.is_empty() {
        redis.rpush::<_, _, ()>(format!("sent:{name}"), &batch)?;
        batch = claim_due(&mut redis)?;
    }
    Ok(())
}

fn main() -> Result<()> {
    if let [name] = &common::worker_arguments()[..] {
        return work(name);
    }
    let server = Server::start();
    let mut redis = server.connection();
    let now = now_ms()?;
    // Threes share a due time, so batches end between equal scores.
    let due: BTreeMap<_, _> = (0..DUE).map(|n| (format!("due-{n}"), now - HOUR_MS + n / 3)).collect();
    let later: BTreeMap<_, _> = (0..NOT_YET_DUE).map(|n| (format!("later-{n}"), now + HOUR_MS + n)).collect();
    let scored: Vec<_> = due.iter().chain(&later).map(|(reminder, time)| (time, reminder)).collect();
    redis.zadd_multiple::<_, _, _, ()>(QUEUE, &scored)?;

    let mut workers = WORKERS.map(|name| common::start_worker(&server.url(), &[name]));
    for worker in &workers {
        worker.expect("claimed");
    }
    workers.iter_mut().for_each(|worker| worker.send("go"));

    let mut sent = BTreeMap::new();
    for (name, worker) in WORKERS.iter().zip(&mut workers) {
        ensure!(worker.wait().success(), "{name} failed");
        let reminders: Vec<(String, u64)> = redis.lrange(format!("sent:{name}"), 0, -1)?;
        println!("{name} sent {:>4}", reminders.len());
        ensure!(reminders.len() >= BATCH, "{name} did not compete");
        for (reminder, time) in reminders {
            ensure!(sent.insert(reminder.clone(), time).is_none(), "{reminder} was sent twice");
        }
    }
    ensure!(sent == due, "the {} reminders sent are not the {DUE} that were due", sent.len());
    let left: BTreeMap<String, u64> = redis.zrange_withscores(QUEUE, 0, -1)?;
    ensure!(left == later, "the {} reminders left are not the {NOT_YET_DUE} that are due later", left.len());
    println!("Each of {DUE} due reminders was sent once, and {NOT_YET_DUE} later ones still wait.");
    Ok(())
}

fn now_ms() -> Result<u64> {
    Ok(SystemTime::now().duration_since(UNIX_EPOCH)?.as_millis().try_into()?)
}
