//! The work that a link carries.

use redis::{Cmd, Value};
use tokio::sync::oneshot;

use crate::store::{Action, Answer, Fault, Reach, Request};

/// A request on its way, with what earlier tries at sending it have shown.
#[derive(Debug)]
pub(super) struct Job {
    pub request: Request,
    pub slot: u16,
    pub form: Form,
    /// The furthest that an earlier try got.
    pub reach: Reach,
    pub resends: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Form {
    /// In one command with its like, or as a plain `SET NX PX`.
    Batched,
    /// In a script of its own.
    Alone,
    /// Alone, at the node that is importing its slot.
    Asking,
}

impl Job {
    /// Whether success counts only once a replica has it.
    pub fn needs_ack(&self) -> bool {
        !matches!(self.request.action, Action::Release { .. } | Action::Finish { marker: None })
    }

    /// Whether this answer reports such a success. A marker is written even if the lock is gone.
    pub fn wrote_what_must_last(&self, answer: &Answer) -> bool {
        match answer {
            Answer::Granted(_) | Answer::Renewed(_) => true,
            Answer::Released | Answer::Gone => matches!(self.request.action, Action::Finish { marker: Some(_) }),
            _ => false,
        }
    }

    /// Roughly how many bytes it adds to a write.
    pub fn weight(&self) -> usize {
        let stored = match &self.request.action {
            Action::Finish { marker: Some(marker) } => marker.value.as_ref().map_or(0, |value| value.len()),
            _ => 0,
        };
        self.request.key.text.len() + stored
    }
}

/// Commands that are not about holding a lock.
pub(super) struct Query {
    pub commands: Vec<Cmd>,
    pub reply: oneshot::Sender<Result<Vec<Value>, Fault>>,
}
