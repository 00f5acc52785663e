//! Why lockctl gave up, and the exit code for each reason.

use std::io;

use lock_core::LockError;

pub const EXIT_CODES: &str = "\
Exit codes (`run` otherwise exits as its command did):
   1  nothing to revoke or forget    73  already done (--once)
  64  bad usage, URL or password     75  the lock is busy
  69  Redis is unavailable           76  the lock was lost
  71  a system call failed          126  cannot run the command (127: not found)";

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    Usage(String),
    #[error("{0}")]
    NothingToDo(String),
    #[error(transparent)]
    Lock(#[from] LockError),
    #[error(transparent)]
    System(#[from] io::Error),
    #[cfg(unix)]
    #[error("lock {key:?} was lost: {cause}; the command was stopped")]
    Stopped { key: String, cause: &'static str },
    #[cfg(unix)]
    #[error("cannot run {program:?}: {cause}")]
    CannotRun { program: std::ffi::OsString, cause: io::Error },
}

impl Failure {
    /// The numbers are from the range of sysexits.h, which few commands use, and the shell's.
    pub fn exit_code(&self) -> u8 {
        match self {
            Self::NothingToDo(_) => 1,
            Self::Usage(_) | Self::Lock(LockError::Invalid { .. }) => 64,
            Self::System(_) => 71,
            Self::Lock(LockError::AlreadyDone { .. }) => 73,
            Self::Lock(LockError::Busy { .. }) => 75,
            Self::Lock(LockError::Lost { .. }) => 76,
            Self::Lock(_) => 69,
            #[cfg(unix)]
            Self::Stopped { .. } => 76,
            #[cfg(unix)]
            Self::CannotRun { cause, .. } if cause.kind() == io::ErrorKind::NotFound => 127,
            #[cfg(unix)]
            Self::CannotRun { .. } => 126,
        }
    }
}

#[cfg(unix)]
impl From<nix::Error> for Failure {
    fn from(error: nix::Error) -> Self {
        Self::System(error.into())
    }
}
