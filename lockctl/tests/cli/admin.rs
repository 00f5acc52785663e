//! `list`, `show`, `revoke` and `forget`.

use std::process::Stdio;
use std::time::{Duration, SystemTime};

use lock_core::LockError;
use lock_test_support::{Child, Cluster, Server, wait_until};
use serde_json::{Value, json};

use crate::{connect, fail, is_taken, json, lockctl, run, succeed, wait_for_a_waiter};

fn cells(table: &str) -> Vec<Vec<&str>> {
    table.lines().skip(1).map(|line| line.split_whitespace().collect()).collect()
}

fn keys(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|lock| lock["key"].as_str().unwrap()).collect()
}

#[test]
fn show_names_the_holder_and_the_waiters() {
    let server = Server::start();
    let guard = connect(&server.url()).lock("job").acquire_blocking().unwrap();
    let waiter = Child::spawn(&mut run(&server, "--shared --wait forever", "true"));
    let queued = wait_for_a_waiter(&server);
    assert_eq!((&queued["pid"], &queued["mode"]), (&json!(waiter.pid()), &json!("shared")));

    let holder = &json(&server.url(), &["show", "job"])["holders"][0];
    let (pid, token) = (std::process::id(), guard.lease().token());
    assert_eq!((&holder["pid"], &holder["token"], &holder["state"]), (&json!(pid), &json!(token), &json!("held")));
    assert!((1..=30_000).contains(&holder["lease_left_ms"].as_u64().unwrap()));
    let since = humantime::parse_rfc3339(holder["since"].as_str().unwrap()).unwrap();
    assert!(SystemTime::now().duration_since(since).unwrap() < Duration::from_secs(120));

    let (table, host) = (succeed(lockctl(&server.url(), &["show", "job"])), holder["host"].as_str().unwrap());
    let rows = cells(&table);
    assert_eq!(rows[0][..5], ["held", "exclusive", host, &pid.to_string(), &token.to_string()]);
    assert_eq!(rows[0][7..], ["1", "job"]);
    assert_eq!(rows[1][..4], ["waiting", "shared", host, &waiter.pid().to_string()]);
}

#[test]
fn show_says_that_a_key_is_free() {
    let server = Server::start();
    assert_eq!(cells(&succeed(lockctl(&server.url(), &["show", "job"])))[0][0], "free");
    let free = json!({"key": "job", "holders": [], "waiters": [], "foreign": null, "done": null});
    assert_eq!(json(&server.url(), &["show", "job"]), free);
}

#[test]
fn list_has_every_kind_of_entry_under_the_prefix_in_order() {
    let server = Server::start();
    let (url, minute) = (server.url(), Duration::from_secs(60));
    let locker = connect(&url);
    let _guard = locker.lock("a:held").permits(3).acquire_blocking().unwrap();
    locker.lock("b:done").once(minute).run_blocking(|| Ok::<_, LockError>(())).unwrap();
    locker.lock("c:kept").min_hold(minute).run_blocking(|| Ok::<_, LockError>(())).unwrap();
    server.run(&["SET", "lock:d:foreign", "theirs"]);
    server.run(&["SET", "other:e", "theirs"]);

    let table = succeed(lockctl(&url, &["list"]));
    let rows: Vec<_> = cells(&table).iter().map(|row| [row[0], row[1], row[8]].join(" ")).collect();
    assert_eq!(rows, ["held permits=3 a:held", "done - b:done", "min-hold exclusive c:kept", "foreign - d:foreign"]);

    let list = json(&url, &["list"]);
    assert!(list[1]["done"]["expires_in_ms"].is_u64());
    assert_eq!(list[3]["foreign"], json!({"expires_in_ms": null}));
    assert_eq!(keys(&json(&url, &["list", "?:*e"])), ["b:done"]);
    assert_eq!(keys(&json(&format!("{url}?prefix=other:"), &["list"])), ["e"]);
}

#[test]
fn list_covers_every_shard_of_a_cluster_once() {
    let cluster = Cluster::start(1);
    let names: Vec<_> = (0..60).map(|number| format!("job:{number:02}")).collect();
    let _guard = connect(&cluster.url()).lock_all(&names).wait_forever().acquire_blocking().unwrap();
    for primary in cluster.primaries() {
        assert_ne!(primary.query::<Vec<String>>(&["KEYS", "lock:job:*"]).len(), 0);
    }
    assert_eq!(keys(&json(&cluster.url(), &["list"])), names);
    assert_eq!(cells(&succeed(lockctl(&cluster.url(), &["list", "job:1?"]))).len(), 10);
}

