//! Users, the Sentinels' own credentials, and passwords that change.

use std::fs;
use std::sync::{Arc, Mutex};

use lock_core::Credentials;

use super::*;
use crate::topology::{patient_cluster, patient_sentinels};

const APP_ONLY: &str = "user app on >first ~* &* +@all";

/// Replaces the password and ends the connections that were made with the old one.
fn rotate(server: &Server) {
    server.run(&["ACL", "SETUSER", "app", "resetpass", ">second"]);
    assert!(server.query::<u32>(&["CLIENT", "KILL", "USER", "app"]) > 0);
}

#[tokio::test]
async fn sentinels_have_credentials_of_their_own() {
    let set = patient_sentinels(0, &Server::config().password("data"), Server::config().password("watch"));
    let url = set.url().replace("://", "://:data@");
    take_promptly(&connect(format!("{url}?sentinel_password=watch")).await, "k").await;
    let builder = Locker::builder(&url).sentinel_credentials(Credentials::new("default", "watch"));
    take_promptly(&builder.connect().await.unwrap(), "k").await;

    assert_invalid(&url, "sentinel_password").await;
    assert_invalid(&format!("{url}?sentinel_password=data"), "sentinel_password").await;
    assert_invalid(&format!("{}?sentinel_password=watch", set.url()), &set.primary().address().to_string()).await;
}

#[tokio::test]
async fn a_provider_is_asked_at_each_connection_to_each_node() {
    let cluster = patient_cluster(0, Server::config().password("admin").set(APP_ONLY));
    let secret = Arc::new(Mutex::new(Ok("first")));
    let vault = secret.clone();
    let provider = move || std::future::ready(vault.lock().unwrap().map(|password| Credentials::new("app", password)));
    let locker = Locker::builder(cluster.url()).credentials(provider).connect().await.unwrap();
    let holder = Call::holding(locker.lock_all(["{a}", "{b}", "{c}"])).await;

    *secret.lock().unwrap() = Err("the vault is sealed");
    cluster.nodes().iter().for_each(rotate);
    let error = locker.lock("k").wait(SHORT_TTL).run(forbidden()).await.unwrap_err();
    assert_matches!(error, LockError::Unavailable { .. });
    assert_says(&error, "the vault is sealed");

    *secret.lock().unwrap() = Ok("second");
    take_promptly(&locker, "k").await;
    holder.finish().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_login_that_is_refused_for_a_moment_does_not_cost_the_connection_its_pushes() {
    let server = Server::config().proxied().set(APP_ONLY.replace(" on ", " off ")).start();
    let mut admin = server.connection();
    // Only the second try, in RESP2, says AUTH by itself.
    server.proxy().watch(move |request, _| {
        if request.is("AUTH") {
            redis::cmd("ACL").arg(&["SETUSER", "app", "on"]).exec(&mut admin).unwrap();
        }
    });
    let _locker = connect(format!("redis://app:first@{}", server.address())).await;
    assert_ne!(server.query::<Vec<String>>(&["PUBSUB", "CHANNELS", "*wake*"]), [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn open_connections_log_in_again_before_their_token_expires() {
    let server = Server::config().proxied().password("admin").set(APP_ONLY).start();
    let logins = Arc::new(Mutex::new(Vec::new()));
    let seen = logins.clone();
    server.proxy().watch(move |request, connection| {
        if request.is("AUTH") && request.has("second") {
            seen.lock().unwrap().push(connection.clone());
        }
    });
    let token = Arc::new(Mutex::new("first"));
    let vault = token.clone();
    let provider = move || std::future::ready(Ok::<_, String>(Credentials::new("app", *vault.lock().unwrap())));
    let locker = Locker::builder(server.url()).credentials(provider).connect().await.unwrap();
    let holder = Call::holding(locker.lock("held")).await;

    server.run(&["ACL", "SETUSER", "app", ">second"]);
    *token.lock().unwrap() = "second";
    promptly(eventually("both connections to log in again", async || {
        is_free(&locker, "k").await && logins.lock().unwrap().len() >= 2
    }))
    .await;
    sleep(secs(2)).await;
    assert_eq!(logins.lock().unwrap().len(), 2, "credentials that have not changed are not sent again");
    assert!(logins.lock().unwrap().iter().all(lock_test_support::Connection::is_open));
    holder.finish().await.unwrap();
}

#[tokio::test]
async fn a_password_file_is_read_at_each_connection() {
    let server = Server::config().password("admin").set(APP_ONLY).start();
    let file = server.dir().join("password");
    let url = format!("redis://app@{}?password_file={}", server.address(), file.display());
    assert_invalid(&url, "password_file").await;

    fs::write(&file, "first\n").unwrap();
    let locker = connect(&url).await;
    let holder = Call::holding(locker.lock("held")).await;
    rotate(&server);
    assert_says(&locker.lock("k").wait(SHORT_TTL).run(forbidden()).await.unwrap_err(), "password");

    fs::write(&file, "second\r\n").unwrap();
    holder.finish().await.unwrap();
    take_promptly(&locker, "k").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_waiter_outlasts_a_password_file_that_is_missing_empty_or_wrong_across_a_reconnection() {
    let server = Server::config().password("admin").set(APP_ONLY).start();
    let file = server.dir().join("password");
    fs::write(&file, "first").unwrap();
    let locker = connect(format!("redis://app@{}?password_file={}", server.address(), file.display())).await;

    fs::remove_file(&file).unwrap();
    rotate(&server);
    let waiter = Call::start(locker.lock("k").wait_forever()).await;
    waiter.stays_out().await;
    for password in ["", "first"] {
        fs::write(&file, password).unwrap();
        waiter.stays_out().await;
    }
    fs::write(&file, "second").unwrap();
    waiter.finish().await.unwrap();
}
