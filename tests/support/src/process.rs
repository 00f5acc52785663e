use std::ffi::OsStr;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{self, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

/// A shell that cleans up if this process ends without dropping it: on a kill, or from a `static`.
#[derive(Debug)]
pub(crate) struct Janitor(process::Child);

impl Janitor {
    /// `script` gets `argument` as `$1`.
    pub(crate) fn hire(script: &str, argument: impl AsRef<OsStr>) -> io::Result<Self> {
        Command::new("/bin/sh")
            .args(["-c", &format!("read -r _; {script}"), "janitor"])
            .arg(argument)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // Out of the reach of Ctrl-C, which is one of the deaths that it cleans up after.
            .process_group(0)
            .spawn()
            .map(Self)
    }
}

impl Drop for Janitor {
    fn drop(&mut self) {
        end(&mut self.0);
    }
}

/// A child that outlives neither this value nor this process.
#[derive(Debug)]
pub(crate) struct Process {
    pub(crate) child: process::Child,
    /// Gone once the child is reaped, when its pid may name another process.
    janitor: Option<Janitor>,
}

impl Process {
    pub(crate) fn spawn(command: &mut Command) -> io::Result<Self> {
        let mut process = Self { child: command.spawn()?, janitor: None };
        process.janitor = Some(Janitor::hire(r#"kill -9 "$1""#, process.child.id().to_string())?);
        Ok(process)
    }

    pub(crate) fn signal(&self, signal: Signal) {
        assert!(self.janitor.is_some(), "the process has ended");
        kill_process(Pid::from_child(&self.child), signal).expect("signal a child");
    }

    /// Returns once every thread has stopped, which on a busy machine is well after the signal.
    pub(crate) fn freeze(&self) {
        self.signal(Signal::STOP);
        let changes = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        waitid(WaitId::Pid(Pid::from_child(&self.child)), changes).expect("wait for a child to stop");
    }

    pub(crate) fn exit_status(&mut self) -> Option<ExitStatus> {
        let status = self.child.try_wait().expect("poll a child")?;
        self.janitor = None;
        Some(status)
    }

    pub(crate) fn kill(&mut self) {
        end(&mut self.child);
        self.janitor = None;
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

fn end(child: &mut process::Child) {
    // These fail only for a child that has already gone.
    let _ = child.kill();
    let _ = child.wait();
}
