//! Holders and waiters ride through each step of a slot's migration.

use lock_test_support::{Direction, Fault};

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn every_mode_is_renewed_at_each_step() {
    let cluster = patient_cluster(0, Server::config());
    let crowd = Crowd::gather(&cluster.url(), TTL).await;
    let (here, there, target) = (crowd.here.clone(), crowd.there.clone(), other_primary(&cluster, TAG));

    let migration = cluster.begin_migration(cluster.slot(TAG), target);
    crowd.rides_on().await;
    for name in ["alone", "once", "permits"] {
        migration.move_key(&format!("lock:{}", tagged(name)));
    }
    crowd.rides_on().await;
    migration.move_keys();
    crowd.rides_on().await;
    assert_eq!(there.inspect(tagged("permits")).await.unwrap().holders.len(), 2);
    migration.finish();
    crowd.rides_on().await;

    crowd.disperse().await;
    assert_woken_by_push(&here, &there, &tagged("pushed"), target).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_release_frees_its_key_on_either_side() {
    let cluster = patient_cluster(0, Server::config());
    let locker = connect(cluster.url()).await;
    let (moved, stayed) = (tagged("moved"), tagged("stayed"));
    let holder = Call::holding(locker.lock_all([&moved, &stayed])).await;
    let migration = cluster.begin_migration(cluster.slot(TAG), other_primary(&cluster, TAG));
    migration.move_key(&format!("lock:{moved}"));

    holder.finish().await.unwrap();
    for node in cluster.nodes() {
        assert_eq!(node.query::<Vec<String>>(&["KEYS", &format!("lock:{TAG}*")]), [""; 0]);
    }
    migration.finish();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_call_waits_for_the_slot_or_names_the_migration() {
    let cluster = patient_cluster(0, Server::config());
    let locker = connect(cluster.url()).await;
    let before = take_promptly(&locker, TAG).await;
    let migration = cluster.begin_migration(cluster.slot(TAG), other_primary(&cluster, TAG));

    let error = locker.lock(TAG).wait(A_WHILE).run(forbidden()).await.unwrap_err();
    assert_matches!(error, LockError::Unavailable { .. });
    assert_says(&error, "being migrated");
    take_promptly(&locker, "another slot").await;

    let mut patient = Call::start(locker.lock(TAG).wait(PATIENCE)).await;
    migration.finish();
    assert_rising(&[before, patient.entered().await.token()]);
    patient.finish().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn once_work_that_ends_during_a_migration_is_not_repeated() {
    let cluster = patient_cluster(0, Server::config());
    let (here, there) = (connect(cluster.url()).await, connect(cluster.url()).await);
    let first = Call::holding(here.lock(TAG).once(HOUR)).await;
    let repeat = Call::start(there.lock(TAG).once(HOUR).wait(PATIENCE)).await;
    let migration = cluster.begin_migration(cluster.slot(TAG), other_primary(&cluster, TAG));
    migration.move_keys();

    first.finish().await.unwrap();
    repeat.stays_out().await;
    migration.finish();
    assert_matches!(repeat.outcome().await, Err(LockError::AlreadyDone { .. }));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_short_lease_survives_its_move_to_a_node_that_has_just_joined() {
    alone(async {
        let cluster = patient_cluster(0, Server::config());
        let (source, newcomer) = (cluster.owner(TAG), Server::config().set("cluster-enabled yes").start());
        newcomer.run(&["CLUSTER", "MEET", "127.0.0.1", &source.port().to_string()]);
        let id = |node: &Server| node.query::<String>(&["CLUSTER", "MYID"]);
        let (slot, newcomer_id) = (cluster.slot(TAG).to_string(), id(&newcomer));
        wait_until("the nodes to meet", || {
            newcomer.query::<String>(&["CLUSTER", "INFO"]).contains("cluster_state:ok")
                && source.query::<String>(&["CLUSTER", "NODES"]).contains(&newcomer_id)
        });
        let locker = connect(cluster.url()).await;
        let holder = Call::holding(locker.lock(TAG).ttl(ms(1500))).await;

        newcomer.run(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", &id(source)]);
        source.run(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", &newcomer_id]);
        for key in source.query::<Vec<String>>(&["CLUSTER", "GETKEYSINSLOT", &slot, "10"]) {
            source.run(&["MIGRATE", "127.0.0.1", &newcomer.port().to_string(), &key, "0", "5000"]);
        }
        sleep(DELAY).await;
        for node in [&newcomer, source] {
            node.run(&["CLUSTER", "SETSLOT", &slot, "NODE", &newcomer_id]);
        }
        sleep(DELAY).await;
        holder.finish().await.unwrap();
    })
    .await;
}

/// The node that it names may have been replaced meanwhile, and not know.
#[tokio::test(flavor = "multi_thread")]
async fn a_redirection_that_newer_news_has_overtaken_is_not_followed() {
    let cluster = patient_cluster(0, Server::config().proxied().set(APP_USER));
    let locker = connect(cluster.url().replace("://", "://app:pw@")).await;
    // From here on it learns only from redirections.
    cluster.nodes().iter().for_each(|node| node.run(&["ACL", "SETUSER", "app", "-cluster", "+cluster|nodes"]));
    let (first, second) = (cluster.owner(TAG), other_primary(&cluster, TAG));
    let last = cluster.nodes().iter().find(|node| ![first.port(), second.port()].contains(&node.port())).unwrap();
    take_promptly(&locker, &key_on(&cluster, first)).await;
    cluster.begin_migration(cluster.slot(TAG), second).finish();
    let trap = first.proxy().trap(Fault::Hold(Direction::Replies), |request| request.has("lock:{job}late"));
    let late = Call::start(locker.lock(tagged("late")).wait(PATIENCE)).await;
    let connection = trap.wait();
    wait_until("the redirection", || connection.backlog(Direction::Replies) > 0);

    cluster.begin_migration(cluster.slot(TAG), last).finish();
    // On the library's own connection.
    locker.inspect(TAG).await.unwrap();
    second.run(&["CONFIG", "RESETSTAT"]);
    connection.deliver(Direction::Replies);
    late.finish().await.unwrap();
    assert_eq!(second.info::<String>("errorstat_MOVED"), None);
}
