//! `run` when the lock, or lockctl itself, goes away.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;

use lock_test_support::{Child, Server, wait_until};
use nix::sys::signal::killpg;

use crate::*;

/// As [`FAMILY`], but deaf to SIGTERM.
const STUBBORN: &str = "trap '' TERM; sleep 300 & echo pids $$ $!; wait";

fn start_logged(server: &Server, options: &str, script: &str) -> (Child, Vec<u32>) {
    let mut command = run(server, options, script);
    command.stderr(File::create(server.dir().join("errors")).unwrap()).process_group(0);
    start(command)
}

#[track_caller]
fn assert_lost(server: &Server, child: &mut Child, cause: &str) {
    assert_eq!(child.wait().code(), Some(76));
    let errors = fs::read_to_string(server.dir().join("errors")).unwrap();
    assert!(errors.contains(cause), "{errors}");
}

fn warden_of(lockctl: &Child) -> Option<u32> {
    let mut ps = Command::new("ps");
    ps.args(["-A", "-o", "ppid=", "-o", "pid=", "-o", "args="]);
    succeed(ps).lines().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [parent, pid, "lockctl", "warden", _] if parent == lockctl.pid().to_string() => pid.parse().ok(),
        _ => None,
    })
}

#[test]
fn a_revoked_command_is_killed_before_the_lock_passes_on() {
    let server = Server::start();
    let (mut child, pids) = start_logged(&server, "--ttl 10m", STUBBORN);
    succeed(lockctl(&server.url(), &["revoke", "job"]));
    assert_dead_before_the_key_is_free(&server, &pids);
    assert_lost(&server, &mut child, "revoked");
}

#[test]
fn a_deleted_key_kills_the_command() {
    let server = Server::start();
    let (mut child, pids) = start_logged(&server, "--ttl 6s", STUBBORN);
    server.run(&["DEL", "lock:job"]);
    assert_lost(&server, &mut child, "no longer has");
    assert!(are_dead(&pids));
}

#[test]
fn a_success_after_an_unnoticed_loss_is_reported_as_lost() {
    let server = Server::start();
    let (mut child, _) = start_logged(&server, "--ttl 10m", "echo pids $$; read -r _");
    // This waits for the first renewal, after which none is due.
    json(&server.url(), &["show", "job"]);
    server.run(&["DEL", "lock:job"]);
    child.send("");
    assert_lost(&server, &mut child, "no longer has");
}

#[test]
fn a_silent_server_kills_the_command_before_the_lease_ends() {
    let server = Server::config().proxied().start();
    let (mut child, pids) = start_logged(&server, "--ttl 5s", STUBBORN);
    server.proxy().silence();
    assert_dead_before_the_key_is_free(&server, &pids);
    assert_lost(&server, &mut child, "could not be renewed");
}

#[test]
fn a_server_that_restarts_empty_never_lets_the_command_go_on() {
    let server = Server::start();
    let script = "trap 'echo continued' CONT TERM; sleep 300 & echo pids $$ $!; wait";
    let (mut child, pids) = start_logged(&server, "--ttl 10m", script);
    server.kill();
    wait_until("the command to be paused", || are_stopped(&pids));
    server.restart();
    assert_lost(&server, &mut child, "no longer has");
    assert!(are_dead(&pids) && child.line_within(Duration::from_secs(1)).is_err());
}

#[test]
fn max_hold_asks_first_and_a_clean_exit_then_is_no_success() {
    let server = Server::start();
    let script = format!("trap 'echo asked; exit 0' TERM; {FAMILY}");
    let (mut child, _) = start_logged(&server, "--max-hold 5s --once 1h", &script);
    child.expect("asked");
    assert_lost(&server, &mut child, "--max-hold");
    succeed(run(&server, "--once 1h", "true"));
}

#[test]
fn max_hold_kills_a_command_that_does_not_listen() {
    let server = Server::start();
    let (mut child, pids) = start_logged(&server, "--max-hold 5s", STUBBORN);
    assert_dead_before_the_key_is_free(&server, &pids);
    assert_lost(&server, &mut child, "--max-hold");
}

#[test]
fn killing_lockctl_and_its_process_group_kills_the_command_at_once() {
    let server = Server::start();
    let (child, pids) = start_logged(&server, "--ttl 10m", STUBBORN);
    killpg(Pid::from_raw(child.pid().cast_signed()), Signal::SIGKILL).unwrap();
    wait_until("the command to die", || are_dead(&pids));
    assert!(is_taken(&server));
}

#[test]
fn a_frozen_lockctl_has_its_command_killed_before_the_lease_ends() {
    let server = Server::start();
    let (mut child, pids) = start_logged(&server, "--ttl 5s", STUBBORN);
    child.freeze();
    assert_dead_before_the_key_is_free(&server, &pids);
    child.resume();
    assert_lost(&server, &mut child, "could not be renewed");
}

#[test]
fn a_killed_warden_is_replaced() {
    let server = Server::start();
    let (mut child, pids) = start_logged(&server, "--ttl 5s", STUBBORN);
    let first = warden_of(&child).unwrap();
    send(first, Signal::SIGKILL);
    wait_until("another warden", || warden_of(&child).is_some_and(|warden| warden != first));
    child.kill();
    wait_until("the command to die", || are_dead(&pids));
}

#[test]
fn the_warden_outlasts_a_service_managers_sigterm() {
    let server = Server::start();
    let (mut child, pids) = start_logged(&server, "--ttl 10m", STUBBORN);
    json(&server.url(), &["show", "job"]);
    send(warden_of(&child).unwrap(), Signal::SIGTERM);
    child.kill();
    wait_until("the command to die", || are_dead(&pids));
}
