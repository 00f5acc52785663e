//! Lending the terminal to the command.
//!
//! Only the foreground process group may read a terminal, and the command has a group of its own.
//! It gets the terminal when it first needs it. Until then Ctrl-C reaches the calling script too,
//! and a pager further down the pipeline keeps its keyboard.

use std::fs::File;

use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use nix::unistd::{Pid, getpgrp, tcgetpgrp, tcsetpgrp};

/// Dropping it takes the terminal back.
pub struct Terminal {
    device: Option<File>,
    borrower: Pid,
}

impl Terminal {
    pub fn for_group(borrower: Pid) -> Self {
        Self { device: File::open("/dev/tty").ok(), borrower }
    }

    /// False if it is not ours to lend, as in a background job.
    pub fn lend(&self) -> bool {
        self.pass(getpgrp(), self.borrower)
    }

    /// False if it was not lent.
    pub fn take_back(&self) -> bool {
        self.pass(self.borrower, getpgrp())
    }

    fn pass(&self, from: Pid, to: Pid) -> bool {
        let Some(device) = self.device.as_ref().filter(|device| tcgetpgrp(device) == Ok(from)) else { return false };
        // A background process that does this is stopped, unless it blocks SIGTTOU.
        let Ok(mask) = SigSet::from(Signal::SIGTTOU).thread_swap_mask(SigmaskHow::SIG_BLOCK) else { return false };
        let passed = tcsetpgrp(device, to).is_ok();
        mask.thread_set_mask().is_ok() && passed
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.take_back();
    }
}
