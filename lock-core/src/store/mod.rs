//! What the local table asks of a store, and what it hears back.
//!
//! Every request gets exactly one answer. Trying again is the table's job.

pub(crate) mod memory;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use crate::LockError;
use crate::table::TableKey;
use crate::terms::Mode;
use crate::timing::Moment;

/// Names one attempt at a key and the hold that comes of it. Never reused by a locker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Owner(pub u64);

/// Counts broken connections. A lease confirmed in an earlier epoch is in doubt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Epoch(pub u64);

/// When a request was sent.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stamp {
    pub at: Moment,
    pub epoch: Epoch,
}

/// Whose runtime carries a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lane {
    /// The current one, which saves crossing threads.
    Caller,
    /// The library's, which is always running.
    Home,
}

#[derive(Debug)]
pub(crate) struct Request {
    pub key: TableKey,
    pub owner: Owner,
    pub action: Action,
}

#[derive(Debug)]
pub(crate) enum Action {
    Acquire(Acquire),
    Renew {
        token: i64,
        lease: Duration,
    },
    /// Ends a hold or a wait. `token` is the one that the store has recorded, else 0.
    Release {
        token: i64,
    },
    /// A release that leaves the rest of a `min_hold` behind, and the marker if there is one.
    Finish {
        marker: Option<Marker>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Acquire {
    pub mode: Mode,
    pub lease: Duration,
    pub tokens: usize,
    pub min_hold: Option<Duration>,
    pub once: bool,
    pub replay: bool,
    /// How many acquires this owner has sent before.
    pub round: u32,
    pub if_busy: IfBusy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum IfBusy {
    GiveUp,
    /// Gives up too, and no call hears why: it is a try at one more permit.
    Forget,
    Queue,
}

/// The result of a `once` call as the store keeps it, if it could be kept.
pub(crate) type Stored = Option<Arc<[u8]>>;

#[derive(Clone, Debug)]
pub(crate) struct Marker {
    pub value: Stored,
    pub life: Duration,
}

#[derive(Debug)]
pub(crate) enum Answer {
    Granted(Granted),
    Busy {
        stamp: Stamp,
        /// Whether the store keeps a place for this owner, and will pass the lock on to it.
        queued: bool,
        retry_in: Duration,
    },
    Done(Stored),
    OtherPermits(u32),
    Renewed(Stamp),
    Gone,
    Revoked,
    Released,
    Failed(Fault, Reach),
}

#[derive(Debug)]
pub(crate) struct Granted {
    pub stamp: Stamp,
    pub tokens: Range<i64>,
    /// The token that `inspect` would show, else 0.
    pub recorded: i64,
}

/// A wake-up: the lock has passed to `owner`, or its hold was revoked.
#[derive(Debug)]
pub(crate) struct Push {
    pub owner: Owner,
    /// The request that it answers.
    pub round: u32,
    /// Empty if the owner has to claim.
    pub tokens: Range<i64>,
}

/// How far a failed request got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reach {
    Unsent,
    /// The server has dealt with it, perhaps in part.
    Answered,
    /// It may have been applied, or may be yet.
    Unknown,
}

#[derive(Clone, Debug)]
pub(crate) enum Fault {
    /// Worth trying again after a pause.
    Passing(Arc<str>),
    /// Will not go away until someone changes a setting.
    Lasting(Arc<str>),
    /// The request's link was given up, through no fault of the request: send it again now.
    Rerouted,
}

impl Fault {
    pub fn passing(cause: impl Into<Arc<str>>) -> Self {
        Self::Passing(cause.into())
    }

    pub fn lasting(cause: impl Into<Arc<str>>) -> Self {
        Self::Lasting(cause.into())
    }

    pub fn cause(&self) -> &str {
        match self {
            Self::Passing(cause) | Self::Lasting(cause) => cause,
            Self::Rerouted => "the connection was replaced",
        }
    }
}

impl From<Fault> for LockError {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Lasting(_) => Self::invalid(fault.cause()),
            _ => Self::Unavailable { key: None, cause: fault.cause().to_owned() },
        }
    }
}
