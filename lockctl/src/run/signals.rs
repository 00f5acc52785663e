//! The signals that lockctl receives.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;
use std::{fs, io, thread};

use lock_core::Locker;
use nix::sys::signal::Signal::{self, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2, SIGWINCH};
use signal_hook::iterator::Handle;

use crate::block_on;

/// Each ends the wait for the lock, or is passed on to the command.
const INTERRUPTIONS: [Signal; 6] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];

pub struct Signals {
    received: Receiver<Signal>,
    handle: Handle,
    waiting_for_lock: Arc<AtomicBool>,
}

impl Signals {
    pub fn catch(locker: Locker) -> io::Result<Self> {
        let mut caught = signal_hook::iterator::Signals::new(unless_ignored(&INTERRUPTIONS))?;
        let handle = caught.handle();
        let waiting_for_lock = Arc::new(AtomicBool::new(true));
        let ((sender, received), waiting) = (channel(), waiting_for_lock.clone());
        thread::Builder::new().spawn(move || {
            for signal in caught.forever().filter_map(|number| Signal::try_from(number).ok()) {
                let _ = sender.send(signal);
                if waiting.swap(false, Ordering::SeqCst) {
                    // This fails the wait. If the lock has just been won, the endless grace keeps it.
                    let locker = locker.clone();
                    thread::spawn(move || block_on(locker.shutdown(Duration::MAX)));
                }
            }
        })?;
        Ok(Self { received, handle, waiting_for_lock })
    }

    /// From now on signals are for the supervisor, with those of job control.
    pub fn begin_supervising(&self) -> io::Result<()> {
        self.waiting_for_lock.store(false, Ordering::SeqCst);
        unless_ignored(&[SIGTSTP, SIGWINCH]).chain([SIGCHLD as i32]).try_for_each(|added| self.handle.add_signal(added))
    }

    pub fn next_within(&self, timeout: Duration) -> Option<Signal> {
        self.received.recv_timeout(timeout).ok()
    }

    /// The signal that ended the wait for the lock.
    pub fn interruption(&self) -> Option<Signal> {
        self.received.try_recv().ok()
    }
}

/// Catching a signal that `nohup` has set to be ignored would undo that, for the command too.
/// Only Linux tells which those are without `unsafe`.
fn unless_ignored(signals: &[Signal]) -> impl Iterator<Item = i32> {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| u128::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    signals.iter().map(|signal| *signal as i32).filter(move |number| mask.unwrap_or(0) >> (number - 1) & 1 == 0)
}
