//! What the machine and a call tell each other.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::store::{Fault, Moment, Stored};

/// Why a waiter is turned away.
#[derive(Clone, Debug)]
pub(crate) enum Refusal {
    Busy,
    TooManyWaiters(usize),
    Failed(Fault),
    Done(Stored),
    OtherPermits(u32),
    ShuttingDown,
}

/// Whether a body may run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LeaseState {
    Held { until: Moment },
    InDoubt { until: Moment },
    Lost(Loss),
}

/// Why a holder is no longer one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Loss {
    Gone,
    Expired,
    Revoked,
    MaxHold,
    Shutdown,
    Ended,
    Forked,
}

impl fmt::Display for Loss {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Gone => "the store no longer has the hold",
            Self::Expired => "the lease could not be renewed in time",
            Self::Revoked => "the hold was revoked",
            Self::MaxHold => "max_hold was reached",
            Self::Shutdown => "the grace period of a shutdown ended",
            Self::Ended => "the call that took it has ended",
            Self::Forked => "it was taken before a fork, and stays with the parent",
        })
    }
}

/// How a call ends its hold.
#[derive(Clone, Debug)]
pub(crate) enum Ending {
    /// The body never started, so nothing is left behind.
    Unused,
    /// The body started, and failed or was stopped.
    Unfinished,
    /// The body succeeded, with this result to replay.
    Succeeded(Stored),
}

/// The labels of a call's reports. Never the rendered key, of which there is no end.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Site {
    pub function: &'static str,
    pub template: &'static str,
}

/// Something to report, which befell a call's hold in the background.
#[derive(Debug)]
pub(crate) struct Notice {
    pub key: Arc<str>,
    pub site: Site,
    pub news: HoldNews,
}

#[derive(Debug)]
pub(crate) enum HoldNews {
    Renewed,
    RenewalFailed(Fault),
    /// It has lasted this long, which is unusual.
    Long(Duration),
    Lost(Loss),
}
