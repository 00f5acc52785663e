//! A server that is young, full, loading, read-only or short of commands works, or names the cause.

use std::fs;

use super::*;
use crate::topology::patient_cluster;

async fn assert_unavailable(locker: &Locker, cause: &str) {
    let error = locker.lock("refused").wait(SHORT_TTL).run(forbidden()).await.unwrap_err();
    assert_says(&error, cause);
    assert_matches!(error, LockError::Unavailable { .. });
}

fn without(commands: &[&str]) -> Server {
    let removed = commands.iter().map(|command| format!(r#"rename-command {command} """#));
    Server::config().password("pw").set(Vec::from_iter(removed).join("\n")).start()
}

fn with_password(server: &Server) -> String {
    format!("redis://:pw@{}", server.address())
}

#[tokio::test]
async fn restart_grace_withholds_locks_from_a_young_server() {
    let (server, grace) = (Server::start(), secs(2));
    let wary = Locker::builder(server.url()).restart_grace(HOUR).connect().await.unwrap();
    assert_unavailable(&wary, "restart_grace").await;

    let locker = connect(server.url() + "?restart_grace=2s").await;
    take_promptly(&locker, "k").await;
    let restarted_at = Instant::now();
    server.restart();
    take_promptly(&locker, "k").await;
    assert!(restarted_at.elapsed() >= grace, "granted after {:?}", restarted_at.elapsed());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_server_grants_nothing_but_holders_renew_and_leave() {
    let server = Server::start();
    let (here, there) = (connect(server.url()).await, connect(server.url()).await);
    let lock = |key| here.lock(key).ttl(TTL);
    let holders = [
        Call::holding(lock("alone")).await,
        Call::holding(lock("once").once(HOUR)).await,
        Call::holding(lock("shared").shared()).await,
        Call::holding(lock("shared").shared()).await,
        Call::holding(lock("permits").permits(2).min_hold(ms(1))).await,
    ];
    let waiter = Call::start(there.lock("alone").wait(PATIENCE)).await;
    queued(&here, "alone", 1).await;

    server.run(&["CONFIG", "SET", "maxmemory", "1"]);
    tokio::join!(assert_unavailable(&there, "out of memory"), renewed(&holders));
    for holder in holders {
        holder.finish().await.unwrap();
    }
    for key in ["lock:once", "lock:shared", "lock:permits"] {
        assert!(!server.query::<bool>(&["EXISTS", key]), "{key} was not released");
    }
    assert!(here.inspect("once").await.unwrap().done_for.is_some());

    server.run(&["CONFIG", "SET", "maxmemory", "0"]);
    waiter.finish().await.unwrap();
}

#[tokio::test]
async fn a_loading_server_is_named_and_outlasted() {
    // It answers after each 2 MB that it has read: here every 100 ms, for over 6 s.
    let server = Server::config().set("dbfilename slow.rdb\nrdbcompression no\nkey-load-delay 50000").start();
    let locker = connect(server.url()).await;
    server.run(&["EVAL", "for key = 1, 128 do redis.call('SETRANGE', key, 1048576, 'x') end", "0"]);
    server.run(&["SAVE"]);
    server.restart();
    let patient = Call::start(locker.lock("k").wait_forever()).await;
    promptly(eventually("an error that names the loading", async || {
        locker.lock("refused").wait(ms(0)).run(forbidden()).await.unwrap_err().to_string().contains("loading")
    }))
    .await;

    fs::remove_file(server.dir().join("slow.rdb")).unwrap();
    server.restart();
    patient.finish().await.unwrap();
}

#[tokio::test]
async fn a_demoted_server_is_named_and_its_holders_pause() {
    let (server, nowhere) = (Server::start(), lock_test_support::Port::reserve());
    let locker = connect(server.url()).await;
    let holder = Call::holding(locker.lock("held")).await;
    server.run(&["REPLICAOF", "127.0.0.1", &nowhere.number().to_string()]);
    assert_unavailable(&locker, "read-only").await;
    assert!(!holder.lease().is_held());

    server.run(&["REPLICAOF", "NO", "ONE"]);
    take_promptly(&locker, "k").await;
    holder.finish().await.unwrap();
}

#[tokio::test]
async fn a_server_with_too_many_clients_is_only_unavailable() {
    let server = Server::config().password("pw").start();
    let _others = [server.connection(), server.connection()];
    server.run(&["CONFIG", "SET", "maxclients", "1"]);
    let error = Locker::connect(with_password(&server)).await.unwrap_err();
    assert_matches!(error, LockError::Unavailable { .. });
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_without_info_locks_but_cannot_give_its_age() {
    let server = without(&["INFO"]);
    use_every_mode(&with_password(&server)).await;
    assert_invalid(&(with_password(&server) + "?restart_grace=5s"), "INFO").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_without_resp3_locks() {
    let server = without(&["HELLO"]);
    use_every_mode(&(with_password(&server) + "/1")).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_with_only_strings_and_scripts_locks() {
    let server = without(&["INFO", "WAIT", "SUBSCRIBE", "PUBLISH", "CONFIG", "CLIENT", "SCRIPT"]);
    use_every_mode(&with_password(&server)).await;
}

#[tokio::test]
async fn a_server_without_scripts_is_invalid() {
    let server = without(&["EVAL", "EVALSHA"]);
    let locker = connect(with_password(&server)).await;
    let error = promptly(locker.lock("k").wait_forever().run(forbidden())).await.unwrap_err();
    assert_says(&error, "scripts");
    assert_matches!(error, LockError::Invalid { .. });
}

#[tokio::test(flavor = "multi_thread")]
async fn every_mode_outlasts_a_cluster_that_keeps_forgetting_its_scripts() {
    let cluster = patient_cluster(0, Server::config());
    let flush = async {
        loop {
            cluster.nodes().iter().for_each(|node| node.run(&["SCRIPT", "FLUSH"]));
            sleep(ms(50)).await;
        }
    };
    let url = cluster.url();
    tokio::select! { () = use_every_mode(&url) => {}, () = flush => {} }
    assert!(cluster.nodes().iter().any(|node| node.info::<String>("errorstat_NOSCRIPT").is_some()));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sharded_database_that_looks_like_one_server_is_refused_with_the_prefix_that_works() {
    // A cluster of one node, which cannot say that it is one.
    let server = Server::config().set("cluster-enabled yes\nuser app on >pw ~* &* +@all -info").start();
    redis::cmd("CLUSTER").arg("ADDSLOTS").arg(Vec::from_iter(0..16384)).exec(&mut server.connection()).unwrap();
    wait_until("the node to serve", || server.query::<String>(&["CLUSTER", "INFO"]).contains("cluster_state:ok"));
    let url = format!("redis://app:pw@{}", server.address());
    assert_invalid(&url, "prefix={lock}: ").await;
    assert_invalid(&format!("{url}?prefix=app:locks:"), "prefix={app:locks}: ").await;

    let url = format!("{url}?prefix={{lock}}:");
    use_every_mode(&url).await;
    assert_eq!(connect(url).await.list("*").await.unwrap().len(), 1, "only the marker is left");
}

#[tokio::test]
async fn listing_large_foreign_values_downloads_only_their_starts() {
    let server = Server::start();
    server.run(&["EVAL", "for i = 1, 2000 do redis.call('SETRANGE', 'page:' .. i, 99999, 'x') end", "0"]);
    let locker = connect(server.url() + "?prefix=").await;
    let listed = locker.list("*").await.unwrap();
    assert!(listed.len() == 2000 && listed.iter().all(|info| info.foreign.is_some()));
    assert!(locker.inspect("page:1").await.unwrap().foreign.is_some());
    assert!(server.info::<u64>("total_net_output_bytes").unwrap() < 3_000_000);
}

/// Redis closes a subscribed connection that has 32 MB waiting.
#[tokio::test(flavor = "multi_thread")]
async fn many_large_replays_at_once_do_not_overfill_the_connection() {
    let server = Server::config().proxied().start();
    let locker = connect(server.url()).await;
    let pay = |number| {
        let lock = locker.lock(format!("pay:{number}")).once(HOUR).replay().wait(PATIENCE);
        lock.run(async { Outcome::Ok("r".repeat((1 << 20) - 2)) })
    };
    for number in 0..48 {
        pay(number).await.unwrap();
    }
    let connections = server.proxy().accepted();
    let replayed = futures::future::try_join_all((0..48).map(pay)).await.unwrap();
    assert!(replayed.iter().all(|receipt| receipt.len() == (1 << 20) - 2));
    assert_eq!(server.proxy().accepted(), connections);
}
