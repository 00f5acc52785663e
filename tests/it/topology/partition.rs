//! A primary without replicas has either lost them or been cut off, and only others can tell which.

use lock_test_support::{Cluster, Direction, Sentinel};

use super::replicas::{Pair, assert_unacknowledged};
use super::*;

/// Longer than it takes to confirm a primary that is not cut off.
const CONFIRMATION: Duration = secs(3);

fn wait_until_alone(primary: &Server) {
    wait_until("the primary to report no replica", || primary.info("connected_slaves") == Some(0));
}

#[tokio::test]
async fn a_standalone_primary_needs_its_replica_until_a_promotion() {
    let pair = Pair::start();
    let endpoint = Server::config().proxied().start();
    pair.replica.replica_of(&endpoint);
    let locker = connect(endpoint.url()).await;
    pair.replica.kill();
    wait_until_alone(&endpoint);
    assert_unacknowledged(&locker, "cut off", SHORT_TTL).await;

    endpoint.restart();
    assert_unacknowledged(&locker, "restarted", SHORT_TTL).await;

    // A hosted service's address leads to a promoted replica after a failover.
    endpoint.replica_of(&pair.primary);
    endpoint.run(&["REPLICAOF", "NO", "ONE"]);
    take_promptly(&locker, "promoted").await;
}

/// Neither a process that saw the replica nor one that starts now may lock.
async fn assert_nobody_locks(early: &Locker, url: &str, primary: &Server) {
    wait_until_alone(primary);
    let late = connect(url).await;
    let (first, second) = (tagged("early"), tagged("late"));
    tokio::join!(
        assert_unacknowledged(early, &first, CONFIRMATION),
        assert_unacknowledged(&late, &second, CONFIRMATION)
    );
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
async fn sentinels_that_no_longer_hear_a_primary_cannot_confirm_it() {
    let set = patient_sentinels(1, &Server::config().proxied(), Server::config());
    let (locker, primary) = (connect(set.url()).await, set.primary());
    // Sentinels ping and replicas acknowledge; a locker does neither.
    primary.proxy().watch(|request, connection| {
        if request.is("PING") {
            connection.hold(Direction::Replies);
        } else if request.is("REPLCONF") {
            connection.cut();
        }
    });
    assert_nobody_locks(&locker, &set.url(), primary).await;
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
async fn a_primary_that_is_cut_off_its_cluster_grants_and_renews_nothing() {
    // Left to itself it would soon refuse writes, which would hide whether the locker trusts it.
    let cluster = patient_cluster(1, Server::config().proxied());
    let (url, old) = (cluster.url(), cluster.owner(TAG));
    let heir = cluster.replicas_of(old)[0];
    let locker = connect(&url).await;
    let lock = |name, ttl| locker.lock(tagged(name)).ttl(ttl).wait(PATIENCE);
    let (brief, lasting) = (Call::holding(lock("brief", TTL)).await, Call::holding(lock("lasting", PATIENCE)).await);
    let old_token = lasting.lease().token();

    let isolation = cluster.isolate(old);
    old.proxy().watch(|request, connection| {
        if request.is("REPLCONF") {
            connection.cut();
        }
    });
    wait_until_alone(old);
    let cut_at = Instant::now();
    let lease = brief.lease();
    let runs_out = eventually("the lease to run out", async || {
        let (elapsed, left) = (cut_at.elapsed(), lease.remaining());
        assert!(left <= TTL.saturating_sub(elapsed), "the lease was renewed");
        brief.body_is_dropped()
    });
    tokio::join!(assert_nobody_locks(&locker, &url, old), runs_out);
    assert_matches!(brief.outcome().await, Err(LockError::Lost { .. }));

    // The others now give up on it, while it goes on taking itself for the primary.
    let others = cluster.nodes().iter().filter(|node| node.port() != old.port());
    others.for_each(|node| node.run(&["CONFIG", "SET", "cluster-node-timeout", "1500"]));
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

async fn locking_goes_on_without(replica: &Server, stop: fn(&Server), url: &str) {
    let locker = connect(url).await;
    let holder = Call::holding(locker.lock(tagged("held")).ttl(PROMPTLY).wait(PATIENCE)).await;
    stop(replica);
    take_promptly(&locker, TAG).await;
    renewed(std::slice::from_ref(&holder)).await;
    take_promptly(&connect(url).await, TAG).await;
    holder.finish().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn sentinels_confirm_a_primary_whose_replica_was_killed() {
    let set = Sentinel::start(1);
    locking_goes_on_without(set.replicas()[0], Server::kill, &set.url()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn sentinels_confirm_a_primary_whose_replica_is_frozen() {
    let set = patient_sentinels(1, &Server::config(), Server::config());
    locking_goes_on_without(set.replicas()[0], Server::freeze, &set.url()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_confirms_a_primary_whose_replica_was_killed() {
    let cluster = Cluster::start(1);
    locking_goes_on_without(cluster.replicas_of(cluster.owner(TAG))[0], Server::kill, &cluster.url()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_confirms_a_primary_whose_replica_is_frozen() {
    let cluster = Cluster::start(1);
    locking_goes_on_without(cluster.replicas_of(cluster.owner(TAG))[0], Server::freeze, &cluster.url()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replica_that_comes_back_is_needed_again() {
    let set = patient_sentinels(1, &Server::config(), Server::config());
    let (locker, primary, replica) = (connect(set.url()).await, set.primary(), set.replicas()[0]);
    replica.freeze();
    take_promptly(&locker, "k").await;
    replica.resume();
    let mut write = redis::pipe();
    write.set("probe", 1).cmd("WAIT").arg(1).arg(0).exec(&mut primary.connection()).unwrap();
    let waits = times_run(primary, "wait");
    take_promptly(&locker, "k").await;
    assert!(times_run(primary, "wait") > waits, "the first grant after its return was not acknowledged");
}
