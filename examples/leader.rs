//! Of three processes one leads, and the others stand by.
//!
//! A leader that is shut down hands over at once. One that is killed is replaced when its ttl ends.

mod common;

use std::time::{Duration, Instant};
use std::{env, process};

use anyhow::{Context, Result, ensure};
use lock_core::{LockError, Locker, distributed_lock};
use lock_test_support::{Child, PATIENCE, Server, wait_for};
use redis::{AsyncCommands, Commands};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{sleep, timeout};

/// Each piece of work, as its leader's pid and fencing token.
const JOURNAL: &str = "journal";

/// Waits to become the leader, and then works until the process is shut down.
#[distributed_lock(key = "leader", ttl = "3s", wait = "forever")]
async fn lead(redis: &mut impl AsyncCommands) -> Result<()> {
    let lease = lock_core::current().context("a body has a lease")?;
    loop {
        redis.rpush::<_, _, ()>(JOURNAL, (process::id(), lease.token())).await?;
        tokio::select! {
            () = lease.stopping() => return Ok(()),
            () = sleep(Duration::from_millis(50)) => {}
        }
    }
}

async fn stand_for_leader() -> Result<()> {
    let locker = Locker::current()?;
    let config = redis::AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
    let client = redis::Client::open(env::var("LOCK_REDIS_URL")?)?;
    let mut redis = client.get_multiplexed_async_connection_with_config(&config).await?;

    let mut terminate = signal(SignalKind::terminate())?;
    tokio::spawn(async move {
        terminate.recv().await;
        locker.shutdown(Duration::from_secs(10)).await;
    });
    while let Err(error) = lead(&mut redis).await {
        match error.downcast_ref() {
            Some(LockError::Lost { .. }) => eprintln!("standing again: {error}"),
            Some(LockError::ShuttingDown) => break,
            _ => return Err(error),
        }
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    if !common::worker_arguments().is_empty() {
        return stand_for_leader().await;
    }
    let server = Server::start();
    let observer = Locker::connect(server.url()).await?;
    let mut standbys: Vec<_> = (0..3).map(|_| common::start_worker(&server.url(), &["candidate"])).collect();

    let mut first = next_leader(&server, &mut standbys);
    timeout(PATIENCE, all_queued(&observer, &standbys)).await??;
    println!("Process {} leads, and two stand by.", first.pid());

    let since = Instant::now();
    first.terminate();
    ensure!(first.wait().success(), "the first leader did not stop cleanly");
    let holders = observer.inspect("leader").await?.holders;
    ensure!(holders.iter().all(|holder| holder.pid != first.pid()), "the first leader left its lock behind");
    let mut second = next_leader(&server, &mut standbys);
    println!("It is shut down: process {} leads {:.0?} later.", second.pid(), since.elapsed());

    let since = Instant::now();
    second.kill();
    let third = next_leader(&server, &mut standbys);
    println!("That one is killed: process {} leads {:.1?} later.", third.pid(), since.elapsed());

    let mut terms = journal(&server);
    terms.dedup();
    let (leaders, tokens): (Vec<_>, Vec<_>) = terms.into_iter().unzip();
    ensure!(leaders == [first.pid(), second.pid(), third.pid()], "the terms overlapped: {leaders:?}");
    ensure!(tokens.is_sorted_by(|earlier, later| earlier < later), "the tokens did not rise: {tokens:?}");
    println!("The journal shows three terms, one after another, with rising tokens.");
    Ok(())
}

fn journal(server: &Server) -> Vec<(u32, i64)> {
    server.connection().lrange(JOURNAL, 0, -1).expect("read the journal")
}

/// Waits for one of the standbys to start work, and takes it from among them.
fn next_leader(server: &Server, standbys: &mut Vec<Child>) -> Child {
    wait_for("a new leader", || {
        let (leader, _) = journal(server).pop()?;
        standbys.extract_if(.., |standby| standby.pid() == leader).next()
    })
}

async fn all_queued(observer: &Locker, standbys: &[Child]) -> Result<()> {
    while observer.inspect("leader").await?.waiters.len() < standbys.len() {
        sleep(Duration::from_millis(10)).await;
    }
    Ok(())
}
