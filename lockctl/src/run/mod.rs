//! `run`: a command under a lock.
//!
//! Three processes take part. lockctl holds the lock and supervises. The command has a process
//! group of its own, and starts behind a [`Gate`]. A warden kills that group if lockctl cannot.

mod gate;
mod group;
mod options;
mod signals;
mod supervisor;
mod terminal;
mod warden;

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use lock_core::{LockError, Locker};
use nix::sys::signal::Signal;

pub use self::gate::Gate;
use self::group::Exit;
pub use self::options::Options;
use self::signals::Signals;
pub use self::warden::Post;
use crate::block_on;
use crate::failure::Failure;

const RECONNECT_PAUSE: Duration = Duration::from_millis(200);

/// Anything but a command that succeeded under the lock. An `Err` writes no `once` marker.
enum Unsuccessful {
    Command(Exit),
    Lockctl(Failure),
}

impl<E: Into<Failure>> From<E> for Unsuccessful {
    fn from(failure: E) -> Self {
        Self::Lockctl(failure.into())
    }
}

pub fn run(url: &str, options: &Options) -> Result<(), Failure> {
    let started = Instant::now();
    let locker = connect(url, options.wait)?;
    let signals = Signals::catch(locker.clone())?;
    let outcome = options.run_locked(&locker, options.wait.saturating_sub(started.elapsed()), || {
        let lease = lock_core::current().ok_or_else(|| io::Error::other("the lock came without a lease"))?;
        match supervisor::supervise(options, &lease, &signals)? {
            Exit::Code(0) => Ok(()),
            exit => Err(Unsuccessful::Command(exit)),
        }
    });
    // A release or a marker that failed is being retried, which exiting would cut short.
    block_on(locker.shutdown(Duration::ZERO))?;
    match (outcome, signals.interruption()) {
        (Ok(()), _) => Ok(()),
        (Err(Unsuccessful::Command(exit)), _) => exit_as(exit),
        (Err(Unsuccessful::Lockctl(Failure::Lock(LockError::ShuttingDown))), Some(signal)) => {
            exit_as(Exit::Signal(signal as i32))
        }
        (Err(Unsuccessful::Lockctl(failure)), _) => Err(failure),
    }
}

/// `--wait` covers an outage at the start as it does a later one.
fn connect(url: &str, wait: Duration) -> Result<Locker, LockError> {
    let started = Instant::now();
    loop {
        match Locker::builder(url).connect_blocking() {
            Err(LockError::Unavailable { .. }) if started.elapsed() + RECONNECT_PAUSE < wait => {
                thread::sleep(RECONNECT_PAUSE);
            }
            connected => return connected,
        }
    }
}

fn exit_as(exit: Exit) -> ! {
    match exit {
        Exit::Code(code) => process::exit(code),
        Exit::Signal(signal) => {
            // A shell abandons its script after Ctrl-C only if its child died of the signal.
            if signal == Signal::SIGINT as i32 {
                let _ = signal_hook::low_level::emulate_default_handler(signal);
            }
            process::exit(128 + signal)
        }
    }
}

/// This program again, for one of its hidden subcommands, in a new process group.
fn helper(subcommand: &str) -> io::Result<Command> {
    // The link still works when an upgrade has replaced the file.
    let link = Path::new("/proc/self/exe");
    let mut command = Command::new(if link.exists() { PathBuf::from(link) } else { env::current_exe()? });
    command.arg0("lockctl").arg(subcommand).process_group(0);
    Ok(command)
}
