use std::io::{BufRead, BufReader, Write};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::log::Log;
use crate::process::Process;
use crate::{PATIENCE, wait_for};

/// A child process that talks in lines, and is killed and reaped on drop.
#[derive(Debug)]
pub struct Child {
    process: Process,
    lines: Receiver<String>,
    _errors: Option<Log>,
}

impl Child {
    /// Starts `command` with its standard input and output piped.
    pub fn spawn(command: &mut Command) -> Self {
        let mut process = Process::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()))
            .unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
        let output = BufReader::new(process.child.stdout.take().expect("piped above"));
        let (sender, lines) = channel();
        thread::spawn(move || output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
        Self { process, lines, _errors: None }
    }

    /// Like [`spawn`](Self::spawn), keeping its standard error for the output of a test that fails.
    pub fn spawn_recording_errors(command: &mut Command) -> Self {
        let file = tempfile::tempfile().expect("create a temporary file");
        let errors = Log::new(file, "standard error of a child".to_owned(), usize::MAX);
        let child = Self::spawn(command.stderr(errors.writer().expect("share a temporary file")));
        Self { _errors: Some(errors), ..child }
    }

    /// The process id.
    pub fn pid(&self) -> u32 {
        self.process.child.id()
    }

    /// The next line of output, or whether time ran out or the output ended.
    pub fn line_within(&self, timeout: Duration) -> Result<String, RecvTimeoutError> {
        self.lines.recv_timeout(timeout)
    }

    /// Skips to the next line that starts with `prefix`, and returns the rest of it, trimmed.
    #[track_caller]
    pub fn expect(&self, prefix: &str) -> String {
        self.expect_within(PATIENCE, prefix)
    }

    /// Like [`expect`](Self::expect), with a timeout other than [`PATIENCE`].
    #[track_caller]
    pub fn expect_within(&self, timeout: Duration, prefix: &str) -> String {
        let started = Instant::now();
        let mut skipped = Vec::new();
        loop {
            match self.line_within(timeout.saturating_sub(started.elapsed())) {
                Ok(line) => match line.strip_prefix(prefix) {
                    Some(rest) => return rest.trim().to_owned(),
                    None => skipped.push(line),
                },
                Err(RecvTimeoutError::Timeout) => panic!("no {prefix:?} from a child in {timeout:?}: {skipped:#?}"),
                Err(RecvTimeoutError::Disconnected) => panic!("a child ended before {prefix:?}: {skipped:#?}"),
            }
        }
    }

    /// Writes a line to the child's standard input.
    pub fn send(&mut self, line: &str) {
        let input = self.process.child.stdin.as_mut().expect("the child has ended");
        writeln!(input, "{line}").expect("write to a child");
    }

    /// Sends SIGKILL and reaps the child. What it had written can still be read.
    pub fn kill(&mut self) {
        self.process.kill();
    }

    /// Sends SIGTERM.
    pub fn terminate(&self) {
        self.process.signal(Signal::TERM);
    }

    /// Sends SIGSTOP, and waits until it has stopped.
    pub fn freeze(&self) {
        self.process.freeze();
    }

    /// Sends SIGCONT.
    pub fn resume(&self) {
        self.process.signal(Signal::CONT);
    }

    /// How the child ended, if it has.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.process.exit_status()
    }

    /// Waits for the child to end.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait_for("a child to exit", || self.exit_status())
    }
}
