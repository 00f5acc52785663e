//! What a call asks of its lock, and the limits on that.

use std::fmt;
use std::time::Duration;

use super::time::{Length, drift_margin};

/// A turn lasts at most this long,
pub(crate) const TURN: Duration = Duration::from_millis(20);
/// and this many calls.
pub(crate) const TURN_CALLS: usize = 64;
pub(crate) const DEFAULT_MAX_WAITERS: usize = 100_000;

const MIN_TTL: Duration = Duration::from_millis(100);
const MAX_TTL: Duration = Duration::from_hours(24);
const MIN_SPAN: Duration = Duration::from_millis(1);
/// Ten years, as `humantime` counts them.
const MAX_SPAN: Duration = Duration::from_secs(315_576_000);
const MAX_PERMITS: u32 = 1024;

/// Who may hold a lock together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// One holder.
    Exclusive,
    /// Any number of shared holders.
    Shared,
    /// Up to this many holders, all of whom name the same number.
    Permits(u32),
}

impl Mode {
    /// Whether one more holder in this mode fits beside `count` holders in mode `held`.
    pub(crate) fn fits_beside(self, held: Self, count: usize) -> bool {
        count == 0
            || self == held
                && match self {
                    Self::Exclusive => false,
                    Self::Shared => true,
                    Self::Permits(permits) => count < permits as usize,
                }
    }

    /// The number of permits that `held` names, if this mode names another.
    pub(crate) fn disagrees_with(self, held: Self) -> Option<u32> {
        match (self, held) {
            (Self::Permits(ours), Self::Permits(theirs)) if ours != theirs => Some(theirs),
            _ => None,
        }
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exclusive => formatter.write_str("exclusive"),
            Self::Shared => formatter.write_str("shared"),
            Self::Permits(permits) => write!(formatter, "permits={permits}"),
        }
    }
}

/// What happens to a body whose lease is lost or in doubt.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnLost {
    /// Pause it while in doubt; on a loss drop it and return [`LockError::Lost`](crate::LockError::Lost).
    #[default]
    Cancel,
    /// Never pause or drop it, and return its result. It watches its [`Lease`](crate::Lease) itself.
    Finish,
}

/// The options that the store sees. Only calls on equal terms share a grant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Terms {
    pub mode: Mode,
    pub ttl: Length,
    pub once: Option<Length>,
    pub replay: bool,
    pub min_hold: Option<Length>,
    pub max_hold: Option<Length>,
}

impl Default for Terms {
    fn default() -> Self {
        Self {
            mode: Mode::Exclusive,
            ttl: Length::new(Duration::from_secs(30)),
            once: None,
            replay: false,
            min_hold: None,
            max_hold: None,
        }
    }
}

impl Terms {
    /// Whether a grant may pass from call to call without the store knowing.
    pub fn takes_turns(&self) -> bool {
        self.once.is_none() && self.min_hold.is_none() && self.max_hold.is_none()
    }

    /// The lease to ask for: a crashed holder blocks others no longer than its `max_hold`.
    pub fn lease(&self) -> Duration {
        let ttl = self.ttl.get();
        match self.max_hold.map(Length::get) {
            Some(most) => (most + drift_margin(most)).max(MIN_TTL).min(ttl),
            None => ttl,
        }
    }

    pub fn validate(&self) -> Result<(), String> {
        if !(MIN_TTL..=MAX_TTL).contains(&self.ttl.get()) {
            return Err(format!("ttl must be from 100 ms to 24 h, not {:?}", self.ttl.get()));
        }
        for (option, span) in [("once", self.once), ("min_hold", self.min_hold), ("max_hold", self.max_hold)] {
            if let Some(span) = span.map(Length::get).filter(|span| !(MIN_SPAN..=MAX_SPAN).contains(span)) {
                return Err(format!("{option} must be from 1 ms to 10 years, not {span:?}"));
            }
        }
        match (self.mode, self.min_hold.map(Length::get).zip(self.max_hold.map(Length::get))) {
            (Mode::Permits(permits), _) if !(1..=MAX_PERMITS).contains(&permits) => {
                Err(format!("permits must be from 1 to {MAX_PERMITS}, not {permits}"))
            }
            (_, Some((least, most))) if least > most => {
                Err(format!("min_hold ({least:?}) is longer than max_hold ({most:?})"))
            }
            _ => Ok(()),
        }
    }
}
