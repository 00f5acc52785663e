//! Each option of the attribute reaches the lock. What the lock then promises is tested elsewhere.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use lock_core::{LockError, Locker, Mode, current, distributed_lock};
use lock_test_support::Server;
use tokio::time::{Instant, sleep, timeout};

const SECOND: Duration = Duration::from_secs(1);

type Outcome<T = ()> = Result<T, LockError>;

#[derive(Debug)]
pub enum AppError {
    Lock(LockError),
    SoldOut,
}

impl From<LockError> for AppError {
    fn from(error: LockError) -> Self {
        Self::Lock(error)
    }
}

/// Whether the calling body, or one that encloses it, holds `key`.
pub fn holds(key: &str) -> bool {
    current().is_some_and(|lease| lease.token_for(key).is_some())
}

fn lose(key: &str) {
    Locker::current().unwrap().controls().unwrap().lose(key);
}

/// A default locker on which another process holds `key`, until the result is dropped.
fn held_elsewhere(key: &str) -> impl Sized {
    let locker = Locker::in_memory();
    (locker.controls().unwrap().hold_elsewhere(key), locker.set_default())
}

#[tokio::test(start_paused = true)]
async fn calls_take_turns_only_when_their_keys_match() {
    #[distributed_lock(key = "appoint:<live_id>:<uid>")]
    async fn appoint(live_id: u64, uid: u64) -> Outcome<u64> {
        let started = Instant::now();
        sleep(SECOND).await;
        Ok(started.elapsed().as_secs())
    }
    let _default = Locker::in_memory().set_default();
    for (other_uid, seconds) in [(2, 2), (3, 1)] {
        let started = Instant::now();
        assert_eq!(tokio::try_join!(appoint(1, 2), appoint(1, other_uid)).unwrap(), (1, 1));
        assert_eq!(started.elapsed().as_secs(), seconds);
    }
}

// On a real server, since a lease in memory has no expiry.
#[tokio::test]
async fn ttl_sets_the_expiry_of_the_rendered_key() {
    #[distributed_lock(key = "user:<uid>", ttl = " 1 m 30s ")]
    async fn millis_left(uid: u64, server: &Server) -> Outcome<i64> {
        Ok(server.query(&["PTTL", "lock:user:7"]))
    }
    let server = Server::start();
    let _default = Locker::connect(server.url()).await.unwrap().set_default();
    let left = millis_left(7, &server).await.unwrap();
    assert!((60_000..=90_000).contains(&left), "{left}");
}

#[tokio::test(start_paused = true)]
async fn wait_takes_a_literal_or_an_expression_and_ends_in_the_callers_error() {
    #[distributed_lock(key = "k")]
    async fn by_default() -> Result<(), AppError> {
        Ok(())
    }
    #[distributed_lock(key = "k", wait = "0s")]
    async fn one_attempt() -> Result<(), AppError> {
        Ok(())
    }
    #[distributed_lock(key = "k", wait = patience * 2)]
    async fn computed(patience: Duration) -> Result<(), AppError> {
        Ok(())
    }
    async fn seconds_until_busy(call: impl Future<Output = Result<(), AppError>>) -> u64 {
        let started = Instant::now();
        assert!(matches!(call.await, Err(AppError::Lock(LockError::Busy { .. }))));
        started.elapsed().as_secs()
    }
    let _held = held_elsewhere("k");
    assert_eq!(seconds_until_busy(by_default()).await, 3);
    assert_eq!(seconds_until_busy(one_attempt()).await, 0);
    assert_eq!(seconds_until_busy(computed(5 * SECOND)).await, 10);
}

