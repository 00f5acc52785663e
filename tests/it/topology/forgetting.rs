//! However a server forgets a lock, its holder has paused before the next one starts.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

use lock_test_support::{Direction, Proxy};
use tokio::task::JoinHandle;

use super::replicas::Pair;
use super::*;

/// The bodies on one key, whose leases are too long to be renewed during a test.
#[derive(Clone, Default)]
struct Stage {
    newest_token: Arc<AtomicI64>,
}

impl Stage {
    /// Returns once the body has started. It runs until it is stopped, and panics if it is polled after a later one.
    async fn enter(&self, locker: &Locker, key: &str) -> JoinHandle<Outcome> {
        let (newest, before) = (self.newest_token.clone(), self.newest_token.load(SeqCst));
        let body = async move {
            let own = lease().token();
            assert!(newest.swap(own, SeqCst) < own, "the token did not rise");
            loop {
                assert_eq!(newest.load(SeqCst), own, "two bodies are running");
                sleep(ms(1)).await;
            }
        };
        let call = tokio::spawn(locker.lock(key).ttl(HOUR).wait(PATIENCE).run(body));
        eventually("the body to start", async || self.newest_token.load(SeqCst) != before).await;
        call
    }

    /// Takes the key from a holder that has been forgotten. If that one runs on meanwhile, `assert_lost` finds its panic.
    async fn succeed(&self, locker: &Locker, key: &str) {
        let successor = self.enter(locker, key).await;
        sleep(A_WHILE).await;
        assert!(!successor.is_finished(), "the successor has stopped");
        successor.abort();
    }
}

async fn assert_lost(holder: JoinHandle<Outcome>) {
    assert_matches!(promptly(holder).await.unwrap(), Err(LockError::Lost { finished: false, .. }));
}

