//! What the driver asks of a store, and what a store tells the driver.
//!
//! This folder is the vocabulary of all the others, and uses none of them.

mod fault;
mod info;
mod platform;
mod request;
mod terms;
mod time;

use std::any::Any;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;

pub(crate) use self::fault::{Fault, Reach};
pub use self::info::{Foreign, Holder, HolderState, LockInfo, Waiter};
pub use self::platform::{Executor, Identity, Platform, Sleep, Task};
pub(crate) use self::request::{
    Acquire, Action, Answer, Confirmation, Granted, HashedKey, IfBusy, Lane, Marker, Novelty, Owner, RESERVED, Renew,
    Request, Stored, WakeUp,
};
pub(crate) use self::terms::{DEFAULT_MAX_WAITERS, TURN, TURN_CALLS, Terms};
pub use self::terms::{Mode, OnLost};
pub use self::time::Moment;
pub(crate) use self::time::{Generation, Length, QUEUE_LIFE, RECORD_TOKEN_AFTER, SILENCE, Stamp};

/// The result of something that a store does in its own time.
pub(crate) type Later<'a, T> = Pin<Box<dyn Future<Output = T> + Send + Sync + 'a>>;

/// A place that keeps holds, queues, markers and tokens. Every store promises that:
///
/// - **Each request gets exactly one answer,** if only `Failed`. Trying again is the machine's job.
/// - **Holds on a key fit together,** as [`Mode::fits_beside`] says, and each lasts until its release or
///   the deadline of its latest [`Confirmation`].
/// - **Tokens rise.** Those of a grant are above those of every earlier grant of the key.
/// - **Queued owners are served in order of arrival.**
/// - **A request may be applied twice, or after it has failed.** Then an acquire neither ends nor revives
///   its owner's hold, a renewal creates none, and a release touches no other owner's.
/// - **A wake-up is only a hint.** If one can be lost, `Busy` says when to ask again without it.
/// - **It calls [`Events::doubt`] before any further answer** once it may have missed the loss of a hold.
/// - **If it may have forgotten a hold,** no later grant starts a body before that hold is in doubt.
/// - **It holds no lock while it calls [`Events`],** since an event may lead straight to a request. Only the two
///   methods for doubt never do.
pub(crate) trait Store: Any + Send + Sync + fmt::Debug {
    /// Called once, when [`Events`] can be delivered.
    fn start(&self) {}

    /// Hands the request back if it has an answer at once. Otherwise that goes to [`Events::answer`].
    fn send(&self, request: Request, lane: Lane, now: Stamp) -> Option<(Request, Answer)>;

    /// `Some` while the store is still looking for its servers for the first time.
    fn starting(&self) -> Option<Later<'_, ()>> {
        None
    }

    /// Fails if the store cannot be reached, or cannot keep locks.
    fn check(&self) -> Later<'_, Result<(), Fault>>;

    fn inspect<'a>(&'a self, key: &'a HashedKey) -> Later<'a, Result<LockInfo, Fault>>;

    /// Sorted by key. In the pattern `*` is any text and `?` is any one character.
    fn list<'a>(&'a self, pattern: &'a str) -> Later<'a, Result<Vec<LockInfo>, Fault>>;

    /// Has the renewals of the hold with this token answered `Revoked`, and wakes its owner.
    fn revoke<'a>(&'a self, key: &'a HashedKey, token: i64) -> Later<'a, Result<bool, Fault>>;

    /// Removes the key's marker.
    fn forget<'a>(&'a self, key: &'a HashedKey) -> Later<'a, Result<bool, Fault>>;

    /// Called by the watchdog every [`BEAT`], to look after connections.
    fn beat(&self) {}

    /// Ends its tasks and connections. No request follows.
    fn close(&self) {}
}

/// How often [`Store::beat`] is called.
pub(crate) const BEAT: std::time::Duration = std::time::Duration::from_millis(100);

/// What a store tells the driver. It may do so on any thread, and no method blocks or runs user code.
pub(crate) trait Events: Send + Sync {
    /// Read just before a request is sent, to date its [`Confirmation`].
    fn stamp(&self) -> Stamp;

    fn answer(&self, request: &Request, answer: Answer, lane: Lane, now: Stamp);

    fn wake_up(&self, key: Arc<str>, wake_up: WakeUp, lane: Lane);

    /// Whatever refused an acquire, on any key, may have passed.
    fn wake_all(&self);

    /// The store has answered this release, but may have lost it since.
    fn release_again(&self, release: &Request);

    /// Starts a new [`Generation`]: no body runs until its hold is confirmed again.
    fn doubt(&self);

    /// Has a new [`Generation`] start at `time`, in place of any time that `source` has named before.
    fn doubt_at(&self, source: Source, time: Moment);

    /// Whether any key that `is_wanted` is held, or has an acquire under way.
    fn may_hold(&self, is_wanted: &dyn Fn(&str) -> bool) -> bool;

    fn report(&self, server: String, news: ServerNews);
}

/// Tells apart the servers of one store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Source(pub u64);

/// What an operator should know about a server.
#[derive(Debug)]
pub(crate) enum ServerNews {
    Disconnected(Fault),
    Reconnected,
    Replaced,
    Evicting,
    /// What it does not reveal, and what follows from that.
    BlindSpot(String),
}
