//! Naming the server, and mistakes on the command line.

use lock_test_support::Server;

use crate::{fail, finish, lockctl, run, succeed};

#[test]
fn there_is_no_default_server() {
    let mut unset = lockctl("", &["list"]);
    unset.env_remove("LOCK_REDIS_URL");
    fail(unset, 64, "LOCK_REDIS_URL");
    fail(lockctl("", &["list"]), 64, "LOCK_REDIS_URL");
}

#[test]
fn the_option_beats_the_variable_before_or_after_the_subcommand() {
    let server = Server::start();
    assert_eq!(succeed(lockctl("nonsense", &["--url", &server.url(), "list", "--json"])), "[]\n");
    assert_eq!(succeed(lockctl("nonsense", &["list", "--json", "--url", &server.url()])), "[]\n");
}

#[test]
fn the_password_is_never_printed() {
    let server = Server::config().password("right").start();
    let url = format!("redis://:hunter2@{}", server.address());
    let attached = format!("--wait={url}");
    let cases: [(&[&str], i32); 9] = [
        (&["--help"], 0),
        (&["run", "--help"], 0),
        (&[], 64),
        (&["list"], 64),
        (&[&url, "list"], 64),
        (&["list", "*", &url], 64),
        (&["revoke", "job", &url], 64),
        (&["run", "job", &attached, "--", "true"], 64),
        (&["list", "--url", &format!("{url}/nonsense")], 64),
    ];
    let check = |arguments: &[&str], code| {
        let ended = finish(lockctl(&url, arguments));
        assert_eq!(ended.code, Some(code), "{arguments:?}: {ended:?}");
        let printed = ended.out + &ended.err;
        assert!(!printed.is_empty() && !printed.contains("hunter2"), "{arguments:?}: {printed}");
    };
    cases.into_iter().for_each(|(arguments, code)| check(arguments, code));
    server.freeze();
    check(&["list"], 69);
}

#[test]
fn a_refused_argument_is_quoted_without_its_control_characters() {
    fail(lockctl("", &["\u{202e}\x07"]), 64, r"\u{202e}\u{7}");
}

#[test]
fn bad_options_run_nothing() {
    let server = Server::start();
    for (options, message) in [
        ("--ttl 5", "unit"),
        ("--ttl 1ms", "100 ms"),
        ("--permits 0", "permits"),
        ("--shared --once 1h", "cannot be used with"),
        ("--min-hold 2s --max-hold 1s", "longer"),
    ] {
        assert_eq!(fail(run(&server, options, "echo ran"), 64, message).out, "");
    }
    fail(lockctl(&server.url(), &["run", "job"]), 64, "<COMMAND>");
}
