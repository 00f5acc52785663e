//! Servers that are far away, behind a thin link or a proxy, or full.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::{io, thread};

use lock_test_support::Direction;

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_round_trip_of_600_ms_needs_no_setting() {
    let server = Server::config().proxied().password("pw").start();
    server.proxy().delay(Direction::Requests, ms(600));
    let locker = connect(format!("redis://:pw@{}/1", server.address())).await;
    locker.lock("k").wait(PATIENCE).run(token()).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_slower_server_needs_timeout_and_the_error_says_so() {
    let server = Server::config().proxied().start();
    server.proxy().delay(Direction::Requests, ms(2200));
    assert_says(&Locker::connect(server.url()).await.unwrap_err(), "raise timeout");
    let locker = Locker::builder(server.url()).timeout(secs(10)).connect().await.unwrap();
    assert_eq!(locker.inspect("k").await.unwrap().holders, []);

    for timeout in ["0s", "1h"] {
        assert_invalid(&format!("{}?timeout={timeout}", server.url()), "timeout must be").await;
    }
}

/// Forwards one connection after another to `server`, and its replies at about 500 kB a second.
fn thin_link(server: &Server) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("redis://{}", listener.local_addr().unwrap());
    let address = server.address();
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let Ok(mut server) = TcpStream::connect(address) else { return };
            let (mut from_client, mut to_server) = (client.try_clone().unwrap(), server.try_clone().unwrap());
            thread::spawn(move || io::copy(&mut from_client, &mut to_server).and(to_server.shutdown(Shutdown::Both)));
            thread::spawn(move || {
                let mut chunk = [0; 5000];
                while let Ok(length @ 1..) = server.read(&mut chunk)
                    && client.write_all(&chunk[..length]).is_ok()
                {
                    thread::sleep(ms(10));
                }
            });
        }
    });
    url
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reply_that_takes_seconds_to_arrive_is_no_silence() {
    let server = Server::start();
    let locker = connect(thin_link(&server)).await;
    let receipt = "r".repeat(1_000_000);
    let pay = || locker.lock("k").once(HOUR).replay().wait(PROMPTLY).run(async { Outcome::Ok(receipt.clone()) });
    pay().await.unwrap();
    assert!(pay().await.unwrap() == receipt);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_proxy_that_hangs_up_on_hello_is_spoken_to_in_resp2() {
    let server = Server::config().proxied().start();
    server.proxy().watch(|request, connection| {
        if request.is("HELLO") {
            connection.cut();
        }
    });
    use_every_mode(&server.url()).await;
}

#[tokio::test]
async fn a_full_server_gives_its_reason() {
    for config in [Server::config(), Server::config().password("pw")] {
        let server = config.start();
        let mut only_client = server.connection();
        redis::cmd("CONFIG").arg(&["SET", "maxclients", "1"]).exec(&mut only_client).unwrap();
        for url in [server.url(), format!("redis://:pw@{}", server.address())] {
            for _ in 0..10 {
                let error = Locker::connect(&url).await.unwrap_err();
                assert_says(&error, "max number of clients");
                assert_matches!(error, LockError::Unavailable { .. });
            }
        }
    }
}
