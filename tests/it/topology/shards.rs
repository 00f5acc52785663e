//! How work is spread over a cluster's slots and nodes.

use futures::future::try_join_all;
use lock_test_support::Direction;

use super::*;

/// Holds all the keys at once, through one renewal.
async fn hold_all(locker: &Locker, keys: impl Iterator<Item = String>) {
    let guards = try_join_all(keys.map(|key| locker.lock(key).wait(PATIENCE).acquire())).await.unwrap();
    sleep(A_WHILE).await;
    try_join_all(guards.into_iter().map(|guard| guard.release())).await.unwrap();
}

#[tokio::test]
async fn keys_of_one_slot_share_their_scripts() {
    let cluster = patient_cluster(0, Server::config());
    let locker = connect(cluster.url()).await;
    hold_all(&locker, (0..600).map(|number| format!("{{{}}}{number}", number % 6))).await;

    let scripts: u64 = cluster.nodes().iter().map(|node| times_run(node, "eval") + times_run(node, "evalsha")).sum();
    assert!((12..300).contains(&scripts), "{scripts} scripts for 600 grants, renewals and releases");
}

#[tokio::test]
async fn slots_of_one_node_share_their_round_trips() {
    let cluster = patient_cluster(0, Server::config().proxied());
    let locker = connect(cluster.url()).await;
    cluster.nodes().iter().for_each(|node| node.proxy().delay(Direction::Replies, ms(100)));
    // A round trip a slot would take each node 40 s.
    promptly(hold_all(&locker, (0..600).map(|number| number.to_string()))).await;
}

async fn others_go_on_without_a_shard(stop: fn(&Server)) {
    let cluster = patient_cluster(0, Server::config());
    let [dead, alive, _] = cluster.nodes() else { panic!("three primaries") };
    let (dead_key, live_key) = (key_on(&cluster, dead), key_on(&cluster, alive));
    let locker = connect(cluster.url()).await;
    let holder = Call::holding(locker.lock(format!("{live_key}held")).ttl(TTL)).await;
    take_promptly(&locker, &dead_key).await;

    stop(dead);
    let stuck = tokio::spawn(locker.lock(dead_key).wait(TTL).run(forbidden()));
    let started = Instant::now();
    let late = connect(cluster.url()).await;
    assert!(started.elapsed() < secs(2), "connecting waited for the dead shard");
    while !stuck.is_finished() {
        for locker in [&locker, &late] {
            let started = Instant::now();
            take_promptly(locker, &live_key).await;
            assert!(started.elapsed() < secs(1), "a call waited for the dead shard");
        }
        sleep(ms(20)).await;
    }
    let error = stuck.await.unwrap().unwrap_err();
    assert_matches!(error, LockError::Unavailable { .. });
    assert_says(&error, &dead.address().to_string());
    holder.finish().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_killed_shard_holds_up_no_other() {
    alone(others_go_on_without_a_shard(Server::kill)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_frozen_shard_holds_up_no_other() {
    alone(others_go_on_without_a_shard(Server::freeze)).await;
}

#[tokio::test]
async fn no_key_or_prefix_crosses_slots() {
    let cluster = patient_cluster(0, Server::config());
    let keys = ["{a}", "{}", "}{", "{", "}", "{}{a}", "{{a}}", "a{b}{c}", "{a", "{ }", "{\n}", "{é}", "a", "b"];
    for prefix in ["lock:", "", "}", "{app}:"] {
        let locker = Locker::builder(cluster.url()).prefix(prefix).connect().await.unwrap();
        let every_mode = async |key| {
            let lock = || locker.lock(key).wait(PROMPTLY);
            lock().run(token()).await?;
            lock().shared().run(token()).await?;
            lock().permits(2).min_hold(ms(1)).run(token()).await?;
            lock().once(HOUR).run(token()).await?;
            assert!(locker.inspect(key).await?.done_for.is_some(), "{prefix}{key}");
            locker.forget(key).await
        };
        try_join_all(keys.map(every_mode)).await.unwrap();
        let holder = Call::holding(locker.lock_all(keys).ttl(secs(6))).await;
        first_renewal(&locker, "b").await;
        holder.finish().await.unwrap();
    }
    // A refused batch is sent again key by key, which would hide the mistake.
    for node in cluster.nodes() {
        let errors: String = node.query(&["INFO", "errorstats"]);
        assert!(!errors.contains("CROSSSLOT") && !errors.contains("MOVED"), "{errors}");
    }
}