#[tokio::test(start_paused = true)]
async fn wait_forever_outlasts_the_holder() {
    #[distributed_lock(key = "k", wait = "forever")]
    async fn patient() -> Outcome {
        Ok(())
    }
    let locker = Locker::in_memory();
    let held = locker.controls().unwrap().hold_elsewhere("k");
    let mut call = std::pin::pin!(locker.scope(patient()));
    assert!(timeout(600 * SECOND, &mut call).await.is_err());
    drop(held);
    call.await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn or_else_builds_any_return_type_and_can_use_the_arguments() {
    #[distributed_lock(key = "k", wait = "0s", or_else = |error| format!("{uid} {:?}", error.key()))]
    async fn copied(uid: u8) -> String {
        "ran".into()
    }
    #[distributed_lock(key = "k", wait = "0s", or_else = { let name = name.clone(); move |_| name })]
    fn cloned(name: String) -> String {
        name + " ran"
    }
    #[distributed_lock(key = "k", wait = "0s", or_else = drop)]
    async fn unit(ran: &mut bool) {
        *ran = true;
    }
    let _held = held_elsewhere("k");
    let mut ran = false;
    unit(&mut ran).await;
    assert!(!ran);
    assert_eq!(copied(7).await, "7 Some(\"k\")");
    assert_eq!(cloned("ann".into()), "ann");
}

#[tokio::test(start_paused = true)]
async fn with_or_else_only_the_bodys_own_err_outranks_a_loss() {
    type Alias = Result<u8, &'static str>;
    #[distributed_lock(key = "k", or_else = |_| Err("lost"))]
    async fn aliased(result: Alias) -> Alias {
        lose("k");
        result
    }
    #[distributed_lock(key = "k", or_else = |_| Err("lost"))]
    fn aliased_blocking(result: Alias) -> Alias {
        lose("k");
        result
    }
    #[distributed_lock(key = "k", or_else = |_| Some("lost"))]
    async fn not_a_result() -> Option<&'static str> {
        lose("k");
        None
    }
    let _default = Locker::in_memory().set_default();
    assert_eq!(aliased(Err("own")).await, Err("own"));
    assert_eq!(aliased(Ok(7)).await, Err("lost"));
    assert_eq!(aliased_blocking(Err("own")), Err("own"));
    assert_eq!(aliased_blocking(Ok(7)), Err("lost"));
    assert_eq!(not_a_result().await, Some("lost"));
}

#[tokio::test(start_paused = true)]
async fn on_lost_decides_whether_the_body_goes_on() {
    #[distributed_lock(key = "k", on_lost = "cancel")]
    async fn cancelled() -> Outcome {
        lose("k");
        pending().await
    }
    #[distributed_lock(key = "k", on_lost = "finish")]
    async fn finished() -> Outcome<u8> {
        lose("k");
        current().unwrap().lost().await;
        Ok(7)
    }
    let _default = Locker::in_memory().set_default();
    assert!(matches!(cancelled().await, Err(LockError::Lost { finished: false, .. })));
    assert_eq!(finished().await.unwrap(), 7);
}

#[tokio::test(start_paused = true)]
async fn once_refuses_repeats_after_an_ok_and_for_its_duration() {
    #[distributed_lock(key = "k", once = "1m")]
    async fn buy(in_stock: bool) -> Result<(), AppError> {
        if in_stock { Ok(()) } else { Err(AppError::SoldOut) }
    }
    let _default = Locker::in_memory().set_default();
    assert!(matches!(buy(false).await, Err(AppError::SoldOut)));
    buy(true).await.unwrap();
    sleep(59 * SECOND).await;
    assert!(matches!(buy(true).await, Err(AppError::Lock(LockError::AlreadyDone { .. }))));
    sleep(2 * SECOND).await;
    buy(true).await.unwrap();
}

#[tokio::test]
async fn replay_gives_repeats_the_first_ok_value() {
    #[distributed_lock(replay, key = "async", once = "1m")]
    async fn pay(runs: &AtomicU32) -> Outcome<u32> {
        Ok(runs.fetch_add(1, Ordering::Relaxed))
    }
    #[distributed_lock(key = "blocking", once = "1m", replay, or_else = |_| Err(()))]
    fn pay_blocking(runs: &AtomicU32) -> Result<u32, ()> {
        Ok(runs.fetch_add(1, Ordering::Relaxed))
    }
    let _default = Locker::in_memory().set_default();
    let runs = AtomicU32::new(0);
    assert_eq!([pay(&runs).await.unwrap(), pay(&runs).await.unwrap()], [0, 0]);
    assert_eq!([pay_blocking(&runs), pay_blocking(&runs)], [Ok(1), Ok(1)]);
}

