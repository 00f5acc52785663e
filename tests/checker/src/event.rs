//! What a history is made of.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::key::Key;

/// A reading of a monotonic clock that all processes share.
pub type Time = Duration;

pub const ONCE_WINDOW: Duration = Duration::from_secs(2);
pub const MIN_HOLD: Duration = Duration::from_millis(900);
pub const MAX_HOLD: Duration = Duration::from_millis(250);
/// A process may go on using a primary for this long after it has been replaced, or has lost its data.
pub const FRESH: Duration = Duration::from_millis(1500);
/// The least time for which `StopReplicas` keeps them stopped.
pub const REPLICAS_STOPPED_FOR: Duration = Duration::from_millis(3500);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub at: Time,
    pub event: Event,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Event {
    /// `key` is its first.
    Called {
        call: CallId,
        worker: Worker,
        key: Key,
        style: Style,
        ttl: Duration,
    },
    /// A body used the resource. The lease was last checked no earlier than `checked_after`.
    Wrote {
        call: CallId,
        key: Key,
        token: i64,
        checked_after: Time,
    },
    /// A write that a body had sent on its way reached the resource.
    WroteLate {
        call: CallId,
        key: Key,
    },
    /// A `once` body is about to return `Ok`.
    Finished {
        call: CallId,
        lease_left: Duration,
    },
    Returned {
        call: CallId,
        outcome: Outcome,
    },
    /// Two sibling calls nested in this one ran at once.
    SiblingsOverlapped {
        call: CallId,
    },
    FaultBegan(Fault),
    FaultEnded(Fault),
    /// The server fault in force lets this worker reach no server but the old primary, of any shard.
    Stranded(Worker),
    /// The authority still named another primary at `after`, and now names the one on this port.
    Promoted {
        shard: Shard,
        port: u16,
        after: Time,
    },
    /// The shard's primary has changed or lost data since `after`. It has the canary that was written
    /// at `kept_until` and no later one, or none at all.
    Forgot {
        shard: Shard,
        kept_until: Option<Time>,
        after: Time,
    },
    /// A server says that it has evicted the key's lock or marker, at some time since `after`.
    Evicted {
        key: Key,
        after: Time,
    },
    /// From now on a group of keys lives on this shard.
    Placed {
        group: u8,
        shard: Shard,
    },
    /// The key was still in Redis after the last call had returned.
    LeftBehind(Key),
    /// A worker died unasked, or its calls never ended.
    WorkerFailed(Worker),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CallId {
    /// Counts the worker processes that the run has started.
    pub process: u32,
    pub serial: u32,
}

impl fmt::Debug for CallId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}", self.process, self.serial)
    }
}

/// A place in the crew. A killed worker's successor takes it over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Worker(pub u8);

impl Worker {
    /// Its ACL user, by which the proxies tell its connections from the others'.
    pub fn user(self) -> String {
        format!("worker{}", self.0)
    }
}

/// A primary with its replicas. Only a cluster has more than one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shard(pub u8);

/// The part of the API that a call uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Style {
    Exclusive,
    Keys,
    Shared,
    Permits,
    Once,
    Replay,
    MinHold,
    MaxHold,
    Nested,
    Guard,
    Blocking,
    FinishOnLoss,
}

impl Style {
    pub const ALL: [Self; 12] = [
        Self::Exclusive,
        Self::Keys,
        Self::Shared,
        Self::Permits,
        Self::Once,
        Self::Replay,
        Self::MinHold,
        Self::MaxHold,
        Self::Nested,
        Self::Guard,
        Self::Blocking,
        Self::FinishOnLoss,
    ];

    pub fn mode(self) -> Mode {
        match self {
            Self::Shared => Mode::Shared,
            Self::Permits => Mode::Permits,
            _ => Mode::Exclusive,
        }
    }

    pub fn is_once(self) -> bool {
        matches!(self, Self::Once | Self::Replay)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Exclusive,
    Shared,
    Permits,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    /// The library vouches that the body had the lock throughout.
    Ok,
    /// The body's own result, for which the library does not vouch.
    PassedThrough,
    /// The stored result of this other call.
    Replayed(CallId),
    Dropped,
    Busy,
    Unavailable,
    Lost,
    AlreadyDone,
    ShuttingDown,
    Invalid,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fault {
    Worker(Worker, WorkerFault),
    Server(Shard, ServerFault),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
pub enum WorkerFault {
    Kill,
    /// `Locker::shutdown` with a short grace, then exit.
    Shutdown,
    Freeze,
    /// Its connections are closed.
    Cut,
    /// Nothing reaches it or comes from it.
    Silence,
    /// Its requests are applied, but the replies are held and then lost.
    LoseReplies,
    /// Its requests are held, and arrive after it has seen their connection close.
    StallRequests,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
pub enum ServerFault {
    Delay,
    Cut,
    Silence,
    Freeze,
    /// The primary is killed and comes back empty, before anything can replace it.
    Crash,
    /// Like `Crash`, but it comes back with an older snapshot.
    Restore,
    /// `FLUSHALL`.
    Flush,
    /// The primary has a memory limit and `volatile-lru`, and a cache fills it.
    Evict,
    /// The primary is killed and stays down until a replica is promoted.
    KillPrimary,
    KillReplica,
    /// The primary's replicas are all killed or frozen.
    StopReplicas,
    KillSentinel,
    /// A replica is promoted by order, while nothing is wrong.
    Failover,
    /// A replica cannot reach the primary; everyone else can.
    CutReplica,
    /// No replica can reach the primary, and then one is promoted by force.
    StrandPrimary,
    /// One replica is cut off and then promoted, while the other goes on acknowledging the old primary.
    PromoteLaggard,
    /// Only workers reach the primary, and one of them reaches nothing else, until it is replaced.
    Partition,
    MoveSlot,
}
