//! Why a call did not run to a trusted end.

use crate::call::Lost;
use crate::machine::Refusal;
use crate::store::Fault;

/// Why a call did not get its lock, or did not keep it.
///
/// Only [`Lost`](Self::Lost) means that the body started. Keys are given without the prefix.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LockError {
    /// Others held the lock for the whole `wait`, or too many calls are waiting for it.
    #[error("lock {key:?} is busy: {cause}; the body did not start")]
    #[non_exhaustive]
    Busy {
        /// The key that was taken.
        key: String,
        /// What stood in the way.
        cause: String,
    },
    /// Redis could not be reached, or could not grant a lock.
    #[error("{}", describe("Redis is unavailable", .key, .cause))]
    #[non_exhaustive]
    Unavailable {
        /// The key, unless the error came from connecting or listing.
        key: Option<String>,
        /// The last failure.
        cause: String,
    },
    /// The lease ended while the body ran, so the body's effects are unknown.
    #[error("lock {key:?} was lost: {cause}; the body {}", if *.finished { "ran to its end" } else { "was stopped" })]
    #[non_exhaustive]
    Lost {
        /// The key that was lost.
        key: String,
        /// Whether the body ran to its end, rather than being dropped part-way.
        finished: bool,
        /// What ended the lease.
        cause: String,
    },
    /// An earlier `once` call on this key succeeded.
    #[error("the work under lock {key:?} is already done; the body did not start")]
    #[non_exhaustive]
    AlreadyDone {
        /// The key whose marker was found.
        key: String,
    },
    /// [`Locker::shutdown`](crate::Locker::shutdown) has been called.
    #[error("the locker is shutting down; the body did not start")]
    ShuttingDown,
    /// A URL, setting, option, key or server that cannot work. Trying again will not help.
    #[error("{}", describe("invalid lock configuration", .key, .cause))]
    #[non_exhaustive]
    Invalid {
        /// The key, if the error came from a call.
        key: Option<String>,
        /// What is wrong, and what to do about it.
        cause: String,
    },
}

fn describe(what: &str, key: &Option<String>, cause: &str) -> String {
    match key {
        Some(key) => format!("{what} for key {key:?}: {cause}; the body did not start"),
        None => format!("{what}: {cause}"),
    }
}

impl LockError {
    /// The key that the error is about, if there is one.
    pub fn key(&self) -> Option<&str> {
        match self {
            Self::Busy { key, .. } | Self::Lost { key, .. } | Self::AlreadyDone { key } => Some(key),
            Self::Unavailable { key, .. } | Self::Invalid { key, .. } => key.as_deref(),
            Self::ShuttingDown => None,
        }
    }

    /// Whether the body started, so that it may have had effects.
    pub fn body_started(&self) -> bool {
        matches!(self, Self::Lost { .. })
    }

    pub(crate) fn invalid(cause: impl Into<String>) -> Self {
        Self::Invalid { key: None, cause: cause.into() }
    }

    pub(crate) fn failed(fault: Fault) -> Self {
        match fault {
            Fault::Lasting(_) => Self::invalid(fault.cause()),
            Fault::Passing(_) | Fault::Rerouted => Self::Unavailable { key: None, cause: fault.cause().to_owned() },
        }
    }

    pub(crate) fn refused(refusal: Refusal, key: &str) -> Self {
        let busy = |cause| Self::Busy { key: key.to_owned(), cause };
        match refusal {
            Refusal::Busy => busy("it stayed taken for the whole wait".to_owned()),
            Refusal::TooManyWaiters(limit) => busy(format!("{limit} calls already wait for it (max_waiters)")),
            Refusal::Failed(fault) => Self::failed(fault).about(key),
            Refusal::OtherPermits(theirs) => {
                Self::invalid(format!("its holders use permits = {theirs}; every caller must name the same number"))
                    .about(key)
            }
            Refusal::ShuttingDown => Self::ShuttingDown,
            Refusal::Done(_) => Self::AlreadyDone { key: key.to_owned() },
        }
    }

    pub(crate) fn lost(Lost { key, loss, finished }: Lost) -> Self {
        Self::Lost { key: key.to_string(), finished, cause: loss.to_string() }
    }

    /// The `outcome` label of its metric.
    pub(crate) fn label(&self) -> &'static str {
        match self {
            Self::Busy { .. } => "busy",
            Self::Unavailable { .. } => "unavailable",
            Self::Lost { .. } => "lost",
            Self::AlreadyDone { .. } => "already_done",
            Self::ShuttingDown => "shutting_down",
            Self::Invalid { .. } => "invalid",
        }
    }

    /// Names the key in an error that has none yet.
    pub(crate) fn about(mut self, subject: &str) -> Self {
        if let Self::Unavailable { key, .. } | Self::Invalid { key, .. } = &mut self {
            key.get_or_insert_with(|| subject.to_owned());
        }
        self
    }
}