#[tokio::test]
async fn shared_and_permits_set_the_mode() {
    async fn mode() -> Outcome<Mode> {
        Ok(Locker::current()?.inspect("k").await?.holders[0].mode)
    }
    #[distributed_lock(key = "k", shared)]
    async fn reader() -> Outcome<Mode> {
        mode().await
    }
    #[distributed_lock(key = "k", permits = 8)]
    async fn literal() -> Outcome<Mode> {
        mode().await
    }
    #[distributed_lock(keys = ["j", "k"], permits = limit)]
    async fn computed(limit: u32) -> Outcome<Mode> {
        mode().await
    }
    let _default = Locker::in_memory().set_default();
    assert_eq!(reader().await.unwrap(), Mode::Shared);
    assert_eq!(literal().await.unwrap(), Mode::Permits(8));
    assert_eq!(computed(3).await.unwrap(), Mode::Permits(3));
    assert!(matches!(computed(0).await, Err(LockError::Invalid { .. })));
}

#[tokio::test(start_paused = true)]
async fn min_hold_and_max_hold_bound_the_hold() {
    #[distributed_lock(key = "k", wait = "0s", min_hold = "10s", max_hold = "20s")]
    async fn job(work: Duration) -> Outcome {
        sleep(work).await;
        Ok(())
    }
    let _default = Locker::in_memory().set_default();
    job(SECOND).await.unwrap();
    assert!(matches!(job(SECOND).await, Err(LockError::Busy { .. })));
    sleep(10 * SECOND).await;

    let started = Instant::now();
    assert!(matches!(job(60 * SECOND).await, Err(LockError::Lost { .. })));
    assert!((19..=20).contains(&started.elapsed().as_secs()));
}

#[tokio::test]
async fn keys_takes_every_template_and_every_item() {
    struct Line {
        sku: &'static str,
    }
    #[distributed_lock(keys = ["user:<uid>", "sku:<lines[].sku>", "user:<uid>"])]
    async fn order(uid: u8, lines: &[Line]) -> Outcome<[bool; 3]> {
        let lease = current().unwrap();
        assert_eq!(Some(lease.token()), lease.token_for("user:1"));
        Ok(["user:1", "sku:a%3Ab", "sku:c"].map(holds))
    }
    #[distributed_lock(keys = ["sku:<skus[]>"])]
    fn only_items(skus: Vec<u8>) -> Outcome<usize> {
        Ok(skus.len())
    }
    let _default = Locker::in_memory().set_default();
    let lines = [Line { sku: "a:b" }, Line { sku: "c" }];
    assert_eq!(order(1, &lines).await.unwrap(), [true; 3]);
    assert_eq!(order(1, &[]).await.unwrap(), [true, false, false]);
    assert_eq!(only_items(vec![2, 1, 2]).unwrap(), 3);
    assert!(matches!(only_items(vec![]), Err(LockError::Invalid { .. })));
}

#[tokio::test]
async fn locker_overrides_the_default() {
    struct Service {
        locks: Arc<Locker>,
    }
    impl Service {
        #[distributed_lock(key = "k", wait = "0s", locker = self.locks)]
        async fn by_field(&mut self) -> Outcome<bool> {
            Ok(holds("k"))
        }
    }
    #[distributed_lock(keys = ["j", "k"], wait = "0s", locker = locks)]
    fn by_parameter(locks: &Locker) -> Outcome<bool> {
        Ok(holds("k"))
    }
    let _held = held_elsewhere("k");
    let locks = Arc::new(Locker::in_memory());
    assert!(by_parameter(&locks).unwrap());
    assert!(Service { locks }.by_field().await.unwrap());
}

#[test]
fn a_plain_function_needs_no_runtime() {
    #[distributed_lock(key = "count:<id>")]
    fn count(id: u8, mut from: u32) -> Outcome<u32> {
        from += u32::from(holds("count:1"));
        Ok(from)
    }
    let _default = Locker::in_memory().set_default();
    assert_eq!(count(1, 6).unwrap(), 7);
}
