//! A promoted primary needs no replica, but only until it may have had one.

use lock_test_support::{Proxy, Sentinel};

use super::replicas::{Pair, assert_unacknowledged};
use super::*;

/// Longer than news of a promotion stays fresh.
const LONG_AGO: Duration = secs(2);
/// No primary that needs a replica is confirmed without one any sooner.
const SOONEST_CONFIRMATION: Duration = ms(400);
const APP_LOGIN: &str = "?sentinel_username=app&sentinel_password=pw";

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

#[tokio::test]
async fn a_replica_is_needed_from_the_moment_it_is_online() {
    let Pair { primary: former, replica: promoted, .. } = Pair::start();
    promoted.run(&["REPLICAOF", "NO", "ONE"]);
    let locker = connect(promoted.url()).await;
    take_promptly(&locker, "alone").await;

    former.run(&["REPLICAOF", "127.0.0.1", &promoted.port().to_string()]);
    wait_until("the replica", || promoted.query::<String>(&["INFO"]).contains("state=online"));
    former.freeze();
    assert_unacknowledged(&locker, "k", ms(0)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restart_from_an_rdb_file_is_no_promotion() {
    let set = patient_sentinels(1, &Server::config().set("dbfilename kept.rdb"), Server::config());
    let (primary, replica) = (set.primary(), set.replicas()[0]);
    let lockers = [connect(set.url()).await, connect(primary.url()).await];
    set.sentinels().iter().for_each(Server::kill);
    replica.kill();

    primary.run(&["SAVE"]);
    primary.restart();
    wait_for_a_locker(primary);
    for locker in &lockers {
        assert_unacknowledged(locker, "k", secs(2)).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_address_that_leads_to_a_promoted_replica_ends_the_connections_to_the_old_primary() {
    let pair = Pair::start();
    let endpoint = Proxy::to(pair.primary.port());
    let locker = connect(endpoint.url()).await;
    let holder = Call::holding(locker.lock("k").ttl(TTL).wait(PATIENCE)).await;
    first_renewal(&locker, "k").await;
    // A server that is younger than the last look at the old one may be that one, restarted.
    wait_until("the replica to age", || pair.replica.info("uptime_in_seconds") > Some(4));

    pair.replica.run(&["REPLICAOF", "NO", "ONE"]);
    endpoint.redirect(pair.replica.port());
    let other = locker.clone();
    let on_a_new_connection = move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(take_promptly(&other, "other"))
    };
    tokio::task::spawn_blocking(on_a_new_connection).await.unwrap();

    let rival = connect(endpoint.url()).await.lock("k").wait(TTL + A_WHILE).run(forbidden()).await;
    assert_matches!(rival, Err(LockError::Busy { .. }));
    holder.finish().await.unwrap();
}

/// The one Sentinel that the process reaches meanwhile is cut off too, and goes on naming the old primary.
#[tokio::test(flavor = "multi_thread")]
async fn a_process_that_hears_late_of_a_promotion_needs_a_replica() {
    let node = Server::config().set("user deaf on >pw ~* &* +@all -subscribe");
    let set = patient_sentinels(1, &node, Server::config().set(APP_USER));
    let [leader, dead, stale] = set.sentinels() else { panic!("a set has three Sentinels") };
    let (locker, former, heir) = (connect(set.url() + APP_LOGIN).await, set.primary(), set.replicas()[0]);
    dead.kill();
    // Sentinels hear of each other through the data nodes, and directly.
    stale.run(&["SENTINEL", "SET", Sentinel::NAME, "auth-user", "deaf", "auth-pass", "pw"]);
    stale.run(&["ACL", "SETUSER", "default", "-publish"]);
    set.nodes().iter().for_each(|node| node.run(&["CLIENT", "KILL", "TYPE", "pubsub"]));

    leader.run(&["ACL", "SETUSER", "app", "-@all"]);
    promote(&set, heir);
    former.replica_of(heir);
    former.kill();
    sleep(LONG_AGO).await;
    assert_eq!(named_port(stale), former.port());

    leader.run(&["ACL", "SETUSER", "app", "+@all"]);
    wait_for_a_locker(heir);
    assert_unacknowledged(&locker, "k", secs(2)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_process_that_reaches_a_promoted_primary_late_needs_a_replica() {
    let set = patient_sentinels(1, &Server::config().set(APP_USER), Server::config());
    let (locker, former, heir) =
        (connect(set.url().replace("://", "://app:pw@")).await, set.primary(), set.replicas()[0]);
    heir.run(&["ACL", "SETUSER", "app", "off"]);
    promote(&set, heir);
    former.replica_of(heir);
    wait_for_a_refused_login(heir);
    sleep(LONG_AGO).await;
    set.sentinels().iter().chain([former]).for_each(Server::kill);

    heir.run(&["ACL", "SETUSER", "app", "on"]);
    wait_for_a_locker(heir);
    assert_unacknowledged(&locker, "k", secs(2)).await;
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
    let (started, waits) = (Instant::now(), times_run(former, "wait"));
    while started.elapsed() < LONG_AGO {
        assert_matches!(locker.lock("k").wait(A_WHILE).run(token()).await, Err(_));
        sleep(ms(5)).await;
    }
    assert_eq!(named_port(&set.sentinels()[1]), former.port());
    assert_eq!(times_run(former, "wait"), waits, "a call went to the replaced primary");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_majority_leads_back_from_a_dead_heir_to_a_primary_that_must_be_confirmed() {
    let set = patient_sentinels(1, &Server::config().set(APP_USER), Server::config());
    let (former, heir, locker) = (set.primary(), set.replicas()[0], promote_out_of_reach(&set).await);
    heir.kill();
    // So that it looks as if it had been promoted itself, and had never had a replica.
    wait_until("the replica to leave", || former.info("connected_slaves") == Some(0));
    let mut disguise = redis::pipe();
    disguise.cmd("REPLICAOF").arg("127.0.0.1").arg(heir.port()).cmd("REPLICAOF").arg("NO").arg("ONE");
    disguise.cmd("CONFIG").arg("RESETSTAT").exec(&mut former.connection()).unwrap();
    let is_out_of_reach =
        async || matches!(locker.lock("probe").wait(ms(0)).run(forbidden()).await, Err(LockError::Unavailable { .. }));
    eventually("the locker to miss the heir", is_out_of_reach).await;
    let (call, started) = (Call::start(locker.lock("k").wait(PATIENCE)).await, Instant::now());

    set.sentinels()[0].kill();
    call.finish().await.unwrap();
    assert!(started.elapsed() >= SOONEST_CONFIRMATION, "it was trusted at once");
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
    let (holder, resumed_at) = tokio::join!(holder, async {
        sleep(A_WHILE).await;
        let resumed_at = Instant::now();
        others.iter().for_each(Server::resume);
        resumed_at
    });
    assert!(resumed_at.elapsed() >= SOONEST_CONFIRMATION, "a promotion before the start made the heir exempt");
    assert_eq!(times_run(&replaced, "set") + times_run(&replaced, "evalsha"), 0);
    assert!(heir.query::<bool>(&["EXISTS", "lock:k"]));
    holder.finish().await.unwrap();
}

/// A locker that has never written, and hears of a failover afterwards, from too few Sentinels to confirm the heir.
async fn miss_a_failover(set: &Sentinel, meanwhile: fn(&Server)) -> Locker {
    let (locker, former, heir) = (connect(set.url() + APP_LOGIN).await, set.primary(), set.replicas()[0]);
    for sentinel in set.sentinels() {
        let has_asked = |client: &str| client.contains("user=app") && client.contains("cmd=sentinel");
        wait_until("the locker to ask", || sentinel.query::<String>(&["CLIENT", "LIST"]).lines().any(has_asked));
    }
    let [leader, others @ ..] = set.sentinels() else { panic!("a set has three Sentinels") };
    leader.run(&["ACL", "SETUSER", "app", "-@all"]);
    others.iter().for_each(Server::kill);
    promote(set, heir);
    former.kill();
    meanwhile(heir);

    leader.run(&["ACL", "SETUSER", "app", "+@all"]);
    wait_for_a_locker(heir);
    locker
}

#[tokio::test(flavor = "multi_thread")]
async fn an_heir_that_has_never_had_a_replica_is_exempt_even_for_an_idle_process() {
    let set = patient_sentinels(1, &Server::config(), Server::config().set(APP_USER));
    take_promptly(&miss_a_failover(&set, |_| {}).await, "k").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_heir_that_has_restarted_unseen_needs_a_replica() {
    let set = patient_sentinels(1, &Server::config(), Server::config().set(APP_USER));
    assert_unacknowledged(&miss_a_failover(&set, Server::restart).await, "k", secs(2)).await;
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

/// One replica's word would do otherwise, and the old primary takes writes until it is demoted.
#[tokio::test(flavor = "multi_thread")]
async fn during_a_failover_a_write_needs_every_replica_that_may_be_promoted() {
    let set = unhurried_sentinels(2);
    let heir = set.replicas()[0];
    prefer(&set, heir);
    let locker = connect(set.url()).await;

    // That holds up its promotion.
    heir.freeze();
    take_promptly(&locker, "before").await;
    order_failover(&set);
    eventually("the locker to hear of it", async || locker.lock("probe").wait(ms(0)).run(token()).await.is_err()).await;
    let work = Call::start(locker.lock("during").once(HOUR).wait(PATIENCE)).await;
    work.stays_out().await;

    heir.resume();
    work.finish().await.unwrap();
    assert_eq!(set.primary().port(), heir.port());
    assert_eq!(heir.query::<Vec<String>>(&["KEYS", "*once*"]).len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replica_that_came_and_went_unseen_is_needed() {
    let set = patient_sentinels(1, &Server::config().proxied(), Server::config());
    let (locker, former, heir) = (connect(set.url()).await, set.primary(), set.replicas()[0]);
    promote(&set, heir);
    wait_for_a_locker(heir);
    set.sentinels().iter().for_each(Server::kill);
    take_promptly(&locker, "exempt").await;

    heir.proxy().silence();
    former.run(&["REPLICAOF", "127.0.0.1", &heir.port().to_string()]);
    former.wait_for_sync(heir);
    former.kill();
    wait_until("the replica to leave", || heir.info("connected_slaves") == Some(0));
    heir.proxy().heal();
    assert_unacknowledged(&locker, "k", secs(2)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_address_that_leads_back_to_the_replaced_primary_grants_nothing() {
    let pair = Pair::start();
    pair.replica.run(&["REPLICAOF", "NO", "ONE"]);
    let endpoint = Proxy::to(pair.replica.port());
    let locker = connect(endpoint.url()).await;
    take_promptly(&locker, "k").await;

    endpoint.redirect(pair.primary.port());
    endpoint.cut();
    wait_for_a_locker(&pair.primary);
    assert_unacknowledged(&locker, "k", secs(2)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replica_that_restarted_just_before_its_promotion_is_exempt() {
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