#[test]
fn list_takes_as_many_steps_as_it_needs_and_a_closed_pipe_ends_it_quietly() {
    let server = Server::start();
    server.run(&["EVAL", "for i = 1, 7000 do redis.call('SET', 'lock:' .. i, 'theirs') end", "0"]);
    assert_eq!(keys(&json(&server.url(), &["list"])).len(), 7000);
    for arguments in [&["list"][..], &["list", "--json"]] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = lockctl(&server.url(), arguments);
        command.stdout(Stdio::from(writer));
        succeed(command);
    }
}

#[test]
fn keys_and_hosts_cannot_act_on_the_terminal() {
    let server = Server::start();
    let (url, key, host) = (server.url(), "a\n\x1b[2J\u{9b}\u{202e}\"\\é\u{e0001}", "h\x1b[1m\u{2066}");
    server.run(&["SET", &format!("lock:{key}"), &format!("lock1=id.1.7@{host} 5"), "EX", "600"]);

    let table = succeed(lockctl(&url, &["list"]));
    assert_eq!(cells(&table)[0][2], r"h\u{1b}[1m\u{2066}");
    assert_eq!(cells(&table)[0][8], r#"a\n\u{1b}[2J\u{9b}\u{202e}"\\é\u{e0001}"#);
    let lock = json(&url, &["show", key]);
    assert_eq!((&lock["key"], &lock["holders"][0]["host"]), (&json!(key), &json!(host)));

    let printed = [
        succeed(lockctl(&url, &["list", "--json"])),
        succeed(lockctl(&url, &["show", key])),
        fail(lockctl(&url, &["run", key, "--wait", "0s", "--", "true"]), 75, "busy").err,
        fail(lockctl(&url, &["forget", key]), 1, "no once marker").err,
        succeed(lockctl(&url, &["revoke", key])),
    ];
    for text in printed {
        assert!(text.chars().all(|c| c.is_ascii_graphic() || " \né".contains(c)), "{text:?}");
    }
}

#[test]
fn revoke_ends_the_only_hold_and_leaves_the_key_taken_until_its_release() {
    let server = Server::start();
    let guard = connect(&server.url()).lock("job").acquire_blocking().unwrap();
    let said = succeed(lockctl(&server.url(), &["revoke", "job"]));
    assert_eq!(said, format!("revoked token {} of \"job\"\n", guard.lease().token()));
    wait_until("the holder to hear", || !guard.lease().is_held());
    assert_eq!(json(&server.url(), &["show", "job"])["holders"][0]["state"], "revoked");
    assert!(matches!(guard.release_blocking(), Err(LockError::Lost { .. })));
    assert!(!is_taken(&server));
}

#[test]
fn revoke_needs_a_choice_among_several_holders() {
    let server = Server::start();
    let url = server.url();
    let guards = [(); 3].map(|()| connect(&url).lock("job").shared().acquire_blocking().unwrap());
    let tokens = guards.each_ref().map(|guard| guard.lease().token().to_string());
    let held = || guards.each_ref().map(|guard| !guard.lease().remaining().is_zero());

    let choices = fail(lockctl(&url, &["revoke", "job"]), 64, "3 holders").out;
    assert!(tokens.iter().all(|token| choices.contains(token)), "{choices}");
    fail(lockctl(&url, &["revoke", "job", "12345"]), 1, "12345");
    succeed(lockctl(&url, &["revoke", "job", &tokens[1]]));
    wait_until("only the second hold to end", || held() == [true, false, true]);
    succeed(lockctl(&url, &["revoke", "job", "--all"]));
    wait_until("every hold to end", || held() == [false; 3]);
}

#[test]
fn revoke_leaves_a_free_or_foreign_key_alone() {
    let server = Server::start();
    fail(lockctl(&server.url(), &["revoke", "job"]), 1, "not held");
    server.run(&["SET", "lock:job", "theirs"]);
    fail(lockctl(&server.url(), &["revoke", "job", "--all"]), 1, "another kind of client");
    assert_eq!(server.query::<String>(&["GET", "lock:job"]), "theirs");
}
