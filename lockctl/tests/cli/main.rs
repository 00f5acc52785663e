//! The real program against real servers, with real signals.
#![cfg(unix)]

mod admin;
mod loss;
mod released;
mod run;
mod signals;
mod terminal;
mod usage;

use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use lock_core::Locker;
use lock_test_support::{Child, Server, wait_for, wait_until};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

const LOCKCTL: &str = env!("CARGO_BIN_EXE_lockctl");
/// A command that has a child, and reports both pids.
const FAMILY: &str = "sleep 300 & echo pids $$ $!; wait";

fn lockctl(url: &str, arguments: &[&str]) -> Command {
    let mut command = Command::new(LOCKCTL);
    command.env("LOCK_REDIS_URL", url).args(arguments);
    command
}

/// `lockctl run job <options> -- sh -c <script>`.
fn run(server: &Server, options: &str, script: &str) -> Command {
    let mut command = lockctl(&server.url(), &["run", "job"]);
    command.args(options.split_whitespace()).args(["--", "sh", "-c", script]);
    command
}

#[derive(Debug)]
struct Ended {
    code: Option<i32>,
    out: String,
    err: String,
}

fn finish(mut command: Command) -> Ended {
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ended { code: output.status.code(), out: text(output.stdout), err: text(output.stderr) }
}

#[track_caller]
fn succeed(command: Command) -> String {
    let ended = finish(command);
    assert_eq!((ended.code, &*ended.err), (Some(0), ""), "{ended:?}");
    ended.out
}

#[track_caller]
fn fail(command: Command, code: i32, message: &str) -> Ended {
    let ended = finish(command);
    assert!(ended.code == Some(code) && ended.err.contains(message), "{ended:?}");
    ended
}

#[track_caller]
fn json(url: &str, arguments: &[&str]) -> Value {
    serde_json::from_str(&succeed(lockctl(url, &[arguments, &["--json"]].concat()))).unwrap()
}

fn connect(url: &str) -> Locker {
    Locker::builder(url).connect_blocking().unwrap()
}

fn is_taken(server: &Server) -> bool {
    server.query(&["EXISTS", "lock:job"])
}

fn wait_for_a_waiter(server: &Server) -> Value {
    wait_for("a waiter", || json(&server.url(), &["show", "job"])["waiters"].get(0).cloned())
}

/// Starts a command that reports pids as [`FAMILY`] does.
fn start(mut command: Command) -> (Child, Vec<u32>) {
    let child = Child::spawn(&mut command);
    let pids = child.expect("pids").split(' ').map(|pid| pid.parse().unwrap()).collect();
    (child, pids)
}

fn send(pid: u32, signal: Signal) {
    kill(Pid::from_raw(pid.cast_signed()), signal).unwrap();
}

fn state(pid: u32) -> Option<char> {
    let output = Command::new("ps").args(["-o", "stat=", "-p", &pid.to_string()]).output().unwrap();
    String::from_utf8(output.stdout).unwrap().trim().chars().next()
}

fn are_dead(pids: &[u32]) -> bool {
    pids.iter().all(|pid| matches!(state(*pid), None | Some('Z')))
}

fn are_stopped(pids: &[u32]) -> bool {
    pids.iter().all(|pid| state(*pid) == Some('T'))
}

/// Samples the key and then the processes, so a free key with a live process is a real overlap.
#[track_caller]
fn assert_dead_before_the_key_is_free(server: &Server, pids: &[u32]) {
    wait_until("the key to come free", || !is_taken(server));
    assert!(are_dead(pids));
}

fn outlast(ttl_seconds: u64) {
    sleep(Duration::from_millis(ttl_seconds * 1500));
}
