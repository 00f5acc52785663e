//! Which primary a locker follows while the Sentinels, or an address, change their minds.

use lock_test_support::{Proxy, Sentinel};

use super::replicas::Pair;
use super::*;

/// Sentinels that neither start a failover nor give one up.
fn unhurried_sentinels(replicas: usize) -> Sentinel {
    let timeout = format!("sentinel failover-timeout {} 60000", Sentinel::NAME);
    patient_sentinels(replicas, &Server::config(), Server::config().set(timeout))
}

fn named_port(sentinel: &Server) -> u16 {
    sentinel.query::<(String, u16)>(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", Sentinel::NAME]).1
}

/// The first Sentinel leads it.
fn order_failover(set: &Sentinel) {
    let order = ["SENTINEL", "FAILOVER", Sentinel::NAME];
    wait_until("a Sentinel to begin a failover", || set.sentinels()[0].try_query::<()>(&order).is_ok());
}

fn promote(set: &Sentinel, heir: &Server) {
    order_failover(set);
    wait_until("the promotion", || named_port(&set.sentinels()[0]) == heir.address().port());
}

fn prefer(set: &Sentinel, replica: &Server) {
    replica.run(&["CONFIG", "SET", "replica-priority", "1"]);
    wait_until("the Sentinel to prefer it", || {
        let replicas: Vec<Vec<String>> = set.sentinels()[0].query(&["SENTINEL", "REPLICAS", Sentinel::NAME]);
        replicas.iter().any(|fields| fields.windows(2).any(|pair| pair == ["slave-priority", "1"]))
    });
}

fn wait_for_a_refused_login(server: &Server) {
    let log = || format!("{:?}", server.query::<redis::Value>(&["ACL", "LOG"]));
    wait_until("a locker to be refused", || log().contains("AUTH"));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_address_that_leads_to_a_promoted_replica_ends_the_connections_to_the_old_primary() {
    let pair = Pair::start();
    let endpoint = Proxy::to(pair.primary.port());
    let locker = connect(endpoint.url()).await;
    let holder = Call::holding(locker.lock("k").ttl(PROMPTLY).wait(PATIENCE)).await;
    first_renewal(&locker, "k").await;
    pair.replica.wait_for_sync(&pair.primary);

    pair.replica.run(&["REPLICAOF", "NO", "ONE"]);
    endpoint.redirect(pair.replica.port());
    let other = locker.clone();
    let on_a_new_connection = move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(take_promptly(&other, "other"))
    };
    tokio::task::spawn_blocking(on_a_new_connection).await.unwrap();

    let rival = connect(endpoint.url()).await.lock("k").wait(PROMPTLY + A_WHILE).run(forbidden()).await;
    assert_matches!(rival, Err(LockError::Busy { .. }));
    holder.finish().await.unwrap();
}

/// A failover that only its leader knows of, to an heir that refuses the locker. The old primary still takes writes.
async fn promote_out_of_reach(set: &Sentinel) -> Locker {
    let (locker, heir) = (connect(set.url().replace("://", "://app:pw@")).await, set.replicas()[0]);
    // Sentinels tell each other by PUBLISH.
    set.nodes().iter().chain(set.sentinels()).for_each(|server| server.run(&["ACL", "SETUSER", "default", "-publish"]));
    heir.run(&["ACL", "SETUSER", "app", "off"]);
    promote(set, heir);
    wait_for_a_refused_login(heir);
    locker
}

#[tokio::test(flavor = "multi_thread")]
async fn sentinels_that_lag_do_not_lead_back_from_an_heir_that_is_out_of_reach() {
    let set = patient_sentinels(1, &Server::config().set(APP_USER), Server::config());
    let (former, locker) = (set.primary(), promote_out_of_reach(&set).await);
    sleep(A_WHILE).await;
    let (started, writes) = (Instant::now(), times_run(former, "evalsha") + times_run(former, "set"));
    while started.elapsed() < secs(2) {
        assert_matches!(locker.lock("k").wait(A_WHILE).run(token()).await, Err(_));
        sleep(ms(5)).await;
    }
    assert_eq!(named_port(&set.sentinels()[1]), former.port());
    assert_eq!(times_run(former, "evalsha") + times_run(former, "set"), writes, "a call went to the replaced primary");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_majority_leads_back_from_a_dead_heir() {
    let set = patient_sentinels(1, &Server::config().set(APP_USER), Server::config());
    let (heir, locker) = (set.replicas()[0], promote_out_of_reach(&set).await);
    heir.kill();
    let is_out_of_reach =
        async || matches!(locker.lock("probe").wait(ms(0)).run(forbidden()).await, Err(LockError::Unavailable { .. }));
    eventually("the locker to miss the heir", is_out_of_reach).await;
    let call = Call::start(locker.lock("k").wait(PATIENCE)).await;
    call.stays_out().await;

    set.sentinels()[0].kill();
    call.finish().await.unwrap();
}

/// As one does that was reset while it was cut off with that primary.
#[tokio::test(flavor = "multi_thread")]
async fn a_sentinel_that_knows_no_replica_does_not_speak_for_the_others() {
    let (set, replaced) = (patient_sentinels(1, &Server::config(), Server::config()), Server::start());
    let heir = set.failover();
    set.nodes()[0].kill();
    let [forgetful, others @ ..] = set.sentinels() else { panic!("a set has three Sentinels") };
    forgetful.run(&["ACL", "SETUSER", "default", "-publish"]);
    forgetful.run(&["SENTINEL", "REMOVE", Sentinel::NAME]);
    forgetful.run(&["SENTINEL", "MONITOR", Sentinel::NAME, "127.0.0.1", &replaced.port().to_string(), "2"]);

    others.iter().for_each(Server::freeze);
    let holder = async { Call::holding(connect(set.url()).await.lock("k").wait(PATIENCE)).await };
    let (holder, ()) = tokio::join!(holder, async {
        sleep(A_WHILE).await;
        others.iter().for_each(Server::resume);
    });
    assert!(!replaced.query::<bool>(&["EXISTS", "lock:k"]));
    assert!(heir.query::<bool>(&["EXISTS", "lock:k"]));
    holder.finish().await.unwrap();
}

/// The leader's word is needed for a majority, and it waits for the other replica to follow.
#[tokio::test(flavor = "multi_thread")]
async fn a_new_process_locks_before_a_failover_has_quite_ended() {
    let set = unhurried_sentinels(2);
    let (heir, other) = (set.replicas()[0], set.replicas()[1]);
    prefer(&set, heir);
    set.sentinels()[2].kill();
    other.run(&["CONFIG", "SET", "masterauth", "wrong"]);
    other.run(&["CONFIG", "SET", "masteruser", "nobody"]);
    promote(&set, heir);
    assert_eq!(set.primary().port(), heir.port());

    take_promptly(&connect(set.url()).await, "k").await;
    let master: Vec<String> = set.sentinels()[0].query(&["SENTINEL", "MASTER", Sentinel::NAME]);
    assert!(master.iter().any(|field| field.contains("failover_in_progress")), "the failover has ended");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replica_that_restarted_just_before_its_promotion_is_used() {
    let primary = Server::start();
    let replica = Server::config().set(format!("dbfilename kept.rdb\nreplicaof 127.0.0.1 {}", primary.port())).start();
    replica.wait_for_sync(&primary);
    let endpoint = Proxy::to(primary.port());
    let locker = connect(endpoint.url()).await;
    replica.run(&["SAVE"]);
    primary.kill();
    replica.restart();
    endpoint.redirect(replica.port());
    let sees_a_replica = async || {
        locker.lock("k").wait(ms(0)).run(forbidden()).await.is_err_and(|error| error.to_string().contains("read-only"))
    };
    eventually("the locker to meet the replica", sees_a_replica).await;

    replica.run(&["REPLICAOF", "NO", "ONE"]);
    take_promptly(&locker, "k").await;
}
