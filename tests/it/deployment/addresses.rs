//! Sockets, databases, IPv6, and URLs of the wrong kind.

use lock_test_support::{Proxy, Sentinel};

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

#[tokio::test]
async fn an_applications_own_url_works() {
    let server = Server::config().set("unixsocket redis.sock").password("p/w=").start();
    let (address, socket) = (server.address(), server.dir().join("redis.sock"));
    for url in [
        format!("redis://:p%2Fw=@{address}/?protocol=resp3"),
        format!("unix://{}?pass=p%2Fw=&protocol=resp2", socket.display()),
        format!("{address},password=p/w=,ssl=False,abortConnect=False"),
    ] {
        take_promptly(&connect(url).await, "k").await;
    }
}

#[tokio::test]
async fn an_announced_address_that_cannot_be_reached_is_explained_and_can_be_mapped() {
    let (primary, gone) = (Server::start(), Server::start());
    gone.kill();
    let monitor = format!("sentinel monitor main 127.0.0.1 {} 1", gone.port());
    let sentinel = Server::config().set(monitor).start_sentinel();
    let url = format!("redis+sentinel://{}/main", sentinel.address());
    let error = Locker::connect(&url).await.unwrap_err();
    assert_says(&error, &format!("announced by the Sentinels at {}", sentinel.address()));
    assert_says(&error, "address_map");

    let (announced, reachable) = (gone.address().to_string(), primary.address().to_string());
    take_promptly(&connect(format!("{url}?address_map={announced}={reachable}")).await, "k").await;
    take_promptly(&Locker::builder(&url).address_map(&announced, &reachable).connect().await.unwrap(), "k").await;
    assert_says(&Locker::builder(&url).address_map("a", "b:c").connect().await.unwrap_err(), "address_map");
}

#[tokio::test(flavor = "multi_thread")]
async fn every_node_of_a_cluster_is_reached_through_its_mapping() {
    let cluster = patient_cluster(0, Server::config());
    let proxies: Vec<_> = cluster.nodes().iter().map(|node| Proxy::to(node.port())).collect();
    let pair = |(node, proxy): (&Server, &Proxy)| format!("{}=127.0.0.1:{}", node.address(), proxy.port());
    let map: Vec<_> = cluster.nodes().iter().zip(&proxies).map(pair).collect();
    let locker =
        connect(format!("redis+cluster://127.0.0.1:{}?address_map={}", proxies[0].port(), map.join(","))).await;
    let (sets, seen) = std::sync::mpsc::channel();
    for proxy in &proxies {
        let sets = sets.clone();
        proxy.watch(move |request, _| {
            if request.is("SET") {
                sets.send(()).unwrap();
            }
        });
    }
    locker.lock_all(["{a}", "{b}", "{c}"]).wait(PROMPTLY).run(token()).await.unwrap();
    assert_eq!(seen.try_iter().count(), 3);
}
