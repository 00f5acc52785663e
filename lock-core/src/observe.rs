//! Every span, event and metric about calls. docs/observability.md lists them.

use std::time::Duration;

use tracing::Span;

use crate::LockError;
use crate::store::Fault;
use crate::table::{Loss, Seat};

const TARGET: &str = "lock_core";

/// The labels of a call. Never the rendered key, of which there is no end.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Site {
    pub function: &'static str,
    pub template: &'static str,
}

/// Something that befell a hold in the background.
#[derive(Debug)]
pub(crate) enum Notice {
    Renewed,
    RenewalFailed(Fault),
    LongHold(Duration),
    Lost(Loss),
}

impl Notice {
    pub fn report(self, seat: &Seat) {
        let (key, function) = (&seat.key.text, seat.site.function);
        match self {
            Self::Renewed => {
                tracing::trace!(target: TARGET, ?key, function, "lease renewed");
                seat.site.count("lock_renewals_total", "renewed");
            }
            Self::RenewalFailed(fault) => {
                tracing::debug!(target: TARGET, ?key, function, cause = ?fault.cause(), "renewal failed");
                seat.site.count("lock_renewals_total", "failed");
            }
            Self::LongHold(held) => tracing::warn!(target: TARGET, ?key, function, ?held, "lock held unusually long"),
            Self::Lost(cause) => tracing::debug!(target: TARGET, ?key, function, %cause, "lease ended"),
        }
    }
}

/// How a call that got its lock ended.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Outcome {
    Succeeded,
    Failed,
    Dropped,
    Lost(Loss),
}

impl Site {
    pub fn wait_span(self, key: &str) -> Span {
        tracing::debug_span!(target: TARGET, "lock_wait", ?key, function = self.function)
    }

    pub fn acquired(self, key: &str, token: i64, waited: Duration) -> Span {
        tracing::debug!(target: TARGET, ?key, function = self.function, token, ?waited, "lock acquired");
        self.time("lock_wait_seconds", waited);
        tracing::debug_span!(target: TARGET, "lock_hold", ?key, function = self.function, token)
    }

    pub fn refused(self, error: &LockError, waited: Duration) {
        tracing::debug!(target: TARGET, function = self.function, ?waited, %error, "lock not acquired");
        self.time("lock_wait_seconds", waited);
        let outcome = match error {
            LockError::Busy { .. } => "busy",
            LockError::Unavailable { .. } | LockError::Lost { .. } => "unavailable",
            LockError::AlreadyDone { .. } => "already_done",
            LockError::ShuttingDown => "shutting_down",
            LockError::Invalid { .. } => "invalid",
        };
        self.count("lock_calls_total", outcome);
    }

    pub fn ended(self, key: &str, outcome: Outcome, held: Duration) {
        let label = match outcome {
            Outcome::Succeeded => "ok",
            Outcome::Failed => "error",
            Outcome::Dropped => "dropped",
            Outcome::Lost(_) => "lost",
        };
        match outcome {
            Outcome::Lost(cause) => {
                tracing::warn!(target: TARGET, ?key, function = self.function, ?held, %cause, "lock lost")
            }
            _ => {
                tracing::debug!(target: TARGET, ?key, function = self.function, ?held, outcome = label, "lock released")
            }
        }
        self.time("lock_hold_seconds", held);
        self.count("lock_calls_total", label);
    }
}

#[cfg(feature = "metrics")]
impl Site {
    fn count(self, name: &'static str, outcome: &'static str) {
        metrics::counter!(name, "function" => self.function, "key" => self.template, "outcome" => outcome).increment(1);
    }

    fn time(self, name: &'static str, duration: Duration) {
        metrics::histogram!(name, "function" => self.function, "key" => self.template).record(duration);
    }
}

#[cfg(not(feature = "metrics"))]
impl Site {
    fn count(self, _name: &str, _outcome: &str) {
        let _ = self.template;
    }

    fn time(self, _name: &str, _duration: Duration) {}
}

pub(crate) fn disconnected(server: &dyn std::fmt::Display, fault: &Fault) {
    tracing::warn!(target: TARGET, %server, cause = ?fault.cause(), "connection lost");
}

pub(crate) fn reconnected(server: &dyn std::fmt::Display) {
    tracing::info!(target: TARGET, %server, "reconnected");
    #[cfg(feature = "metrics")]
    metrics::counter!("lock_reconnects_total").increment(1);
}

pub(crate) fn primary_replaced(server: &dyn std::fmt::Display) {
    tracing::info!(target: TARGET, %server, "no longer a primary");
}

pub(crate) fn eviction_unchecked(server: &dyn std::fmt::Display) {
    tracing::warn!(target: TARGET, %server, "INFO is denied, so whether this server may evict locks is unknown");
}
