//! Signals sent to `run`.

use std::os::unix::process::CommandExt;

use lock_test_support::{Child, Server, wait_until};
use nix::sys::signal::Signal::*;

use crate::*;

#[test]
fn signals_are_passed_on_and_the_lock_is_kept_while_the_command_handles_them() {
    let server = Server::start();
    let script = r#"
        for signal in HUP TERM USR1 USR2 WINCH; do trap "echo got SIG$signal" $signal; done
        echo pids $$
        while :; do sleep 0.05; done 2>/dev/null"#;
    let (child, _) = start(run(&server, "", script));
    for signal in [SIGHUP, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH] {
        send(child.pid(), signal);
        assert_eq!(child.expect("got"), signal.as_str());
    }
    assert!(is_taken(&server));
}

#[test]
fn sigterm_reaches_the_whole_group_and_frees_the_lock() {
    let server = Server::start();
    let (mut child, pids) = start(run(&server, "--ttl 10m --grace 2m", FAMILY));
    child.terminate();
    assert_eq!(child.wait().code(), Some(143));
    assert!(are_dead(&pids) && !is_taken(&server));
}

#[test]
fn a_signal_ends_the_wait_and_leaves_the_queue() {
    let server = Server::start();
    let guard = connect(&server.url()).lock("job").acquire_blocking().unwrap();
    let mut child = Child::spawn(&mut run(&server, "--wait forever", "echo ran"));
    wait_for_a_waiter(&server);
    child.terminate();
    assert_eq!(child.wait().code(), Some(143));
    guard.release_blocking().unwrap();
    assert!(!is_taken(&server) && child.line_within(Duration::from_secs(1)).is_err());
}

#[test]
fn suspending_lockctl_suspends_the_command() {
    let server = Server::start();
    let mut command = run(&server, "--ttl 10m", "sleep 300 & echo pids $$ $!; read -r _");
    command.process_group(0);
    let (mut child, pids) = start(command);
    send(child.pid(), SIGTSTP);
    wait_until("all to stop", || are_stopped(&pids) && are_stopped(&[child.pid()]));
    child.resume();
    child.send("");
    assert!(child.wait().success());
}

#[test]
#[cfg(target_os = "linux")]
fn nohup_still_protects_the_command() {
    let server = Server::start();
    let mut command = Command::new("nohup");
    command.args([LOCKCTL, "--url", &server.url(), "run", "job", "--", "sh", "-c", "kill -HUP $PPID $$; echo lived"]);
    assert_eq!(succeed(command), "lived\n");
}
