//! The ACLs of docs/deployment.md, read from that page: nothing is denied, and nothing is spare.

use lock_test_support::Sentinel;

use super::*;
use crate::topology::{assert_woken_by_push, other_primary, patient_cluster, patient_sentinels};

const PAGE: &str = include_str!("../../../docs/deployment.md");

/// Runs the command that follows this comment on the page, and returns the commands that it allows.
fn apply<'a>(comment: &str, servers: impl IntoIterator<Item = &'a Server>) -> Vec<&'static str> {
    let line = PAGE.lines().skip_while(|line| !line.starts_with(comment)).nth(1).expect(comment);
    let words: Vec<_> = line.split(' ').collect();
    servers.into_iter().for_each(|server| server.run(&words));
    words.iter().filter_map(|word| word.strip_prefix('+')).collect()
}

fn as_user(url: &str) -> String {
    url.replace("://", "://locks:PASSWORD@")
}

fn assert_nothing_was_denied(servers: &[Server]) {
    for server in servers {
        assert_eq!(server.query::<Vec<redis::Value>>(&["ACL", "LOG"]), []);
    }
}

/// Before 7.0 a server counts subcommands under their command.
fn assert_all_were_used(commands: &[&str], servers: &[Server]) {
    for command in commands {
        let names = [command, command.split('|').next().unwrap()];
        let used = servers.iter().any(|server| names.iter().any(|name| times_run(server, name) > 0));
        assert!(used, "{command} is allowed for nothing");
    }
}

async fn administer(locker: &Locker) {
    let holder = Call::holding(locker.lock("revoked").wait(PROMPTLY)).await;
    first_renewal(locker, "revoked").await;
    assert_eq!(locker.list("revoked").await.unwrap().len(), 1);
    assert!(locker.revoke("revoked", holder.lease().token()).await.unwrap());
    assert_matches!(holder.outcome().await, Err(LockError::Lost { .. }));
    assert!(locker.forget("once").await.unwrap());
}

#[tokio::test(flavor = "multi_thread")]
async fn the_documented_acl_locks_and_administers() {
    let servers = [Server::config().password("admin").start()];
    let mut allowed = apply("# Locking", &servers);
    let url = as_user(&servers[0].url());
    use_every_mode(&url).await;
    let (here, there) = (connect(&url).await, connect(&url).await);
    assert_woken_by_push(&here, &there, "pushed", &servers[0]).await;
    assert_nothing_was_denied(&servers);
    assert_says(&here.list("*").await.unwrap_err(), "ACL");

    allowed.extend(apply("# Admin", &servers));
    administer(&here).await;
    allowed.extend(apply("# A database", &servers));
    take_promptly(&connect(url + "/1").await, "k").await;
    assert_all_were_used(&allowed, &servers);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_documented_acl_follows_a_cluster() {
    let cluster = patient_cluster(0, Server::config().password("admin"));
    apply("# Locking", cluster.nodes());
    apply("# Admin", cluster.nodes());
    let allowed = apply("# A cluster", cluster.nodes());
    let url = as_user(&cluster.url());
    use_every_mode(&url).await;
    let locker = connect(&url).await;
    administer(&locker).await;

    let holder = Call::holding(locker.lock("{k}")).await;
    let migration = cluster.begin_migration(cluster.slot("k"), other_primary(&cluster, "k"));
    migration.move_keys();
    holder.finish().await.unwrap();
    migration.finish();
    assert!(is_free(&locker, "{k}").await);
    assert_nothing_was_denied(cluster.nodes());
    assert_all_were_used(&allowed, cluster.nodes());
}

#[tokio::test(flavor = "multi_thread")]
async fn the_documented_acl_follows_sentinels_and_replicas() {
    let set = patient_sentinels(1, &Server::config().password("admin"), Server::config().password("admin"));
    apply("# Locking", set.nodes());
    let allowed = apply("# A primary with replicas", set.nodes());
    apply("# On each Sentinel", set.sentinels());
    let url = as_user(&set.url()) + "?sentinel_username=locks&sentinel_password=PASSWORD";
    use_every_mode(&url).await;

    let locker = connect(&url).await;
    let holder = Call::holding(locker.lock("held").wait(PROMPTLY)).await;
    let old = set.primary();
    set.sentinels()[0].run(&["SENTINEL", "FAILOVER", Sentinel::NAME]);
    wait_until("the failover", || set.primary().port() != old.port());
    take_promptly(&locker, "k").await;
    holder.finish().await.unwrap();
    assert_nothing_was_denied(set.nodes());
    assert_nothing_was_denied(set.sentinels());
    assert_all_were_used(&allowed, set.nodes());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_long_record_is_read_whole_with_getrange_or_without() {
    let server = Server::config().set("user app on >pw ~* &* +@all -getrange").start();
    let locker = connect(server.url()).await;
    let mut holders = Vec::new();
    for _ in 0..30 {
        holders.push(Call::holding(locker.lock("k").permits(30).wait(PATIENCE)).await);
    }
    for reader in [locker, connect(format!("redis://app:pw@{}", server.address())).await] {
        assert_eq!(reader.inspect("k").await.unwrap().holders.len(), 30);
        assert_eq!(reader.list("*").await.unwrap()[0].holders.len(), 30);
    }
}
