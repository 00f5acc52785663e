//! A promoted primary needs no replica, but only until it may have had one.

use lock_test_support::Sentinel;

use super::replicas::{Pair, assert_unacknowledged};
use super::*;

fn order_failover(set: &Sentinel) {
    wait_until("a Sentinel to begin a failover", || {
        set.sentinels()[0].try_query::<()>(&["SENTINEL", "FAILOVER", Sentinel::NAME]).is_ok()
    });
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
async fn a_process_that_hears_late_of_a_promotion_needs_a_replica() {
    let set = patient_sentinels(1, &Server::config(), Server::config().set("user app on >pw +@all"));
    let allow = |rule| set.sentinels()[0].run(&["ACL", "SETUSER", "app", rule]);
    let locker = connect(set.url() + "?sentinel_username=app&sentinel_password=pw").await;
    let (former, heir) = (set.primary(), set.replicas()[0]);
    // No majority can vouch for the heir, as if it were cut off.
    set.sentinels()[1..].iter().for_each(Server::kill);

    allow("-@all");
    order_failover(&set);
    wait_until("the failover", || set.primary().port() == heir.port());
    former.replica_of(heir);
    former.kill();
    sleep(secs(2)).await;

    allow("+@all");
    wait_until("the locker to find the heir", || {
        !heir.query::<Vec<String>>(&["PUBSUB", "CHANNELS", "*wake*"]).is_empty()
    });
    assert_unacknowledged(&locker, "k", secs(2)).await;
}

/// One replica's word would do otherwise, and the old primary takes writes until it is demoted.
#[tokio::test(flavor = "multi_thread")]
async fn during_a_failover_a_write_needs_every_replica_that_may_be_promoted() {
    let no_hurry = Server::config().set(format!("sentinel failover-timeout {} 60000", Sentinel::NAME));
    let set = patient_sentinels(2, &Server::config(), no_hurry);
    let locker = connect(set.url()).await;
    let laggard = set.replicas()[0];
    laggard.run(&["CONFIG", "SET", "replica-priority", "1"]);
    wait_until("the Sentinel to prefer it", || {
        let replicas: Vec<Vec<String>> = set.sentinels()[0].query(&["SENTINEL", "REPLICAS", Sentinel::NAME]);
        replicas.iter().any(|fields| fields.windows(2).any(|pair| pair == ["slave-priority", "1"]))
    });
    let mut news = set.sentinels()[0].connection();
    let mut news = news.as_pubsub();
    news.subscribe("+selected-slave").unwrap();

    // That holds up its promotion.
    laggard.freeze();
    take_promptly(&locker, "before").await;
    order_failover(&set);
    news.get_message().unwrap();
    sleep(A_WHILE).await;
    let work = Call::start(locker.lock("during").once(HOUR).wait(PATIENCE)).await;
    work.stays_out().await;

    laggard.resume();
    work.finish().await.unwrap();
    assert_eq!(set.primary().port(), laggard.port());
    assert_eq!(laggard.query::<Vec<String>>(&["KEYS", "*once*"]).len(), 1);
}
