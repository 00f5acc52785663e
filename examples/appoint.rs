//! Thirty users book a live event at once. Two double-click, and three send the request again later.
//!
//! A lock stops the duplicates that overlap, and `once` also stops those that come late.

use std::env;
use std::io::ErrorKind;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::future::join_all;
use lock_core::{LockError, Locker, distributed_lock};
use lock_test_support::Server;
use tokio::sync::Mutex;
use tokio::time::sleep;
use uuid::Uuid;

const USERS: u64 = 30;
const DOUBLE_CLICKS: [u64; 2] = [7, 21];
const LATE_REPEATS: [u64; 3] = [3, 12, 28];

#[distributed_lock(key = "appoint:<live_id>:<uid>", ttl = "5s")]
async fn appoint(db: &Database, live_id: u64, uid: u64) -> Result<(), LockError> {
    book(db, live_id, uid).await
}

#[distributed_lock(key = "appoint:<live_id>:<uid>", ttl = "5s", once = "1m")]
async fn appoint_once(db: &Database, live_id: u64, uid: u64) -> Result<(), LockError> {
    book(db, live_id, uid).await
}

/// Checks and then writes, so two calls that overlap both find no booking.
async fn book(db: &Database, live_id: u64, uid: u64) -> Result<(), LockError> {
    let booked = db.bookings.lock().await.contains(&(live_id, uid));
    if !booked {
        sleep(Duration::from_millis(20)).await; // A real database takes time.
        db.bookings.lock().await.push((live_id, uid));
    }
    db.emails.lock().await.push(uid);
    Ok(())
}

#[derive(Default)]
struct Database {
    bookings: Mutex<Vec<(u64, u64)>>,
    emails: Mutex<Vec<u64>>,
}

#[derive(Debug, PartialEq)]
struct Tally {
    bookings: usize,
    emails: usize,
    refused: usize,
}

#[tokio::main]
async fn main() -> Result<()> {
    let (locker, _throwaway_server) = choose_locker().await?;
    locker.install()?;

    println!(
        "{USERS} users book at once. {} double-click, and {} repeat later.\n",
        DOUBLE_CLICKS.len(),
        LATE_REPEATS.len()
    );
    println!("{:<24}{:>10}{:>10}{:>10}", "", "bookings", "emails", "refused");
    let unlocked = rush("without a lock", 1, book).await?;
    let locked = rush("with the lock", 2, appoint).await?;
    let once = rush("with the lock and once", 3, appoint_once).await?;

    let (users, repeats) = (USERS as usize, DOUBLE_CLICKS.len() + LATE_REPEATS.len());
    ensure!(unlocked.bookings == users + DOUBLE_CLICKS.len(), "the double-clicks did not overlap: {unlocked:?}");
    ensure!(
        locked == Tally { bookings: users, emails: users + repeats, refused: 0 },
        "wrong with the lock: {locked:?}"
    );
    ensure!(once == Tally { bookings: users, emails: users, refused: repeats }, "wrong with once: {once:?}");
    println!("\nThe lock gave each user one booking, and once gave each one email.");
    Ok(())
}

/// Sends every request to `handler`, and prints what came of them.
async fn rush(
    title: &str,
    live_id: u64,
    handler: impl AsyncFn(&Database, u64, u64) -> Result<(), LockError>,
) -> Result<Tally> {
    let db = Database::default();
    let mut replies = join_all((1..=USERS).chain(DOUBLE_CLICKS).map(|uid| handler(&db, live_id, uid))).await;
    replies.extend(join_all(LATE_REPEATS.map(|uid| handler(&db, live_id, uid))).await);

    let mut refused = 0;
    for reply in replies {
        match reply {
            Err(LockError::AlreadyDone { .. }) => refused += 1,
            other => other?,
        }
    }
    let (bookings, emails) = (db.bookings.into_inner().len(), db.emails.into_inner().len());
    println!("{title:<24}{bookings:>10}{emails:>10}{refused:>10}");
    Ok(Tally { bookings, emails, refused })
}

/// A service needs only `Locker::connect(url).await?.install()?`, or `LOCK_REDIS_URL`.
async fn choose_locker() -> Result<(Locker, Option<Server>)> {
    if let Some(url) = env::var_os("LOCK_REDIS_URL") {
        // The server may be in real use, and may still have the last run's `once` markers.
        let prefix = format!("lock:example:{}:", Uuid::new_v4().simple());
        println!("Using the server in LOCK_REDIS_URL, under {prefix} (every key there expires within a day).");
        return Ok((Locker::builder(url.to_string_lossy()).prefix(prefix).connect().await?, None));
    }
    match Server::try_start() {
        Ok(server) => {
            println!("Using a throwaway server at {}.", server.url());
            Ok((Locker::connect(server.url()).await?, Some(server)))
        }
        Err(error) if error.kind() == ErrorKind::NotFound => {
            println!("Using the in-memory locker: LOCK_REDIS_URL is not set, and no Redis or Valkey server was found.");
            Ok((Locker::in_memory(), None))
        }
        Err(error) => Err(error.into()),
    }
}
