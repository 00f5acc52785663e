//! Every process has the same schedule, and each tick's job runs in only one of them.
//!
//! `wait = "0s"` turns away a process that fires while the job runs. `once` turns away one that
//! fires after it has finished, as a process with a slow clock does.

mod common;

use std::io;
use std::time::Duration;

use anyhow::{Result, ensure};
use lock_core::{LockError, distributed_lock};
use lock_test_support::{Child, Server};
use tokio::time::{interval, sleep};

/// A real service numbers its ticks by the wall clock: Unix time divided by the period.
const TICKS: u64 = 8;
const PERIOD: Duration = Duration::from_millis(200);

#[distributed_lock(key = "job:<tick>", once = "1h", wait = "0s")]
async fn job(tick: u64) -> Result<(), LockError> {
    sleep(PERIOD / 4).await;
    println!("tick {tick}: ran");
    Ok(())
}

#[tokio::main]
async fn follow_schedule() -> Result<()> {
    let mut schedule = interval(PERIOD);
    for tick in 0..TICKS {
        schedule.tick().await;
        match job(tick).await {
            Err(LockError::Busy { .. }) => println!("tick {tick}: busy"),
            Err(LockError::AlreadyDone { .. }) => println!("tick {tick}: done"),
            other => other?,
        }
    }
    Ok(())
}

fn main() -> Result<()> {
    if !common::worker_arguments().is_empty() {
        println!("ready");
        io::stdin().read_line(&mut String::new())?;
        return follow_schedule();
    }
    let server = Server::start();
    let names = ["ann", "bob", "cat", "late"];
    let mut workers = names.map(|name| common::start_worker(&server.url(), &[name]));
    for worker in &workers {
        worker.expect("ready");
    }
    let (punctual, late) = workers.split_at_mut(3);
    let (punctual, late) = (run_schedule(punctual)?, run_schedule(late)?);

    println!("tick  {}", names.join("   "));
    for (tick, (punctual, late)) in punctual.iter().zip(&late).enumerate() {
        println!(
            "{tick:>4}  {}",
            punctual.iter().chain(late).map(|outcome| format!("{outcome:<6}")).collect::<String>()
        );
        let runs = punctual.iter().filter(|outcome| *outcome == "ran").count();
        ensure!(runs == 1, "tick {tick} ran {runs} times");
        ensure!(late == &["done"], "the late process was not told that tick {tick} was done");
    }
    println!("Each of {TICKS} ticks ran once.");
    Ok(())
}

/// Starts the workers' clocks together. Returns, for each tick, what each of them did.
fn run_schedule(workers: &mut [Child]) -> Result<Vec<Vec<String>>> {
    workers.iter_mut().for_each(|worker| worker.send("go"));
    for worker in workers.iter_mut() {
        ensure!(worker.wait().success(), "a worker failed");
    }
    let outcomes = |tick| workers.iter().map(|worker| worker.expect(&format!("tick {tick}:"))).collect();
    Ok((0..TICKS).map(outcomes).collect())
}
