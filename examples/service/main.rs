//! An axum booking service, with `Busy` as 409, `Unavailable` as 503, metrics and graceful shutdown.
//!
//! Without arguments it starts an instance, shows each of those, and ends. To keep one running:
//!
//! ```text
//! LOCK_REDIS_URL=redis://127.0.0.1:6379 cargo run --example service -- 127.0.0.1:3000 redis://127.0.0.1:6379/1
//! curl -X POST 127.0.0.1:3000/events/1/bookings/7
//! ```

mod app;
#[path = "../common/mod.rs"]
mod common;
mod instance;

use std::env;

use anyhow::{Context, Result, bail, ensure};
use lock_core::{Locker, key};
use lock_test_support::Server;

use crate::instance::Instance;

#[tokio::main]
async fn main() -> Result<()> {
    match &common::worker_arguments()[..] {
        [] => tour().await,
        [address, store_url] => {
            app::serve(address, &env::var("LOCK_REDIS_URL").context("set LOCK_REDIS_URL")?, store_url).await
        }
        _ => bail!("usage: service [ADDRESS STORE_URL]"),
    }
}

async fn tour() -> Result<()> {
    let (locks, store) = (Server::start(), Server::start());
    let Instance { mut process, client } =
        Instance::new(common::start_worker(&locks.url(), &["127.0.0.1:0", &store.url()]));
    let (live_id, uid) = (1, 7);
    let book = |situation: &str, expected: u16| {
        let (status, body) = client.book(live_id, uid);
        println!("{situation:<36}{status}  {body}");
        ensure!(status == expected, "the status should be {expected}");
        Ok(())
    };

    book("A booking", 201)?;
    book("The same, later", 200)?;
    let elsewhere = Locker::connect(locks.url()).await?.lock(key!("appoint:<live_id>:<uid>")).acquire().await?;
    book("While another process has the lock", 409)?;
    elsewhere.release().await?;
    locks.kill();
    book("While Redis is down", 503)?;

    println!("\nGET /metrics\n{}\n", client.call_counts().join("\n"));
    let counts = ["ok", "busy", "unavailable"].map(|outcome| client.calls(outcome));
    ensure!(counts == [2, 1, 1], "the metrics do not match the replies");

    process.terminate();
    ensure!(process.wait().success(), "the service did not stop cleanly");
    println!("SIGTERM stopped it cleanly.");
    Ok(())
}
