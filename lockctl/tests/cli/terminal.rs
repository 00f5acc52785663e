//! `run` on a terminal, under a shell.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::ExitStatusExt;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};

use lock_test_support::{PATIENCE, Server};
use pty_process::blocking::{self, Pty};

use crate::*;

/// A shell script on a terminal of its own, in which `locked SCRIPT` runs a script under the lock.
struct Session {
    shell: std::process::Child,
    terminal: Arc<Pty>,
    lines: Receiver<String>,
}

impl Session {
    fn start(server: &Server, script: &str) -> Self {
        let (terminal, far_end) = blocking::open().unwrap();
        let script = format!(r#"locked() {{ "$0" run job --ttl 10m -- sh -c "$1"; }}; {script}"#);
        let command = blocking::Command::new("bash").args(["-c", &script, LOCKCTL]).env("LOCK_REDIS_URL", server.url());
        let (shell, terminal) = (command.spawn(far_end).unwrap(), Arc::new(terminal));
        let ((sender, lines), screen) = (channel(), terminal.clone());
        std::thread::spawn(move || {
            BufReader::new(&*screen).lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        Self { shell, terminal, lines }
    }

    fn press(&self, keys: &str) {
        (&*self.terminal).write_all(keys.as_bytes()).unwrap();
    }

    #[track_caller]
    fn expect(&self, text: &str) {
        let mut seen = Vec::new();
        while !seen.last().is_some_and(|line: &String| line.trim_end().ends_with(text)) {
            seen.push(self.lines.recv_timeout(PATIENCE).unwrap_or_else(|_| panic!("no {text:?} in {seen:#?}")));
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let _ = self.shell.kill();
        let _ = self.shell.wait();
    }
}

#[test]
fn the_command_can_read_the_terminal_and_so_can_the_script_afterwards() {
    let server = Server::start();
    let session = Session::start(&server, "locked 'read -r it; echo inner $it'; read -r it; echo outer $it");
    session.press("one\n");
    session.expect("inner one");
    session.press("two\n");
    session.expect("outer two");
}

#[test]
fn ctrl_c_ends_the_command_and_the_calling_script_and_frees_the_lock() {
    let server = Server::start();
    let mut session = Session::start(&server, "locked 'echo ready; while :; do sleep 0.05; done'; exit 3");
    session.expect("ready");
    session.press("\x03");
    let status = wait_for("the script to end", || session.shell.try_wait().unwrap());
    assert_eq!(status.signal(), Some(Signal::SIGINT as i32));
    assert!(!is_taken(&server));
}

#[test]
fn ctrl_z_and_fg_work_on_a_command_that_has_the_terminal() {
    let server = Server::start();
    let script = "set -m; locked 'read -r it; echo got $it; read -r it; echo got $it'; echo prompt; fg; echo code $?";
    let session = Session::start(&server, script);
    session.press("one\n");
    session.expect("got one");
    session.press("\x1a");
    session.expect("prompt");
    session.press("two\n");
    session.expect("got two");
    session.expect("code 0");
}

#[test]
fn a_background_job_does_not_take_the_terminal_until_it_is_brought_forward() {
    let server = Server::start();
    let script = "set -m; locked 'echo ready; read -r it; echo inner $it' & read -r it; echo outer $it; fg";
    let session = Session::start(&server, script);
    session.expect("ready");
    session.press("one\n");
    session.expect("outer one");
    session.press("two\n");
    session.expect("inner two");
}
