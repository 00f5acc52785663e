//! Sockets, databases, IPv6, and URLs of the wrong kind.

use lock_test_support::Sentinel;

use super::*;
use crate::topology::{patient_cluster, patient_sentinels};

const BOTH_LOOPBACKS: &str = "bind 127.0.0.1 ::1";

fn databases_in_use(server: &Server) -> Vec<u32> {
    (0..16).filter(|number| server.info::<String>(&format!("db{number}")).is_some()).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_unix_socket_takes_a_password_and_a_database() {
    let server = Server::config().set("unixsocket redis.sock").password("pw").start();
    let socket = server.dir().join("redis.sock");
    use_every_mode(&format!("redis+unix://:pw@{}?db=3", socket.display())).await;
    assert_eq!(databases_in_use(&server), [3]);

    let error = Locker::connect(format!("redis+unix://{}.missing", socket.display())).await.unwrap_err();
    assert_says(&error, "redis.sock.missing");
}

#[tokio::test]
async fn each_database_has_its_own_locks_across_a_reconnection() {
    let server = Server::config().proxied().start();
    let (one, two) = (connect(server.url() + "/1").await, connect(server.url() + "?db=2").await);
    let holder = Call::holding(one.lock("k")).await;
    assert!(is_free(&two, "k").await);
    server.proxy().cut();
    take_promptly(&one, "other").await;
    holder.finish().await.unwrap();
    assert_eq!(databases_in_use(&server), [1, 2]);
    assert_invalid(&(server.url() + "/16"), "out of range").await;
}

#[tokio::test]
async fn a_sentinel_url_selects_a_database_on_the_primary() {
    let set = patient_sentinels(0, &Server::config(), Server::config());
    take_promptly(&connect(set.url() + "/5").await, "k").await;
    assert_eq!(databases_in_use(set.primary()), [5]);
}

#[tokio::test]
async fn a_server_and_a_sentinel_are_reached_over_ipv6() {
    let primary = Server::config().set(BOTH_LOOPBACKS).start();
    take_promptly(&connect(format!("redis://[::1]:{}", primary.port())).await, "k").await;

    let monitor = format!("sentinel monitor main ::1 {} 1", primary.port());
    let sentinel = Server::config().set(BOTH_LOOPBACKS).set(monitor).start_sentinel();
    let locker = connect(format!("redis+sentinel://[::1]:{}/main", sentinel.port())).await;
    take_promptly(&locker, "k").await;
}

#[tokio::test]
async fn a_cluster_redirects_over_ipv6() {
    let config = Server::config().set("bind ::1 127.0.0.1\ncluster-enabled yes\ncluster-announce-ip ::1");
    let (first, second) = (config.start(), config.start());
    join(&first, &second, "::1", second.port());
    let locker = connect(format!("redis+cluster://[::1]:{}", first.port())).await;

    let slot = first.query::<u16>(&["CLUSTER", "KEYSLOT", "b"]).to_string();
    let heir: String = second.query(&["CLUSTER", "MYID"]);
    second.run(&["CLUSTER", "BUMPEPOCH"]);
    [&second, &first].iter().for_each(|node| node.run(&["CLUSTER", "SETSLOT", &slot, "NODE", &heir]));
    take_promptly(&locker, "{b}").await;
    assert!(first.info::<String>("errorstat_MOVED").is_some(), "nothing was redirected");
}

#[tokio::test]
async fn a_url_of_the_wrong_kind_says_which_to_use() {
    let set = patient_sentinels(1, &Server::config(), Server::config());
    let cluster = patient_cluster(0, Server::config());
    let [plain, sentinel, node] = [set.primary(), &set.sentinels()[0], &cluster.nodes()[0]].map(Server::address);
    for (url, cause) in [
        (format!("redis://{sentinel}"), "redis+sentinel://"),
        (format!("redis://{node}"), "redis+cluster://"),
        (format!("redis+cluster://{plain}"), "redis://"),
        (format!("redis+cluster://{sentinel}"), "not a cluster node"),
        (format!("redis+cluster://{node}/1"), "database 0"),
        (format!("redis+sentinel://{plain}/{}", Sentinel::NAME), "not a Sentinel"),
        (format!("redis+sentinel://{node}/{}", Sentinel::NAME), "not a Sentinel"),
        (format!("redis+sentinel://{sentinel}/misspelt"), "master's name"),
    ] {
        assert_invalid(&url, cause).await;
    }
    assert_says(&Locker::connect(set.replicas()[0].url()).await.unwrap_err(), "replica");
}
