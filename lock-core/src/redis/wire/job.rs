//! The work that a link carries.

use std::time::Duration;

use redis::{Cmd, Value};
use tokio::sync::oneshot;

use crate::store::{Action, Fault, Reach, Request};

/// A request on its way, with what earlier tries at sending it have shown.
#[derive(Debug)]
pub(crate) struct Job {
    pub request: Request,
    pub slot: u16,
    pub form: Form,
    /// The furthest that an earlier try got.
    pub reach: Reach,
    pub resends: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    /// In one command with its like, or as a plain `SET NX PX`.
    Batched,
    /// In a script of its own.
    Alone,
    /// Alone, at the node that is importing its slot.
    Asking,
}

impl Job {
    pub fn writes_marker(&self) -> bool {
        matches!(self.request.action, Action::Finish { marker: Some(_) })
    }

    /// Whether its answer may well be a grant or a renewal. A waiter that `is_woken` gets its key by a wake-up.
    pub fn is_likely_to_confirm(&self, is_woken: bool) -> bool {
        match self.request.action {
            Action::Acquire(acquire) => !(acquire.keeps_place && is_woken),
            Action::Renew(_) => true,
            Action::Release { .. } | Action::Finish { .. } => false,
        }
    }

    /// Roughly how many bytes it adds to a round trip.
    pub fn weight(&self) -> usize {
        let stored = match &self.request.action {
            Action::Finish { marker: Some(marker) } => marker.value.as_ref().map_or(0, |value| value.len()),
            // The reply may be a large stored result. Too many of those at once break the connection.
            Action::Acquire(acquire) if acquire.replay => 32 << 10,
            _ => 0,
        };
        self.request.key.text.len() + stored
    }
}

/// Commands that are not about holding a lock.
pub(crate) struct Query {
    pub commands: Vec<Cmd>,
    /// The timeout of a WAIT among them.
    pub blocks_for: Duration,
    pub reply: oneshot::Sender<Result<Vec<Value>, Fault>>,
}
