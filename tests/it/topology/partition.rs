//! A primary without replicas has either lost them or been cut off, and only others can tell which.

use lock_test_support::{Cluster, Proxy, Sentinel};

use super::replicas::Pair;
use super::*;

fn wait_until_alone(primary: &Server) {
    wait_until("the primary to report no replica", || primary.info("connected_slaves") == Some(0));
}

/// Neither a process that saw the replica nor one that starts now may lock, once the last proof has run out.
async fn assert_nobody_locks(early: &Locker, url: &str, primary: &Server) {
    wait_until_alone(primary);
    let (late, ()) = tokio::join!(connect(url), sleep(DELAY));
    let (first, second) = (tagged("early"), tagged("late"));
    tokio::join!(assert_unproved(early, &first), assert_unproved(&late, &second));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_minority_of_sentinels_cannot_confirm_a_primary() {
    let set = patient_sentinels(1, &Server::config(), Server::config());
    let (locker, primary, replica) = (connect(set.url()).await, set.primary(), set.replicas()[0]);
    set.sentinels()[1..].iter().for_each(Server::kill);
    replica.kill();
    assert_nobody_locks(&locker, &set.url(), primary).await;

    set.sentinels()[1].restart();
    take_promptly(&locker, "confirmed").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_primary_cannot_confirm_itself() {
    let cluster = patient_cluster(1, Server::config());
    let (locker, primary) = (connect(cluster.url()).await, cluster.owner(TAG));
    take_promptly(&locker, TAG).await;
    cluster.nodes().iter().filter(|node| node.port() != primary.port()).for_each(Server::kill);
    assert_nobody_locks(&locker, &cluster.url(), primary).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_primary_that_is_cut_off_its_cluster_is_used_only_until_it_is_replaced() {
    // Left to itself it would soon refuse writes, which would hide whether the locker trusts it.
    let cluster = patient_cluster(1, Server::config().proxied());
    let (url, old) = (cluster.url(), cluster.owner(TAG));
    let heir = cluster.replicas_of(old)[0];
    let locker = connect(&url).await;
    let lock = |name, ttl| locker.lock(tagged(name)).ttl(ttl).wait(PATIENCE);
    let lasting = Call::holding(lock("lasting", PATIENCE)).await;
    heir.wait_for_sync(old);
    let old_token = lasting.lease().token();

    let isolation = cluster.isolate(old);
    old.proxy().watch(|request, connection| {
        if request.is("REPLCONF") {
            connection.cut();
        }
    });
    wait_until_alone(old);
    // They still name it, and no replica is promoted while they do.
    take_promptly(&locker, TAG).await;

    // The others now give up on it, while it goes on taking itself for the primary.
    let others = cluster.nodes().iter().filter(|node| node.port() != old.port());
    others.for_each(|node| node.run(&["CONFIG", "SET", "cluster-node-timeout", "1500"]));
    wait_until("the promotion", || heir.info::<String>("role").unwrap() == "master");
    sleep(DELAY).await;
    let fresh = Call::holding(lock("fresh", PATIENCE)).await;
    assert!(heir.query::<bool>(&["EXISTS", &format!("lock:{}", tagged("fresh"))]));
    assert_rising(&[old_token, fresh.lease().token()]);
    assert_eq!(old.info::<String>("role").unwrap(), "master");
    let late = connect(&url).await;
    take_promptly(&late, TAG).await;
    assert!(!is_free(&late, &tagged("lasting")).await);

    drop(isolation);
    wait_until("the old primary to step down", || old.info::<String>("role").unwrap() == "slave");
    fresh.finish().await.unwrap();
    lasting.finish().await.unwrap();
    take_promptly(&late, &tagged("lasting")).await;
}

/// Calls are made all along, on a holder's lease that is shorter than any wait for the replica.
async fn locking_goes_on_without(replica: &Server, stop: fn(&Server), url: &str) {
    let locker = connect(url).await;
    let holder = Call::holding(locker.lock(tagged("held")).ttl(secs(2)).wait(PATIENCE)).await;
    stop(replica);
    let stopped_at = Instant::now();
    for number in (0..).take_while(|_| stopped_at.elapsed() < secs(4)) {
        let started = Instant::now();
        let lock = locker.lock(tagged(&number.to_string())).wait(ms(0));
        let outcome = if number % 2 == 0 { lock.run(token()).await } else { lock.once(HOUR).run(token()).await };
        assert_matches!(outcome, Ok(_));
        assert!(started.elapsed() < secs(2), "a call took {:?}", started.elapsed());
        sleep(ms(50)).await;
    }
    take_promptly(&connect(url).await, TAG).await;
    holder.finish().await.unwrap();
}

async fn behind_a_plain_url(stop: fn(&Server)) {
    let pair = Pair::start();
    locking_goes_on_without(&pair.replica, stop, &pair.primary.url()).await;
}

async fn under_sentinel(stop: fn(&Server)) {
    let set = Sentinel::start(1);
    locking_goes_on_without(set.replicas()[0], stop, &set.url()).await;
}

async fn in_a_cluster(stop: fn(&Server)) {
    let cluster = Cluster::start(1);
    locking_goes_on_without(cluster.replicas_of(cluster.owner(TAG))[0], stop, &cluster.url()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_plain_url_confirms_a_primary_whose_replica_was_killed() {
    alone(behind_a_plain_url(Server::kill)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_plain_url_confirms_a_primary_whose_replica_is_frozen() {
    alone(behind_a_plain_url(Server::freeze)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn sentinels_confirm_a_primary_whose_replica_was_killed() {
    alone(under_sentinel(Server::kill)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn sentinels_confirm_a_primary_whose_replica_is_frozen() {
    alone(under_sentinel(Server::freeze)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_confirms_a_primary_whose_replica_was_killed() {
    alone(in_a_cluster(Server::kill)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_confirms_a_primary_whose_replica_is_frozen() {
    alone(in_a_cluster(Server::freeze)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replica_that_comes_back_ends_the_new_connections() {
    let pair = Pair::start();
    let endpoint = Proxy::to(pair.primary.port());
    let locker = connect(endpoint.url()).await;
    let holder = Call::holding(locker.lock("k")).await;
    let connections = endpoint.accepted();
    pair.link.refuse();
    pair.link.cut();
    eventually("the URL to be asked", async || endpoint.accepted() > connections + 2).await;

    pair.link.heal();
    eventually("the URL to be left alone", async || {
        let connections = endpoint.accepted();
        sleep(secs(2)).await;
        endpoint.accepted() == connections
    })
    .await;
    holder.finish().await.unwrap();
}

/// Redis gives the primary a new replication id, as it does at a promotion.
#[tokio::test(flavor = "multi_thread")]
async fn a_first_replica_costs_no_lease_and_no_delay() {
    alone(async {
        let (primary, replica) = (Server::start(), Server::start());
        let locker = connect(primary.url()).await;
        let holder = Call::holding(locker.lock("held").ttl(ms(1500))).await;
        replica.replica_of(&primary);
        let started = Instant::now();
        assert!(is_free(&locker, "k").await);
        assert!(started.elapsed() < DELAY);
        sleep(DELAY).await;
        holder.finish().await.unwrap();
    })
    .await;
}

/// SENTINEL REPLICAS leaves it out, yet it can be promoted.
#[tokio::test(flavor = "multi_thread")]
async fn a_replica_that_is_not_announced_counts_too() {
    let set = patient_sentinels(2, &Server::config(), Server::config());
    let (primary, hidden) = (set.primary(), set.replicas()[0]);
    hidden.run(&["CONFIG", "SET", "replica-announced", "no"]);
    wait_until("the Sentinel to hide it", || {
        set.sentinels()[0].query::<Vec<redis::Value>>(&["SENTINEL", "REPLICAS", Sentinel::NAME]).len() == 1
    });
    hidden.kill();
    set.sentinels()[1..].iter().for_each(Server::kill);
    wait_until("the replica to leave", || primary.info("connected_slaves") == Some(1));
    assert_unproved(&connect(set.url()).await, "k").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn one_sentinel_and_every_replica_confirm_a_primary() {
    let set = patient_sentinels(1, &Server::config(), Server::config());
    set.sentinels()[1..].iter().for_each(Server::kill);
    assert!(is_free(&connect(set.url()).await, "k").await);
}
