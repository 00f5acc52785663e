//! What the run-time tests share.

mod call;
mod store;
mod worker;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

pub use call::Call;
pub use lock_core::{LockError, Locker, OnLost, distributed_lock};
pub use lock_test_support::{PATIENCE, Server, wait_until};
pub use std::assert_matches;
pub use store::{Store, Topology};
pub use tokio::time::{Instant, sleep};
pub use worker::Worker;

pub type Outcome<T = ()> = Result<T, LockError>;

/// Ample for a busy machine, yet far below the default ttl: a lock freed by then did not expire.
pub const PROMPTLY: Duration = secs(8);
/// How long to watch for something that must not happen.
pub const A_WHILE: Duration = ms(400);
/// A lease that is quick to outlast, and still survives a busy machine.
pub const SHORT_TTL: Duration = secs(1);
/// How long after a server may have forgotten a lock no body starts.
pub const DELAY: Duration = ms(1700);
pub const HOUR: Duration = secs(3600);

pub const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub const fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub async fn connect(url: impl AsRef<str>) -> Locker {
    Locker::connect(url).await.expect("connect")
}

/// The enclosing call's lease.
pub fn lease() -> lock_core::Lease {
    lock_core::current().expect("a body has a lease")
}

/// A body that returns its token.
pub async fn token() -> Outcome<i64> {
    Ok(lease().token())
}

/// A body that must not run.
pub async fn forbidden() -> Outcome {
    panic!("a body ran that must not");
}

/// Awaits what must happen [`PROMPTLY`].
pub async fn promptly<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PROMPTLY, future).await.expect("it did not happen promptly")
}

/// Polls until `condition` holds.
pub async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let started = Instant::now();
    while !condition().await {
        assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
        sleep(ms(10)).await;
    }
}

/// Whether one attempt gets the key.
pub async fn is_free(locker: &Locker, key: &str) -> bool {
    match locker.lock(key).wait(Duration::ZERO).run(token()).await {
        Ok(_) => true,
        Err(LockError::Busy { .. }) => false,
        Err(error) => panic!("cannot tell whether {key} is free: {error}"),
    }
}

/// Takes a key that is about to be freed, and returns the token.
pub async fn take_promptly(locker: &Locker, key: &str) -> i64 {
    let taken = locker.lock(key).wait(PROMPTLY).run(token()).await;
    taken.unwrap_or_else(|error| panic!("{key} was not freed promptly: {error}"))
}

/// Waits until `count` processes are in the key's queue in Redis.
pub async fn queued(locker: &Locker, key: &str, count: usize) {
    eventually("processes to queue", async || locker.inspect(key).await.unwrap().waiters.len() >= count).await;
}

/// Waits for a hold's early first renewal, after which the next is a third of its ttl away.
pub async fn first_renewal(locker: &Locker, key: &str) {
    eventually("the first renewal", async || {
        locker.inspect(key).await.unwrap().holders.iter().any(|holder| holder.token.is_some())
    })
    .await;
}

/// Polls `future` until it has been pending `times` times, then drops it. `None` if it did not end.
pub async fn drop_when_pending<T>(times: usize, future: impl Future<Output = T>) -> Option<T> {
    let mut future = std::pin::pin!(future);
    let mut pending = 0;
    std::future::poll_fn(|context| match future.as_mut().poll(context) {
        std::task::Poll::Pending
            if {
                pending += 1;
                pending >= times
            } =>
        {
            None.into()
        }
        polled => polled.map(Some),
    })
    .await
}

/// How often the server has run a command, in scripts too.
pub fn times_run(server: &Server, command: &str) -> u64 {
    let stats: String = server.query(&["INFO", "commandstats"]);
    let prefix = format!("cmdstat_{command}:calls=");
    let calls = stats.lines().find_map(|line| line.strip_prefix(&prefix)?.split(',').next());
    calls.map_or(0, |calls| calls.parse().unwrap())
}

/// Writes 5 MB of values that expire in a minute.
pub fn fill_with_cache(server: &Server) {
    let (mut writes, page) = (redis::pipe(), "x".repeat(10_000));
    for number in 0..500 {
        writes.set_ex(format!("page:{number}"), &page, 60).ignore();
    }
    writes.exec(&mut server.connection()).unwrap();
}

/// Counts the bodies that are in at once.
#[derive(Clone, Default)]
pub struct Room(Arc<Occupancy>);

#[derive(Default)]
struct Occupancy {
    now: AtomicUsize,
    peak: AtomicUsize,
}

impl Room {
    /// A body that stays for `time` and returns its token.
    pub async fn visit(self, time: Duration) -> Outcome<i64> {
        self.0.peak.fetch_max(self.0.now.fetch_add(1, SeqCst) + 1, SeqCst);
        sleep(time).await;
        self.0.now.fetch_sub(1, SeqCst);
        token().await
    }

    pub fn peak(&self) -> usize {
        self.0.peak.load(SeqCst)
    }
}

/// Runs the futures as tasks, all at once, and returns their results in order.
pub async fn in_parallel<F>(futures: impl IntoIterator<Item = F>) -> Vec<F::Output>
where
    F: Future<Output: Send> + Send + 'static,
{
    futures::future::try_join_all(futures.into_iter().map(tokio::spawn)).await.expect("a task failed")
}

#[track_caller]
pub fn assert_rising(tokens: &[i64]) {
    let fall = tokens.windows(2).find(|pair| pair[0] >= pair[1]);
    assert_eq!(fall, None, "tokens must rise strictly");
}

#[track_caller]
pub fn assert_says(error: &LockError, words: &str) {
    let text = error.to_string();
    assert!(text.to_lowercase().contains(&words.to_lowercase()), "{text:?} does not say {words:?}");
}
