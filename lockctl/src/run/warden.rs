//! A process that kills the command's group if lockctl dies, or is stopped for too long.
//!
//! lockctl writes it one line for each new deadline, and an empty line to dismiss it. It kills
//! when its input ends or the latest deadline passes, and writes a line first in the latter case.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{ChildStdin, ChildStdout, Stdio};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::thread;
use std::time::Duration;

use nix::sys::signal::{SigSet, Signal, killpg};
use nix::time::{ClockId, clock_gettime};
use nix::unistd::Pid;

use crate::failure::Failure;

/// The time on a clock that both processes share, so that a delayed line cannot extend a deadline.
pub fn now() -> io::Result<Duration> {
    Ok(clock_gettime(ClockId::CLOCK_MONOTONIC)?.into())
}

/// lockctl's end of the pipes.
pub struct Warden {
    group: Pid,
    orders: ChildStdin,
    reports: BufReader<ChildStdout>,
}

impl Warden {
    /// Returns once the warden is watching. It has no deadline yet.
    pub fn hire(group: Pid) -> io::Result<Self> {
        let mut command = super::helper("warden")?;
        command.arg(group.to_string()).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        // The command's group reaps every child.
        let child = command.spawn()?;
        let (orders, reports) = child.stdin.zip(child.stdout).ok_or(io::ErrorKind::BrokenPipe)?;
        let mut warden = Self { group, orders, reports: BufReader::new(reports) };
        if warden.has_report() { Ok(warden) } else { Err(io::Error::other("the warden process did not start")) }
    }

    fn has_report(&mut self) -> bool {
        self.reports.read_line(&mut String::new()).is_ok_and(|length| length > 0)
    }

    /// Returns false if it is too late. A warden that someone has killed is replaced.
    pub fn postpone(&mut self, deadline: Duration) -> io::Result<bool> {
        let order = format!("{}\n", deadline.as_micros());
        if self.orders.write_all(order.as_bytes()).is_err() {
            if self.has_report() {
                return Ok(false);
            }
            *self = Self::hire(self.group)?;
            self.orders.write_all(order.as_bytes())?;
        }
        Ok(true)
    }

    /// Returns whether a deadline had passed.
    pub fn dismiss(mut self) -> bool {
        // If it has gone, its report is still in the pipe.
        let _ = self.orders.write_all(b"\n");
        self.has_report()
    }
}

/// The warden's own side.
#[derive(clap::Args)]
pub struct Post {
    #[arg(value_parser = clap::value_parser!(i32).range(2..))]
    group: i32,
}

impl Post {
    pub fn keep_watch(self) -> Result<(), Failure> {
        // A service manager sends its SIGTERM to every process, and this one has to be the last to go.
        SigSet::all().thread_block()?;
        let (sender, orders) = channel();
        thread::Builder::new()
            .spawn(move || io::stdin().lines().map_while(Result::ok).try_for_each(|line| sender.send(line)))?;
        // If lockctl is not there to read a report, that is all the more reason to go on.
        let _ = writeln!(io::stdout(), "watching");
        let mut deadline = Duration::MAX;
        loop {
            match orders.recv_timeout(deadline.saturating_sub(now()?)).map(|line| line.parse()) {
                Ok(Ok(micros)) => deadline = Duration::from_micros(micros),
                Ok(Err(_)) => return Ok(()),
                Err(silence) => {
                    if silence == RecvTimeoutError::Timeout {
                        let _ = writeln!(io::stdout(), "expired");
                    }
                    return Ok(killpg(Pid::from_raw(self.group), Signal::SIGKILL)?);
                }
            }
        }
    }
}
