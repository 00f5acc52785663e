//! Requests, and their answers.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::fault::{Fault, Reach};
use super::terms::Mode;
use super::time::{Moment, Stamp, drift_margin};

/// Starts a store's own names, so no key may start with it. Escaping never produces it.
pub(crate) const RESERVED: &str = "%%";

/// A key without the prefix, hashed once for every map that it goes into.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct HashedKey {
    pub hash: u64,
    pub text: Arc<str>,
}

/// Names one bid for a key and the hold that comes of it. Never reused by a locker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Owner(pub u64);

/// Whose executor carries a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lane {
    /// The current one, which saves crossing threads.
    Caller,
    /// The library's, which is always running.
    Library,
}

#[derive(Debug)]
pub(crate) struct Request {
    pub key: HashedKey,
    pub owner: Owner,
    pub action: Action,
}

#[derive(Debug)]
pub(crate) enum Action {
    /// Answered by `Granted`, `Busy`, `Done`, `OtherPermits` or `Revoked`.
    Acquire(Acquire),
    /// Answered by `Renewed`, `Gone` or `Revoked`.
    Renew(Renew),
    /// Ends a hold or leaves the queue. Answered by `Released` or `Gone`.
    Release {
        /// The one that the store has recorded, else 0.
        token: i64,
    },
    /// A release that leaves the rest of a `min_hold` behind, and the marker if there is one.
    Finish { marker: Option<Marker> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Acquire {
    pub mode: Mode,
    pub lease: Duration,
    /// How many are wanted. The store may give fewer, but at least one.
    pub tokens: usize,
    pub min_hold: Option<Duration>,
    pub once: bool,
    pub replay: bool,
    /// How many acquires this owner has sent before.
    pub round: u32,
    pub if_busy: IfBusy,
    /// It is sent only because the owner's place in the queue would expire.
    pub keeps_place: bool,
    /// A token that an earlier grant has recorded and no body has used, else 0.
    pub unwanted_token: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum IfBusy {
    GiveUp,
    /// Gives up too, and no call hears of it: this is a spare bid, for one more permit.
    Ignore,
    Queue,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Renew {
    /// The token for the store to record.
    pub token: i64,
    pub lease: Duration,
    /// The end of `max_hold`, past which the hold is not wanted.
    pub until: Moment,
}

impl Renew {
    /// A full lease, or just enough for a deadline at `until`.
    pub fn lease_from(&self, sent_at: Moment) -> Duration {
        let enough = (self.until - sent_at) + drift_margin(self.lease) + Duration::from_millis(1);
        self.lease.min(enough)
    }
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
        /// Whether the store keeps a place for this owner, and will wake it.
        queued: bool,
        retry_in: Duration,
    },
    /// The key has a marker.
    Done(Stored),
    /// The holders name this other number of permits.
    OtherPermits(u32),
    Renewed(Confirmation),
    /// The store does not have the hold.
    Gone,
    Revoked,
    Released,
    Failed(Fault, Reach),
}

#[derive(Debug)]
pub(crate) struct Granted {
    pub confirmation: Confirmation,
    pub tokens: Range<i64>,
    /// The token that `inspect` would show, else 0.
    pub recorded_token: i64,
    /// Until then a holder that the store has forgotten may be running. That stays true, whatever the store
    /// forgets later, for as long as this hold lasts.
    pub starts_at: Moment,
    pub novelty: Novelty,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Novelty {
    New,
    /// The owner had a hold already. The tokens are new.
    Repeat,
    /// It had one, and keeps its recorded token.
    SameToken,
}

impl Granted {
    /// A new hold, on which a body may start at once.
    pub fn new(confirmation: Confirmation, tokens: Range<i64>, recorded_token: i64) -> Self {
        Self { confirmation, tokens, recorded_token, starts_at: Moment::ALWAYS, novelty: Novelty::New }
    }
}

/// A store's word that it has a hold, and will keep it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Confirmation {
    /// When the request was sent.
    pub sent: Stamp,
    /// The hold lasts at least until then without a renewal.
    pub deadline: Moment,
    /// Until then a holder on a server that this one has replaced may be running, so no body starts or resumes.
    pub resumes_at: Moment,
}

impl Confirmation {
    pub fn until(sent: Stamp, deadline: Moment) -> Self {
        Self { sent, deadline, resumes_at: Moment::ALWAYS }
    }

    /// For a server with a clock of its own. It starts the lease after the request was sent, so
    /// counting from then is safe.
    pub fn of_lease(sent: Stamp, lease: Duration) -> Self {
        Self::until(sent, sent.at + lease.saturating_sub(drift_margin(lease)))
    }
}

/// Has an owner ask the store again: the key has passed to it, or its hold is being revoked.
#[derive(Clone, Copy, Debug)]
pub(crate) struct WakeUp {
    pub owner: Owner,
    /// The token whose hold someone wants to revoke, else 0.
    pub wanted_token: i64,
}
