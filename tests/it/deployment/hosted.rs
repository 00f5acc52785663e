//! The habits of hosted services, imitated: evicting, billing each command, and closing idle connections.

use lock_test_support::{Direction, Proxy};

use super::*;
use crate::topology::alone;
use crate::topology::replicas::Pair;

fn evicting_server() -> Server {
    Server::config().set("maxmemory 4mb\nmaxmemory-policy volatile-lru").start()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_that_may_evict_but_has_room_takes_every_mode() {
    let server = Server::config().set("maxmemory 100mb\nmaxmemory-policy volatile-lru").start();
    use_every_mode(&server.url()).await;
    assert_eq!(connect(server.url()).await.list("*").await.unwrap().len(), 1, "only the marker is left");
}

#[tokio::test(flavor = "multi_thread")]
async fn once_is_refused_by_name_while_a_marker_can_have_been_evicted() {
    let server = evicting_server();
    let locker = connect(server.url()).await;
    let charge = |locker: &Locker| locker.lock("pay").once(HOUR).wait(PROMPTLY);
    charge(&locker).run(token()).await.unwrap();
    wait_until("the marker to be evicted", || {
        fill_with_cache(&server);
        server.query::<Vec<String>>(&["KEYS", "*once*"]).is_empty()
    });

    let error = charge(&locker).run(forbidden()).await.unwrap_err();
    assert_matches!(error, LockError::Invalid { .. });
    for words in ["`once`", "volatile-lru", "noeviction", "allow_eviction"] {
        assert_says(&error, words);
    }
    take_promptly(&locker, "pay").await;

    let by_url = connect(server.url() + "?allow_eviction=true").await;
    by_url.lock("a").once(HOUR).wait(PROMPTLY).run(token()).await.unwrap();
    server.run(&["CONFIG", "SET", "maxmemory", "0"]);
    promptly(eventually("`once` to be accepted", async || charge(&locker).run(token()).await.is_ok())).await;
}

/// The cache's keys expire first, so only they are evicted. The locker cannot know that.
#[tokio::test(flavor = "multi_thread")]
async fn calls_and_holders_go_on_while_a_server_never_stops_evicting() {
    let server = Server::config().set("maxmemory 4mb\nmaxmemory-policy volatile-ttl\nmaxmemory-samples 50").start();
    let locker = connect(server.url()).await;
    let holder = Call::holding(locker.lock("held").ttl(HOUR)).await;
    fill_with_cache(&server);
    let traffic = async {
        loop {
            fill_with_cache(&server);
            sleep(ms(100)).await;
        }
    };
    let calls = async {
        let started = Instant::now();
        locker.lock("k").ttl(HOUR).wait(ms(0)).run(Room::default().visit(secs(1))).await.unwrap();
        assert!(started.elapsed() >= DELAY + secs(1));
        assert!(!is_free(&connect(server.url()).await, "held").await);
    };
    tokio::select! { () = promptly(calls) => {}, () = traffic => {} }
    holder.finish().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn an_idle_locker_is_silent_and_its_next_call_takes_two_round_trips() {
    const ROUND_TRIP: std::time::Duration = ms(400);
    alone(async {
        let pair = Pair::start();
        let endpoint = Proxy::to(pair.primary.port());
        endpoint.delay(Direction::Replies, ROUND_TRIP);
        let locker = connect(endpoint.url()).await;
        assert!(is_free(&locker, "k").await);
        eventually("silence, for longer than a pulse counts", async || {
            let commands = endpoint.commands();
            sleep(secs(3)).await;
            endpoint.commands() == commands
        })
        .await;

        let (started, connections) = (Instant::now(), endpoint.accepted());
        assert!(is_free(&locker, "k").await);
        assert!(started.elapsed() < 3 * ROUND_TRIP, "the call took {:?}", started.elapsed());
        assert_eq!(endpoint.accepted(), connections);
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lease_that_is_shorter_than_the_round_trip_is_an_error() {
    let server = Server::config().proxied().start();
    let locker = connect(server.url()).await;
    server.proxy().delay(Direction::Replies, ms(150));
    let error = promptly(locker.lock("k").ttl(ms(100)).wait(ms(0)).run(forbidden())).await.unwrap_err();
    assert_says(&error, "too late");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_primary_that_was_demoted_while_the_locker_was_idle_costs_no_call() {
    let pair = Pair::start();
    let endpoint = Proxy::to(pair.primary.port());
    let locker = connect(endpoint.url()).await;
    assert!(is_free(&locker, "k").await);
    sleep(secs(3)).await;
    pair.replica.run(&["REPLICAOF", "NO", "ONE"]);
    pair.primary.replica_of(&pair.replica);
    endpoint.redirect(pair.replica.port());
    assert!(is_free(&locker, "k").await);
}
