//! Every span, event and metric. docs/observability.md lists them.
//!
//! Each runs user code, so none is called on the thread that renews, and a panic in one goes no further.

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use tracing::level_filters::LevelFilter;
use tracing::{Span, debug, debug_span, info, trace, warn};

use crate::machine::{HoldNews, Loss, Notice, Site};
use crate::store::ServerNews;

const TARGET: &str = "lock_core";

/// `None` if the code panicked, which the panic hook has reported.
pub(super) fn shielded<R>(user_code: impl FnOnce() -> R) -> Option<R> {
    catch_unwind(AssertUnwindSafe(user_code)).ok()
}

/// A span, if a subscriber wants it.
pub(crate) struct CallSpan(Option<Box<Span>>);

impl CallSpan {
    fn new(make: impl FnOnce() -> Span) -> Self {
        Self(shielded(make).filter(|span| !span.is_disabled()).map(Box::new))
    }

    pub fn in_scope<R>(&self, code: impl FnOnce() -> R) -> R {
        struct Entered<'a>(Option<tracing::span::Entered<'a>>);

        impl Drop for Entered<'_> {
            fn drop(&mut self) {
                shielded(|| self.0.take().map(drop));
            }
        }

        let _entered = Entered(self.0.as_ref().and_then(|span| shielded(|| span.enter())));
        code()
    }
}

impl Drop for CallSpan {
    fn drop(&mut self) {
        shielded(|| self.0.take().map(drop));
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

pub(crate) fn waiting(site: Site, key: &str) -> CallSpan {
    CallSpan::new(|| debug_span!(target: TARGET, "lock_wait", ?key, function = site.function))
}

pub(crate) fn acquired(site: Site, key: &str, token: i64, waited: Duration) -> CallSpan {
    let function = site.function;
    shielded(|| debug!(target: TARGET, ?key, function, token, ?waited, "lock acquired"));
    record_time(site, "lock_wait_seconds", waited);
    CallSpan::new(|| debug_span!(target: TARGET, "lock_hold", ?key, function, token))
}

pub(crate) fn refused(site: Site, error: &dyn Display, outcome: &'static str, waited: Duration) {
    shielded(|| debug!(target: TARGET, function = site.function, ?waited, %error, "lock not acquired"));
    record_time(site, "lock_wait_seconds", waited);
    count(site, "lock_calls_total", outcome);
}

pub(crate) fn ended(site: Site, key: &str, outcome: Outcome, held: Duration) {
    let function = site.function;
    let label = match outcome {
        Outcome::Succeeded => "ok",
        Outcome::Failed => "error",
        Outcome::Dropped => "dropped",
        Outcome::Lost(_) => "lost",
    };
    shielded(|| match outcome {
        Outcome::Lost(cause) => warn!(target: TARGET, ?key, function, ?held, %cause, "lock lost"),
        _ => debug!(target: TARGET, ?key, function, ?held, outcome = label, "lock released"),
    });
    record_time(site, "lock_hold_seconds", held);
    count(site, "lock_calls_total", label);
}

/// Whether anyone may be listening for renewals. It runs no user code.
pub(super) fn wants_renewals() -> bool {
    cfg!(feature = "metrics") || LevelFilter::current() == LevelFilter::TRACE
}

pub(super) fn hold_news(Notice { key, site, news }: &Notice) {
    let function = site.function;
    shielded(|| match news {
        HoldNews::Renewed => trace!(target: TARGET, ?key, function, "lease renewed"),
        HoldNews::RenewalFailed(fault) => {
            debug!(target: TARGET, ?key, function, cause = ?fault.cause(), "renewal failed")
        }
        HoldNews::Long(held) => warn!(target: TARGET, ?key, function, ?held, "lock held unusually long"),
        HoldNews::Lost(cause) => debug!(target: TARGET, ?key, function, %cause, "lease ended"),
    });
    match news {
        HoldNews::Renewed => count(*site, "lock_renewals_total", "renewed"),
        HoldNews::RenewalFailed(_) => count(*site, "lock_renewals_total", "failed"),
        HoldNews::Long(_) | HoldNews::Lost(_) => {}
    }
}

pub(super) fn server_news(server: &str, news: &ServerNews) {
    shielded(|| match news {
        ServerNews::Disconnected(fault) => warn!(target: TARGET, %server, cause = ?fault.cause(), "connection lost"),
        ServerNews::Reconnected => info!(target: TARGET, %server, "reconnected"),
        ServerNews::Replaced => info!(target: TARGET, %server, "no longer a primary"),
        ServerNews::Evicting => {
            warn!(target: TARGET, %server, "the server is evicting keys, so locks are delayed; give it more memory")
        }
        ServerNews::BlindSpot(what) => warn!(target: TARGET, %server, %what, "the server cannot be fully checked"),
    });
    #[cfg(feature = "metrics")]
    if matches!(news, ServerNews::Reconnected) {
        shielded(|| metrics::counter!("lock_reconnects_total").increment(1));
    }
}

pub(super) fn reports_dropped(count: u64) {
    shielded(|| warn!(target: TARGET, count, "reports dropped, because the subscriber or recorder is too slow"));
}

#[cfg(feature = "metrics")]
fn count(Site { function, template }: Site, name: &'static str, outcome: &'static str) {
    shielded(|| metrics::counter!(name, "function" => function, "key" => template, "outcome" => outcome).increment(1));
}

#[cfg(feature = "metrics")]
fn record_time(Site { function, template }: Site, name: &'static str, duration: Duration) {
    shielded(|| metrics::histogram!(name, "function" => function, "key" => template).record(duration));
}

#[cfg(not(feature = "metrics"))]
fn count(site: Site, _name: &str, _outcome: &str) {
    let _ = site.template;
}

#[cfg(not(feature = "metrics"))]
fn record_time(_site: Site, _name: &str, _duration: Duration) {}
