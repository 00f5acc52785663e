//! Time as a plain value, and the durations that the machine and the stores agree on.

use std::num::NonZeroU64;
use std::ops::{Add, Sub};
use std::time::Duration;

/// How long a place in a store's queue lasts unless refreshed. `record.lua` has the same number.
pub(crate) const QUEUE_LIFE: Duration = Duration::from_millis(750);
/// A hold whose token the store does not know is renewed after this long, which records it.
pub(crate) const RECORD_TOKEN_AFTER: Duration = Duration::from_millis(250);
/// A connection that answers nothing for this long is broken.
pub(crate) const SILENCE: Duration = Duration::from_secs(1);

/// Counts the times that a locker may have missed a loss. A hold that was confirmed in an earlier one is in doubt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Generation(pub u64);

/// When something happened.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stamp {
    pub at: Moment,
    pub generation: Generation,
}

/// Nanoseconds on a locker's monotonic clock. Arithmetic saturates, so "never" stays never.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(pub i64);

impl Moment {
    /// After every other moment.
    pub const NEVER: Self = Self(i64::MAX);

    /// Before every other moment.
    pub(crate) const ALWAYS: Self = Self(i64::MIN);

    pub(crate) fn round_down(self, grid: Duration) -> Self {
        Self(self.0 - self.0.rem_euclid(nanos(grid)))
    }
}

fn nanos(duration: Duration) -> i64 {
    i64::try_from(duration.as_nanos()).unwrap_or(i64::MAX)
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        if duration.as_secs() > u64::from(u32::MAX) {
            Self::NEVER
        } else {
            Self(self.0.saturating_add(nanos(duration)))
        }
    }
}

impl Sub<Duration> for Moment {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(nanos(duration)))
    }
}

impl Sub for Moment {
    type Output = Duration;

    /// Zero if `earlier` is in fact later.
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0).try_into().unwrap_or(0))
    }
}

/// A duration in half the space, `Option` included: every held lock keeps several.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Length(NonZeroU64);

impl Length {
    pub fn new(duration: Duration) -> Self {
        Self(NonZeroU64::MIN.saturating_add(nanos(duration).unsigned_abs()))
    }

    pub fn get(self) -> Duration {
        Duration::from_nanos(self.0.get() - 1)
    }
}

/// Covers clocks that run at different rates, the server's rounding and a late timer.
pub(crate) fn drift_margin(lease: Duration) -> Duration {
    lease / 50 + Duration::from_millis(10)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endless_wait_never_ends_whenever_it_starts() {
        assert_eq!(Moment(-5) + Duration::MAX, Moment::NEVER);
        assert_eq!(Moment(5) + Duration::MAX, Moment::NEVER);
    }
}
