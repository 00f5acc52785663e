//! The command's process, until it becomes the command.
//!
//! It stops itself first. The warden can then learn its process group before it does anything,
//! so there is no moment at which killing lockctl leaves the command unwatched.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::{CommandExt, parent_id};
use std::process::{self, Command};

use nix::sys::signal::{Signal, raise};

use crate::failure::Failure;

#[derive(clap::Args)]
pub struct Gate {
    supervisor: u32,
    program: OsString,
    arguments: Vec<OsString>,
}

impl Gate {
    pub(super) fn before(command: &[OsString]) -> io::Result<Command> {
        let mut gate = super::helper("gate")?;
        gate.arg(process::id().to_string()).arg("--").args(command);
        Ok(gate)
    }

    pub fn wait_and_exec(self) -> Result<(), Failure> {
        self.check_supervisor()?;
        raise(Signal::SIGSTOP)?;
        // The system also continues a stopped process group when its parent dies.
        self.check_supervisor()?;
        let cause = Command::new(&self.program).args(&self.arguments).exec();
        Err(Failure::CannotRun { program: self.program, cause })
    }

    fn check_supervisor(&self) -> io::Result<()> {
        if parent_id() == self.supervisor { Ok(()) } else { Err(io::Error::other("the lock's holder has gone")) }
    }
}