/// A holder that hears nothing of `forget`, and a busy rival whose connections stay as they are or come back at once.
async fn outlast_a_deaf_holder(server: &Server, forget: impl FnOnce()) {
    let (stage, deaf) = (Stage::default(), Proxy::to(server.port()));
    // With that timeout only the lack of pulses can pause it.
    let (here, there) = (connect(deaf.url() + "?timeout=1m").await, connect(server.url()).await);
    let _busy = there.lock("other").acquire().await.unwrap();
    let holder = stage.enter(&here, "k").await;
    first_renewal(&there, "k").await;

    deaf.silence();
    forget();
    stage.succeed(&there, "k").await;
    deaf.heal();
    assert_lost(holder).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restart_that_the_holder_does_not_hear_of() {
    let server = Server::start();
    outlast_a_deaf_holder(&server, || server.restart()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restart_from_a_file_that_has_the_reign_but_not_the_lock() {
    let server = Server::config().set("dbfilename kept.rdb").start();
    connect(server.url()).await;
    server.run(&["SAVE"]);
    outlast_a_deaf_holder(&server, || server.restart()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_flush() {
    let server = Server::start();
    outlast_a_deaf_holder(&server, || server.run(&["FLUSHALL"])).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_eviction_straight_after_the_policy_is_changed() {
    let server = Server::start();
    outlast_a_deaf_holder(&server, || {
        // The reign record stays, so only the count of evictions tells.
        let mut evict = redis::pipe();
        evict.cmd("MULTI").cmd("PERSIST").arg("lock:%%reign");
        evict.cmd("CONFIG").arg(&["SET", "maxmemory-policy", "volatile-lru"]);
        evict.cmd("CONFIG").arg(&["SET", "maxmemory", "1"]).cmd("EXEC");
        evict.cmd("CONFIG").arg(&["SET", "maxmemory", "0"]).exec(&mut server.connection()).unwrap();
        assert!(!server.query::<bool>(&["EXISTS", "lock:k"]));
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_holder_that_hears_the_server_learns_of_a_flush_long_before_its_renewal() {
    let server = Server::start();
    let locker = connect(server.url()).await;
    let holder = Stage::default().enter(&locker, "k").await;
    first_renewal(&locker, "k").await;
    server.run(&["FLUSHALL"]);
    assert_lost(holder).await;
}

/// The old primary lives on, with the holder's connections and with another replica that acknowledges.
#[tokio::test(flavor = "multi_thread")]
async fn a_lagging_replica_is_promoted_behind_a_plain_url() {
    let (pair, loyal) = (Pair::start(), Server::start());
    loyal.replica_of(&pair.primary);
    let (stage, endpoint) = (Stage::default(), Proxy::to(pair.primary.port()));
    let here = connect(endpoint.url()).await;
    pair.link.silence();
    let holder = stage.enter(&here, "k").await;

    pair.replica.run(&["REPLICAOF", "NO", "ONE"]);
    endpoint.redirect(pair.replica.port());
    stage.succeed(&connect(endpoint.url()).await, "k").await;
    assert_lost(holder).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_replica_does_not_stand_in_for_one_that_was_promoted() {
    let (pair, newcomer) = (Pair::start(), Server::start());
    let (stage, endpoint) = (Stage::default(), Proxy::to(pair.primary.port()));
    let here = connect(endpoint.url()).await;
    pair.replica.run(&["REPLICAOF", "NO", "ONE"]);
    newcomer.replica_of(&pair.primary);
    let holder = stage.enter(&here, "k").await;
    sleep(DELAY).await;

    endpoint.redirect(pair.replica.port());
    stage.succeed(&connect(endpoint.url()).await, "k").await;
    assert_lost(holder).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_slot_moves_away_from_a_node_that_has_just_been_flushed() {
    let cluster = patient_cluster(0, Server::config().proxied().set(APP_USER));
    let (source, target) = (cluster.owner(TAG), other_primary(&cluster, TAG));
    let stage = Stage::default();
    let here = connect(cluster.url().replace("://", "://app:pw@") + "?timeout=1m").await;
    let holder = stage.enter(&here, TAG).await;
    first_renewal(&here, TAG).await;
    let pulse = source.proxy().trap(lock_test_support::Fault::Hold(Direction::Requests), |request| request.is("INFO"));
    let deaf = pulse.wait();

    source.run(&["FLUSHALL"]);
    cluster.begin_migration(cluster.slot(TAG), target).finish();
    stage.succeed(&connect(cluster.url()).await, TAG).await;
    deaf.deliver(Direction::Requests);
    assert_lost(holder).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_young_reign_delays_a_single_attempt_but_no_process_that_comes_later() {
    alone(async {
        let server = Server::start();
        let started = Instant::now();
        let locker = connect(server.url()).await;
        assert!(started.elapsed() >= DELAY, "connecting did not wait out a new server");

        let flushed_at = Instant::now();
        server.run(&["FLUSHALL"]);
        locker.lock("k").ttl(SHORT_TTL).wait(ms(0)).run(token()).await.unwrap();
        assert!(flushed_at.elapsed() >= DELAY);

        let started = Instant::now();
        assert!(is_free(&connect(server.url()).await, "k").await);
        assert!(started.elapsed() < DELAY, "a later process waited too");
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_grace_of_zero_turns_the_delay_off() {
    alone(async {
        let (server, started) = (Server::start(), Instant::now());
        assert!(is_free(&connect(server.url() + "?restart_grace=0s").await, "k").await);
        assert!(started.elapsed() < DELAY);
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn calls_follow_a_plain_url_away_from_a_primary_that_has_gone_silent() {
    alone(async {
        let pair = Pair::start();
        let endpoint = Proxy::to(pair.primary.port());
        let locker = connect(endpoint.url()).await;
        pair.primary.freeze();
        let call = Call::start(locker.lock("k").wait(PATIENCE)).await;
        // An attempt to connect has just begun to hang.
        sleep(ms(2300)).await;
        pair.replica.run(&["REPLICAOF", "NO", "ONE"]);
        endpoint.redirect(pair.replica.port());
        let moved_at = Instant::now();
        call.finish().await.unwrap();
        assert!(moved_at.elapsed() < ms(2500), "the call ended {:?} after the move", moved_at.elapsed());
    })
    .await;
}
