//! With `replica_acks`, a write counts only once replicas have it. Without it, only a `once` marker waits.

use futures::future::try_join_all;
use lock_test_support::{Direction, Proxy};

use super::*;

/// A primary, and a replica that follows it through a proxy.
pub struct Pair {
    pub primary: Server,
    pub replica: Server,
    pub link: Proxy,
}

impl Pair {
    pub fn start() -> Self {
        let (primary, replica) = (Server::start(), Server::start());
        let link = Proxy::to(primary.port());
        replica.run(&["REPLICAOF", "127.0.0.1", &link.port().to_string()]);
        replica.wait_for_sync(&primary);
        Self { primary, replica, link }
    }

    fn strict_url(&self) -> String {
        self.primary.url() + "?replica_acks=1"
    }

    /// The URL of a user with these ACL rules.
    pub fn url_with(&self, rules: &[&str]) -> String {
        self.primary.run(&[&["ACL", "SETUSER", "app", "on", ">pw", "~*", "&*", "+@all"], rules].concat());
        format!("redis://app:pw@{}", self.primary.address())
    }
}

/// The call fails for want of an acknowledgement, and its body does not run.
async fn assert_unacknowledged(locker: &Locker, key: &str, wait: Duration) {
    let error = locker.lock(key).wait(wait).run(forbidden()).await.unwrap_err();
    assert_matches!(error, LockError::Unavailable { .. });
    assert_says(&error, "replica_acks");
}

#[tokio::test]
async fn a_body_starts_only_once_the_replica_has_its_lock() {
    let pair = Pair::start();
    for url in [pair.strict_url(), pair.url_with(&["-info"]) + "?replica_acks=1"] {
        pair.link.heal();
        let (here, there) = (connect(&url).await, connect(&url).await);
        pair.link.delay(Direction::Replies, ms(150));
        let holder = Call::holding(here.lock("k").wait(PATIENCE)).await;
        assert!(pair.replica.query::<bool>(&["EXISTS", "lock:k"]), "{url}");

        let mut waiter = Call::start(there.lock("k").wait(PATIENCE)).await;
        queued(&here, "k", 1).await;
        holder.finish().await.unwrap();
        let token = waiter.entered().await.token().to_string();
        assert!(pair.replica.query::<String>(&["GET", "lock:k"]).contains(&token), "{url}");
        waiter.finish().await.unwrap();
    }
}

#[tokio::test]
async fn a_once_call_returns_only_once_the_replica_has_its_marker() {
    let pair = Pair::start();
    let locker = connect(pair.primary.url()).await;
    let call = Call::holding(locker.lock("k").once(HOUR).wait(PATIENCE)).await;
    pair.link.delay(Direction::Replies, ms(150));
    call.finish().await.unwrap();
    assert_eq!(pair.replica.query::<Vec<String>>(&["KEYS", "*once*"]).len(), 1);
}

#[tokio::test]
async fn a_renewal_that_no_replica_has_does_not_count() {
    let pair = Pair::start();
    let locker = connect(pair.strict_url()).await;
    let holder = Call::holding(locker.lock("k").ttl(SHORT_TTL).wait(PATIENCE)).await;
    pair.link.silence();
    assert_matches!(holder.outcome().await, Err(LockError::Lost { finished: false, .. }));
}

#[tokio::test]
async fn one_wait_acknowledges_a_whole_batch() {
    let pair = Pair::start();
    let locker = connect(pair.strict_url()).await;
    try_join_all((0..1000).map(|key| locker.lock(key.to_string()).wait(PATIENCE).run(token()))).await.unwrap();
    let waits = times_run(&pair.primary, "wait");
    assert!((1..200).contains(&waits), "{waits} WAITs for 1,000 grants");
}

#[tokio::test]
async fn a_grant_that_is_not_acknowledged_is_undone() {
    let pair = Pair::start();
    let locker = connect(pair.strict_url()).await;
    pair.replica.freeze();
    assert_unacknowledged(&locker, "k", ms(0)).await;
    assert!(times_run(&pair.primary, "set") > 0, "the grant was never written");
    promptly(eventually("the clean-up", async || !pair.primary.query::<bool>(&["EXISTS", "lock:k"]))).await;

    pair.replica.resume();
    take_promptly(&locker, "k").await;
}

#[tokio::test]
async fn replica_acks_overrides_the_default() {
    let pair = Pair::start();
    let two = connect(format!("{}?replica_acks=2", pair.primary.url())).await;
    assert_unacknowledged(&two, "two", ms(0)).await;

    pair.replica.freeze();
    let none = Locker::builder(pair.primary.url()).replica_acks(0).connect().await.unwrap();
    assert!(is_free(&none, "none").await);
}

