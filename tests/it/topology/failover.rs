//! Holders and waiters ride through a change of primary.

use lock_test_support::{Cluster, Sentinel, wait_for};

use super::*;

fn is_primary(server: &Server) -> bool {
    server.info::<String>("role").is_some_and(|role| role == "master")
}

/// Runs `fault` under a crowd. It must lead to one of `replicas` being promoted.
async fn ride_through(url: &str, replicas: &[&Server], fault: impl FnOnce(), is_promoted: impl Fn(&Server) -> bool) {
    let crowd = Crowd::gather(url, PATIENCE).await;
    let (here, there) = (crowd.here.clone(), crowd.there.clone());
    let ttl_left = crowd.holders[0].lease().remaining();
    let failed_at = Instant::now();
    fault();
    let during = tokio::spawn(there.lock(tagged("during")).wait_forever().run(token()));
    let heir = wait_for("the promotion", || replicas.iter().copied().find(|replica| is_promoted(replica)));

    let promoted_at = Instant::now();
    // An old primary that lives on may still grant, and the heir then has no such hold to release.
    let was_on_old_primary = |error: &LockError| matches!(error, LockError::Lost { finished: true, .. });
    let is_on_heir = || async { Outcome::Ok(heir.query::<bool>(&["EXISTS", &format!("lock:{}", tagged("after"))])) };
    loop {
        match here.lock(tagged("after")).wait(PATIENCE).run(is_on_heir()).await {
            Ok(true) => break,
            Ok(false) => {}
            Err(error) => assert!(was_on_old_primary(&error), "{error}"),
        }
    }
    assert!(during.await.unwrap().err().as_ref().is_none_or(was_on_old_primary));
    let delay = promoted_at.elapsed();
    assert!(delay < ms(2500), "calls succeeded {delay:?} after the promotion");

    let lease = crowd.holders[0].lease();
    eventually("the new primary to renew", async || failed_at.elapsed() + lease.remaining() > ttl_left + ms(5)).await;
    crowd.disperse().await;
    assert_woken_by_push(&here, &there, &tagged("pushed"), heir).await;
}

async fn under_sentinel(start: fn(usize) -> Sentinel, fault: impl FnOnce(&Sentinel, &Server)) {
    let set = start(1);
    let old = set.primary();
    let names = |sentinel: &Server, heir: &Server| {
        let (_, port): (String, u16) = sentinel.query(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", Sentinel::NAME]);
        port == heir.port()
    };
    let is_named = |heir: &Server| {
        let is_named = set.sentinels().iter().any(|sentinel| names(sentinel, heir));
        if is_named {
            // With a second's patience, they may call the heir down before they have pinged it, and replace it too.
            let patience = ["SENTINEL", "SET", Sentinel::NAME, "down-after-milliseconds", "60000"];
            set.sentinels().iter().for_each(|sentinel| sentinel.run(&patience));
        }
        is_named
    };
    ride_through(&set.url(), &set.replicas(), || fault(&set, old), is_named).await;
}

async fn in_a_cluster(start: fn(usize) -> Cluster, fault: impl FnOnce(&Cluster, &Server)) {
    let cluster = start(1);
    let old = cluster.owner(TAG);
    ride_through(&cluster.url(), &cluster.replicas_of(old), || fault(&cluster, old), is_primary).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn sentinels_replace_a_killed_primary() {
    alone(under_sentinel(Sentinel::start, |_, primary| primary.kill())).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn sentinels_replace_a_killed_primary_that_has_two_replicas() {
    alone(under_sentinel(|_| Sentinel::start(2), |_, primary| primary.kill())).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn sentinels_replace_a_frozen_primary() {
    alone(under_sentinel(Sentinel::start, |_, primary| primary.freeze())).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn sentinels_replace_a_primary_that_goes_on_taking_writes() {
    let start = |replicas| patient_sentinels(replicas, &Server::config(), Server::config());
    alone(under_sentinel(start, |set, _| set.sentinels()[0].run(&["SENTINEL", "FAILOVER", Sentinel::NAME]))).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_replaces_a_killed_primary() {
    alone(in_a_cluster(Cluster::start, |_, primary| primary.kill())).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_replaces_a_killed_primary_that_has_two_replicas() {
    alone(in_a_cluster(|_| Cluster::start(2), |_, primary| primary.kill())).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_replaces_a_frozen_primary() {
    alone(in_a_cluster(Cluster::start, |_, primary| primary.freeze())).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_replaces_a_primary_on_command() {
    let force = |cluster: &Cluster, primary: &Server| _ = cluster.promote_replica(primary);
    alone(in_a_cluster(|replicas| patient_cluster(replicas, Server::config()), force)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replica_takes_over_without_asking_its_primary() {
    let take_over = |cluster: &Cluster, primary: &Server| {
        cluster.replicas_of(primary)[0].run(&["CLUSTER", "FAILOVER", "TAKEOVER"]);
    };
    alone(in_a_cluster(|replicas| patient_cluster(replicas, Server::config()), take_over)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_release_that_only_the_old_primary_saw_is_sent_again() {
    let set = patient_sentinels(1, &Server::config(), Server::config().set("user app on >pw +@all"));
    let allow = |rule| set.sentinels().iter().for_each(|sentinel| sentinel.run(&["ACL", "SETUSER", "app", rule]));
    let locker = connect(set.url() + "?sentinel_username=app&sentinel_password=pw").await;
    let heir = set.replicas()[0];
    let holder = Call::holding(locker.lock("k").ttl(HOUR).wait(PATIENCE)).await;
    first_renewal(&locker, "k").await;

    // Keeps the news from the locker until it has released.
    allow("-@all");
    set.sentinels()[0].run(&["SENTINEL", "FAILOVER", Sentinel::NAME]);
    wait_until("the promotion", || is_primary(heir));
    holder.finish().await.unwrap();
    assert!(heir.query::<bool>(&["EXISTS", "lock:k"]));

    allow("+@all");
    promptly(eventually("the release", async || !heir.query::<bool>(&["EXISTS", "lock:k"]))).await;
    take_promptly(&locker, "k").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn dead_sentinels_hold_up_nobody() {
    let set = patient_sentinels(1, &Server::config(), Server::config());
    let early = connect(set.url()).await;
    let holder = Call::holding(early.lock("held").ttl(TTL)).await;
    set.sentinels()[0].freeze();
    set.sentinels()[1].kill();

    let started = Instant::now();
    let late = connect(set.url()).await;
    assert!(started.elapsed() < secs(2), "connecting waited for the frozen Sentinel");
    assert!(!is_free(&late, "held").await);

    set.sentinels()[2].kill();
    renewed(std::slice::from_ref(&holder)).await;
    take_promptly(&late, "other").await;
    holder.finish().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_primary_without_replicas_is_used_though_a_sentinel_never_answers() {
    let set = patient_sentinels(0, &Server::config(), Server::config());
    set.sentinels()[0].freeze();
    let locker = tokio::time::timeout(PATIENCE, connect(set.url())).await.expect("connecting must end");
    take_promptly(&locker, "k").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failover_is_followed_through_sentinels_that_the_url_does_not_name() {
    let set = patient_sentinels(1, &Server::config(), Server::config());
    let seed = &set.sentinels()[0];
    let locker = connect(format!("redis+sentinel://{}/{}", seed.address(), Sentinel::NAME)).await;
    let holder = Call::holding(locker.lock("k").wait(PATIENCE)).await;
    let old = set.primary();
    seed.kill();
    set.failover();
    old.kill();
    take_promptly(&locker, "other").await;
    holder.finish().await.unwrap();
}
