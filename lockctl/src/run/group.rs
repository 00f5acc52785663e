//! The command's process group.

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};
use std::{io, thread};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use rustix::process::{WaitOptions, wait, waitpid};

/// How long killed processes get to disappear. Only one that is stuck in the kernel needs it all.
const KILL_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug)]
pub enum Exit {
    Code(i32),
    Signal(i32),
}

/// Dropping it kills every process in it, and waits for them to go.
pub struct Group {
    /// Also the id of the command's own process.
    pub id: Pid,
    /// How the command's own process ended.
    pub exit: Option<Exit>,
    /// What stopped the command's own process, until it is resumed.
    pub stopped_by: Option<Signal>,
    paused: bool,
    woken: bool,
    /// Once set, the id may come to name another group.
    empty: bool,
}

impl Group {
    /// Starts a gate, and returns once that has stopped itself.
    pub fn start_paused(gate: &mut Command) -> io::Result<Self> {
        // Orphans come to us, since a container's first process may never reap them.
        #[cfg(target_os = "linux")]
        nix::sys::prctl::set_child_subreaper(true)?;
        let child = gate.spawn()?;
        let id = Pid::from_raw(child.id().cast_signed());
        let mut group = Self { id, exit: None, stopped_by: None, paused: true, woken: false, empty: false };
        let pid = rustix::process::Pid::from_child(&child);
        if let Some((_, status)) = rustix::io::retry_on_intr(|| waitpid(Some(pid), WaitOptions::UNTRACED))? {
            group.note(ExitStatus::from_raw(status.as_raw()));
        }
        Ok(group)
    }

    fn note(&mut self, status: ExitStatus) {
        self.stopped_by = status.stopped_signal().and_then(|number| Signal::try_from(number).ok());
        self.exit = status.code().map(Exit::Code).or(status.signal().map(Exit::Signal));
    }

    /// Reaps every child that has ended, and returns whether the group is empty.
    pub fn reap(&mut self) -> bool {
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
            if pid.as_raw_pid() == self.id.as_raw() {
                self.note(ExitStatus::from_raw(status.as_raw()));
            }
        }
        self.empty = self.empty || self.exit.is_some() && killpg(self.id, None).is_err();
        self.empty
    }

    pub fn signal(&self, signal: Signal) {
        if !self.empty {
            // It fails only if no process is left that we may signal.
            let _ = killpg(self.id, signal);
        }
    }

    pub fn pause(&mut self) {
        if !std::mem::replace(&mut self.paused, true) {
            self.signal(Signal::SIGSTOP);
        }
    }

    /// Has the next [`resume`](Self::resume) continue it, whatever stopped it.
    pub fn wake(&mut self) {
        self.woken = true;
    }

    pub fn resume(&mut self) {
        if self.paused || self.woken {
            self.paused = false;
            self.woken = false;
            self.stopped_by = None;
            self.signal(Signal::SIGCONT);
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        let started = Instant::now();
        self.signal(Signal::SIGKILL);
        while !self.reap() && started.elapsed() < KILL_PATIENCE {
            thread::sleep(Duration::from_millis(1));
        }
    }
}
