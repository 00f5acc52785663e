//! URLs, credentials, and servers that cannot or must not be used.

use lock_test_support::Port;

use crate::harness::*;

const PASSWORD: &str = "hunter2-secret";

async fn refusal(url: impl AsRef<str>) -> LockError {
    let error = promptly(Locker::connect(url)).await.unwrap_err();
    assert_hides_the_password(&(error.to_string(), &error));
    error
}

#[track_caller]
fn assert_hides_the_password(value: &impl std::fmt::Debug) {
    let shown = format!("{value:?}");
    assert!(!shown.contains("hunter2") && !shown.contains("-secret"), "{shown}");
}

#[tokio::test]
async fn a_bad_url_is_invalid_and_names_its_fault() {
    let closed = Port::reserve();
    let host = format!("127.0.0.1:{}", closed.number());
    for (url, fault) in [
        (String::new(), "redis://"),
        (host.clone(), "redis://"),
        (format!("http://:{PASSWORD}@{host}"), "redis://"),
        (format!("redis://:{PASSWORD}@127.0.0.1:99999"), "port"),
        (format!("redis://:{PASSWORD}@{host}/first"), "database"),
        (format!("redis://:{PASSWORD}@{host}?prefx=a"), "prefx"),
        (format!("redis://:{PASSWORD}@{host}?max_waiters=many"), "max_waiters"),
        (format!("redis://:{PASSWORD}@{host}?restart_grace=5"), "restart_grace"),
        (format!("redis+sentinel://:{PASSWORD}@{host}"), "name"),
    ] {
        let error = refusal(&url).await;
        assert_matches!(error, LockError::Invalid { .. }, "{url}");
        assert_says(&error, fault);
    }
}

#[tokio::test]
async fn an_unreachable_server_is_unavailable_and_named() {
    let closed = Port::reserve();
    let host = format!("127.0.0.1:{}", closed.number());
    for url in [
        format!("redis://:{PASSWORD}@{host}"),
        format!("redis+cluster://:{PASSWORD}@{host}"),
        format!("redis+sentinel://{host}/locks?sentinel_password={PASSWORD}"),
    ] {
        let error = refusal(&url).await;
        assert_matches!(error, LockError::Unavailable { .. }, "{url}");
        assert_says(&error, &host);
        assert_says(&error, "refused");
    }
}

#[tokio::test]
async fn a_server_that_never_answers_is_unavailable() {
    let server = Server::start();
    server.freeze();
    assert_matches!(refusal(server.url()).await, LockError::Unavailable { .. });
}

#[tokio::test]
async fn a_wrong_or_missing_password_is_invalid() {
    let server = Server::config().password("another").start();
    for url in [format!("redis://:{PASSWORD}@{}", server.address()), server.url()] {
        let error = refusal(url).await;
        assert_matches!(error, LockError::Invalid { .. });
        assert_says(&error, "password");
    }
}

#[tokio::test]
async fn a_server_that_echoes_an_unknown_command_does_not_leak_the_password() {
    let server = Server::config().set(r#"rename-command HELLO """#).set(r#"rename-command AUTH """#).start();
    refusal(format!("redis://:{PASSWORD}@{}", server.address())).await;
}

#[tokio::test]
async fn no_debug_output_or_later_error_shows_the_password() {
    let server = Server::config().password(PASSWORD).start();
    let builder = Locker::builder(format!("valkey://:{PASSWORD}@{}", server.address()));
    assert_hides_the_password(&builder);
    assert_hides_the_password(&lock_core::Credentials::new("user", PASSWORD));
    let locker = builder.connect().await.unwrap();
    let guard = locker.lock("k").acquire().await.unwrap();
    assert_hides_the_password(&(&locker, locker.lock("k"), &guard, guard.lease()));

    server.kill();
    let error = locker.lock("other").wait(ms(0)).run(forbidden()).await.unwrap_err();
    assert_hides_the_password(&(error.to_string(), error));
}

#[tokio::test]
async fn the_redis_key_is_the_prefix_and_the_key() {
    let server = Server::start();
    for (builder, redis_key) in [
        (Locker::builder(server.url()), "lock:a b"),
        (Locker::builder(server.url()).prefix("app/"), "app/a b"),
        (Locker::builder(format!("{}?prefix=", server.url())), "a b"),
        (Locker::builder(format!("{}?prefix=%7Bapp%7D:", server.url())), "{app}:a b"),
    ] {
        let _guard = builder.connect().await.unwrap().lock("a b").acquire().await.unwrap();
        assert!(server.query::<bool>(&["EXISTS", redis_key]), "{redis_key}");
    }
}

async fn lock_renew_and_hand_over(url: &str) {
    let (here, there) = (connect(url).await, connect(url).await);
    let holder = Call::holding(here.lock("k").ttl(SHORT_TTL)).await;
    let waiter = Call::start(there.lock("k").once(HOUR).wait(PATIENCE)).await;
    sleep(SHORT_TTL).await;
    waiter.stays_out().await;
    holder.finish().await.unwrap();
    waiter.finish().await.unwrap();
    assert_matches!(here.lock("k").once(HOUR).run(forbidden()).await, Err(LockError::AlreadyDone { .. }));
}

#[tokio::test]
async fn a_server_without_config_client_or_pub_sub_locks() {
    let removed = ["CONFIG", "CLIENT", "SUBSCRIBE", "PSUBSCRIBE", "PUBLISH"];
    let lines = removed.map(|command| format!(r#"rename-command {command} """#));
    let server = Server::config().set(lines.join("\n")).start();
    lock_renew_and_hand_over(&server.url()).await;
}

#[tokio::test]
async fn a_user_limited_to_the_prefix_and_denied_channels_locks() {
    let user = "user app on >pw ~lock:* resetchannels +@all -config -client";
    let server = Server::config().set(user).start();
    lock_renew_and_hand_over(&format!("redis://app:pw@{}", server.address())).await;
}

#[tokio::test]
async fn a_user_denied_the_prefix_gets_invalid_without_waiting() {
    let server = Server::config().set("user app on >pw ~other:* +@all").start();
    let attempt = async {
        let locker = Locker::connect(format!("redis://app:pw@{}", server.address())).await?;
        locker.lock("k").wait_forever().run(forbidden()).await
    };
    assert_matches!(promptly(attempt).await, Err(LockError::Invalid { .. }));
}