#[tokio::test]
async fn replica_acks_needs_wait() {
    let pair = Pair::start();
    let url = pair.url_with(&["-wait"]) + "?replica_acks=1";
    let error = promptly(connect(&url).await.lock("k").wait_forever().run(forbidden())).await.unwrap_err();
    assert_matches!(error, LockError::Invalid { .. });
    assert_says(&error, "replica_acks");
}

#[tokio::test]
async fn by_default_no_grant_or_release_waits_for_a_replica() {
    let pair = Pair::start();
    let locker = connect(pair.primary.url()).await;
    let (started, waits) = (Instant::now(), times_run(&pair.primary, "wait"));
    for _ in 0..200 {
        take_promptly(&locker, "k").await;
    }
    let most_pulses = 2 + started.elapsed().as_millis() as u64 / 100;
    assert!(times_run(&pair.primary, "wait") - waits <= most_pulses);
}

/// The writes never pause for long enough that the replica has all of them.
#[tokio::test(flavor = "multi_thread")]
async fn a_stream_of_writes_to_a_distant_replica_starves_no_grant_or_renewal() {
    let pair = Pair::start();
    let locker = connect(pair.strict_url()).await;
    pair.link.delay(Direction::Replies, ms(150));
    let arrivals = (0..150).map(|number| {
        let lock = locker.lock(number.to_string()).ttl(TTL).wait(secs(2));
        async move {
            sleep(ms(number * 20)).await;
            lock.run(Room::default().visit(TTL)).await
        }
    });
    let failures: Vec<_> = in_parallel(arrivals).await.into_iter().filter_map(Result::err).collect();
    assert!(failures.is_empty(), "{} calls failed, first {}", failures.len(), failures[0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_shard_that_waits_for_its_replica_stalls_no_other() {
    let cluster = patient_cluster(1, Server::config());
    let (stalled, healthy) = (&cluster.nodes()[0], &cluster.nodes()[1]);
    let (stalled_key, healthy_key) = (key_on(&cluster, stalled), key_on(&cluster, healthy));
    let locker = connect(format!("{}?replica_acks=1", cluster.url())).await;
    let holder = Call::holding(locker.lock(healthy_key).ttl(TTL).wait(PATIENCE)).await;
    cluster.replicas_of(stalled)[0].freeze();
    assert_unacknowledged(&locker, &stalled_key, TTL).await;
    holder.finish().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_grant_that_is_not_acknowledged_is_undone_when_its_retry_finds_a_marker() {
    let pair = Pair::start();
    let locker = connect(pair.strict_url()).await;
    locker.lock("k").once(HOUR).wait(PATIENCE).run(token()).await.unwrap();
    let marker = pair.primary.query::<Vec<String>>(&["KEYS", "*once*"]).remove(0);
    pair.primary.run(&["RENAME", &marker, "aside"]);

    pair.replica.freeze();
    let call = Call::start(locker.lock("k").ttl(HOUR).once(HOUR).wait(PATIENCE)).await;
    wait_until("the grant", || pair.primary.query(&["EXISTS", "lock:k"]));
    pair.primary.run(&["RENAME", "aside", &marker]);
    assert_matches!(call.outcome().await, Err(LockError::AlreadyDone { .. }));
    promptly(eventually("the clean-up", async || !pair.primary.query::<bool>(&["EXISTS", "lock:k"]))).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_revocation_is_not_lost_behind_a_renewal_that_awaits_the_replica() {
    let pair = Pair::start();
    let (locker, operator) = (connect(pair.strict_url()).await, connect(pair.strict_url()).await);
    pair.link.delay(Direction::Replies, ms(300));
    let holder = Call::holding(locker.lock("k").ttl(HOUR).wait(PATIENCE)).await;
    first_renewal(&operator, "k").await;
    assert!(operator.revoke("k", holder.lease().token()).await.unwrap());
    assert_matches!(holder.outcome().await, Err(LockError::Lost { .. }));
}

/// Revokes the hold on `k` as soon as the primary has it, and returns its token.
async fn revoke_the_grant(operator: &Locker) -> i64 {
    let mut token = None;
    // One that is not acknowledged is undone after a second, and made again.
    eventually("a grant to revoke", async || {
        token = operator.inspect("k").await.unwrap().holders.first().and_then(|holder| holder.token);
        token.is_some() && operator.revoke("k", token.unwrap()).await.unwrap()
    })
    .await;
    token.unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_revocation_is_not_lost_behind_a_grant_that_awaits_the_replica() {
    let pair = Pair::start();
    let (locker, operator) = (connect(pair.strict_url()).await, connect(pair.strict_url()).await);
    pair.link.delay(Direction::Replies, ms(300));
    let call = Call::start(locker.lock("k").ttl(HOUR).once(HOUR).wait_forever()).await;
    let revoked = revoke_the_grant(&operator).await;
    let has_ended = async || call.body_is_dropped() || call.has_entered() && call.lease().token() != revoked;
    promptly(eventually("the revoked hold to end", has_ended)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_revocation_is_not_lost_behind_a_further_permit_that_awaits_the_replica() {
    let pair = Pair::start();
    let (locker, operator) = (connect(pair.strict_url()).await, connect(pair.strict_url()).await);
    pair.link.delay(Direction::Replies, ms(300));
    let permit = || Call::start(locker.lock("k").permits(2).ttl(HOUR).max_hold(HOUR).wait_forever());
    let (_first, second) = (permit().await, permit().await);
    let mut revoked = 0;
    eventually("a second grant to revoke", async || {
        let holders = operator.inspect("k").await.unwrap().holders;
        revoked = holders.iter().filter_map(|holder| holder.token).max().unwrap_or(0);
        holders.len() == 2 && operator.revoke("k", revoked).await.unwrap()
    })
    .await;
    let has_ended = async || second.body_is_dropped() || second.has_entered() && second.lease().token() != revoked;
    promptly(eventually("the revoked hold to end", has_ended)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_grant_that_is_revoked_before_it_counts_makes_way_for_another() {
    let pair = Pair::start();
    let (locker, operator) = (connect(pair.strict_url()).await, connect(pair.strict_url()).await);
    pair.replica.freeze();
    let call = Call::start(locker.lock("k").ttl(HOUR).once(HOUR).wait_forever()).await;
    revoke_the_grant(&operator).await;
    let scripts = times_run(&pair.primary, "evalsha");
    wait_until("the retry", || times_run(&pair.primary, "evalsha") > scripts);
    pair.replica.resume();
    call.finish().await.unwrap();
}

/// No WAIT ever succeeds, since the replica always lacks the newest write.
#[tokio::test(flavor = "multi_thread")]
async fn a_replica_that_lags_by_half_a_second_still_acknowledges_every_grant() {
    let pair = Pair::start();
    let locker = connect(pair.strict_url()).await;
    pair.link.delay(Direction::Replies, ms(450));
    let (locker, replica) = (&locker, &pair.replica);
    let arrivals = (0..80).map(|number| async move {
        sleep(ms(number * 50)).await;
        let is_on_the_replica = async { Outcome::Ok(replica.query::<bool>(&["EXISTS", &format!("lock:{number}")])) };
        assert_eq!(locker.lock(number.to_string()).wait(secs(2)).run(is_on_the_replica).await, Ok(true));
    });
    futures::future::join_all(arrivals).await;
}

/// On one key for each kind of call, a process that needs the replica waits for ever, and one that does not gets in.
async fn unacknowledged_calls_make_way(stop: fn(&Pair), bring_back: fn(&Pair)) {
    let pair = Pair::start();
    let strict = connect(format!("{}?replica_acks=1", pair.primary.url())).await;
    let lax = connect(format!("{}?replica_acks=0", pair.primary.url())).await;
    let predecessor = Call::holding(lax.lock("passed")).await;
    stop(&pair);

    let lock = |key| strict.lock(key).wait_forever();
    let calls = [
        Call::start(lock("plain")).await,
        Call::start(lock("shared").shared()).await,
        Call::start(lock("permit").permits(2)).await,
        Call::start(lock("once").once(HOUR)).await,
        Call::start(lock("kept").min_hold(HOUR)).await,
        Call::start(lock("passed")).await,
    ];
    queued(&lax, "passed", 1).await;
    predecessor.finish().await.unwrap();
    calls[0].stays_out().await;

    let keys = ["plain", "shared", "permit", "once", "kept", "passed"];
    let rivals = keys.map(async |key| lax.lock(key).wait(secs(2)).run(token()).await.err());
    let refusals: Vec<_> = futures::future::join_all(rivals).await.into_iter().flatten().collect();
    assert_eq!(refusals, []);
    assert!(!calls.iter().any(Call::has_entered));

    bring_back(&pair);
    for call in calls {
        call.finish().await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_that_waits_for_a_frozen_replica_gives_the_key_up_between_tries() {
    unacknowledged_calls_make_way(|pair| pair.replica.freeze(), |pair| pair.replica.resume()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_that_waits_for_a_dead_replica_gives_the_key_up_between_tries() {
    let restart = |pair: &Pair| {
        pair.replica.restart();
        pair.replica.replica_of(&pair.primary);
    };
    unacknowledged_calls_make_way(|pair| pair.replica.kill(), restart).await;
}
