//! `run` while the lock stays held.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use lock_test_support::{Child, Server, wait_until};

use crate::*;

const UNTIL_TOLD: &str = "echo pids $$; read -r _";

#[test]
fn the_command_gets_its_input_key_and_token_and_the_lock_is_renewed_until_it_ends() {
    let server = Server::start();
    let mut child = Child::spawn(&mut run(&server, "--ttl 2s", "echo $LOCK_KEY $LOCK_TOKEN; read -r it; echo got $it"));
    let token = child.expect("job");
    outlast(2);
    assert_eq!(json(&server.url(), &["show", "job"])["holders"][0]["token"].to_string(), token);
    child.send("this");
    assert_eq!(child.expect("got"), "this");
    assert!(child.wait().success());
    assert!(!is_taken(&server));
}

#[test]
fn arguments_reach_the_command_untouched() {
    let server = Server::start();
    let mut command =
        lockctl(&server.url(), &["run", "job", "--", "printf", "%s|", "--", "--help", "--url", "$a b", ""]);
    let output = command.arg(OsStr::from_bytes(b"\xff")).output().unwrap();
    assert_eq!(output.stdout, b"--|--help|--url|$a b||\xff|");
}

#[test]
fn the_exit_code_is_the_commands() {
    let server = Server::start();
    assert_eq!(finish(run(&server, "", "exit 42")).code, Some(42));
    assert_eq!(finish(run(&server, "", "kill -9 $$")).code, Some(137));
    fail(lockctl(&server.url(), &["run", "job", "--", "no-such-program"]), 127, "no-such-program");
    fail(lockctl(&server.url(), &["run", "job", "--", server.dir().to_str().unwrap()]), 126, "cannot run");
    assert!(!is_taken(&server));
}

#[test]
fn a_busy_lock_and_a_silent_server_have_their_own_exit_codes() {
    let server = Server::start();
    let _guard = connect(&server.url()).lock("job").acquire_blocking().unwrap();
    assert_eq!(fail(run(&server, "--wait 0s", "echo ran"), 75, "busy").out, "");
    server.freeze();
    assert_eq!(fail(run(&server, "--wait 0s", "echo ran"), 69, "unavailable").out, "");
}

#[test]
fn waiting_forever_outlasts_an_outage_at_the_start() {
    let server = Server::config().proxied().start();
    server.proxy().refuse();
    let mut child = Child::spawn(&mut run(&server, "--wait forever", "echo ran"));
    outlast(2);
    assert_eq!(child.exit_status(), None);
    server.proxy().heal();
    child.expect("ran");
    assert!(child.wait().success());
}

#[test]
fn contending_commands_lose_no_update_and_get_rising_tokens() {
    let server = Server::start();
    let script = "old=$(cat tokens 2>/dev/null); sleep 0.1; echo $old $LOCK_TOKEN > tokens";
    let children = [(); 6].map(|()| Child::spawn(run(&server, "--wait forever", script).current_dir(server.dir())));
    assert!(children.into_iter().all(|mut child| child.wait().success()));
    let tokens = std::fs::read_to_string(server.dir().join("tokens")).unwrap();
    let tokens: Vec<i64> = tokens.split_whitespace().map(|token| token.parse().unwrap()).collect();
    assert!(tokens.len() == 6 && tokens.is_sorted_by(|a, b| a < b), "{tokens:?}");
}

#[test]
fn shared_commands_overlap_and_keep_an_exclusive_one_out() {
    let server = Server::start();
    let _readers = [(); 2].map(|()| start(run(&server, "--shared", UNTIL_TOLD)));
    fail(run(&server, "--wait 0s", "true"), 75, "busy");
}

#[test]
fn permits_limit_the_commands() {
    let server = Server::start();
    let _holders = [(); 2].map(|()| start(run(&server, "--permits 2", UNTIL_TOLD)));
    fail(run(&server, "--permits 2 --wait 0s", "true"), 75, "busy");
}

#[test]
fn once_counts_only_a_success_and_can_be_forgotten() {
    let server = Server::start();
    assert_eq!(finish(run(&server, "--once 1h", "exit 3")).code, Some(3));
    assert_eq!(succeed(run(&server, "--once 1h", "echo ran")), "ran\n");
    assert_eq!(fail(run(&server, "--once 1h", "echo ran"), 73, "already done").out, "");
    succeed(lockctl(&server.url(), &["forget", "job"]));
    assert_eq!(succeed(run(&server, "--once 1h", "echo ran")), "ran\n");
}

#[test]
fn min_hold_outlasts_the_command_until_it_is_revoked() {
    let server = Server::start();
    succeed(run(&server, "--min-hold 1h", "true"));
    fail(run(&server, "--wait 0s", "true"), 75, "busy");
    succeed(lockctl(&server.url(), &["revoke", "job"]));
    succeed(run(&server, "--wait 0s", "true"));
}

#[test]
fn what_the_command_leaves_running_may_clean_up_under_the_lock() {
    let server = Server::start();
    let script = "
        exec 3<&0
        trap 'exit 7' USR1
        (trap 'kill -9 $! 2>&-; echo cleaning; read -r _ <&3; echo cleaned; exit' TERM; sleep 300 & kill -USR1 $$; wait) &
        wait";
    let mut child = Child::spawn(&mut run(&server, "--ttl 10m --grace 2m", script));
    child.expect("cleaning");
    assert!(is_taken(&server));
    child.send("");
    child.expect("cleaned");
    assert_eq!(child.wait().code(), Some(7));
}

#[test]
fn what_ignores_the_request_to_end_is_killed_before_the_release() {
    let server = Server::start();
    let (mut child, pids) = start(run(&server, "--grace 300ms", "trap '' TERM; sleep 300 & echo pids $!"));
    assert_dead_before_the_key_is_free(&server, &pids);
    assert!(child.wait().success());
}

#[test]
fn a_broken_connection_pauses_the_whole_group_until_the_lease_is_confirmed() {
    let server = Server::config().proxied().start();
    let (mut child, pids) = start(run(&server, "--ttl 10m", "sleep 300 & echo pids $$ $!; read -r _"));
    server.proxy().refuse();
    server.proxy().cut();
    wait_until("the command to be paused", || are_stopped(&pids));
    server.proxy().heal();
    child.send("");
    assert!(child.wait().success());
}
