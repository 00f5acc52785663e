//! Instants, and the timing decisions, which are pure functions of them.

use std::num::NonZeroU64;
use std::ops::{Add, Sub};
use std::time::Duration;

/// A process passes a grant among its own calls for at most this long,
pub(crate) const TURN: Duration = Duration::from_millis(20);
/// and this many calls.
pub(crate) const TURN_CALLS: usize = 64;
/// How long a queue entry lasts in Redis unless refreshed. `record.lua` has the same number.
pub(crate) const QUEUE_LIFE: Duration = Duration::from_millis(750);
/// A hold that lasts this long is renewed, which records its token for `inspect`.
pub(crate) const FIRST_RENEWAL: Duration = Duration::from_millis(250);
/// A grant that came by push has a short lease, so it is renewed as soon as its turn is over.
pub(crate) const FIRST_RENEWAL_AFTER_PUSH: Duration = Duration::from_millis(25);
/// A connection that answers nothing for this long is broken.
pub(crate) const SILENCE: Duration = Duration::from_secs(1);

/// Nanoseconds on a locker's monotonic clock. Arithmetic saturates, so "never" stays never.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Moment(pub i64);

impl Moment {
    pub const NEVER: Self = Self(i64::MAX);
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

/// The server starts a lease after the request was sent, so counting from then is safe.
pub(crate) fn deadline(sent_at: Moment, lease: Duration) -> Moment {
    sent_at + lease.saturating_sub(drift_margin(lease))
}

/// A third of the way through the lease, rounded down to a grid so that renewals form batches.
pub(crate) fn renewal(sent_at: Moment, lease: Duration) -> Moment {
    let due = sent_at + lease / 3;
    let grid = nanos(if lease < Duration::from_secs(1) { Duration::from_millis(1) } else { TURN });
    Moment(due.0 - due.0.rem_euclid(grid))
}

fn doubled(first: Duration, times: u32) -> Duration {
    first * (1 << times.min(20))
}

/// The pause before a failed request is sent again.
pub(crate) fn retry_pause(failures: u32) -> Duration {
    doubled(Duration::from_millis(10), failures).min(Duration::from_millis(160))
}

/// The pause between clean-ups after an acquire that may still be on its way to the server.
pub(crate) fn clean_up_pause(repeats: u32, lease: Duration) -> Duration {
    doubled(Duration::from_millis(50), repeats).min((lease / 30).max(Duration::from_millis(500)))
}

/// How long a woken waiter has to take up its turn. It doubles with each lapse, so that a
/// runtime which is merely overloaded still makes progress.
pub(crate) fn take_up_time(lapses: u32) -> Duration {
    doubled(Duration::from_millis(250), lapses)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_lease_is_renewed_before_its_deadline_which_is_before_its_end(
            sent_at in -(1_i64 << 50)..1 << 50,
            lease in 100_u64..=86_400_000,
        ) {
            let (sent_at, lease) = (Moment(sent_at), Duration::from_millis(lease));
            prop_assert!(sent_at + lease / 4 < renewal(sent_at, lease));
            prop_assert!(renewal(sent_at, lease) + lease / 2 < deadline(sent_at, lease));
            prop_assert!(deadline(sent_at, lease) + Duration::from_millis(10) < sent_at + lease);
        }
    }

    #[test]
    fn an_endless_wait_never_ends_whenever_it_starts() {
        assert_eq!(Moment(-5) + Duration::MAX, Moment::NEVER);
        assert_eq!(Moment(5) + Duration::MAX, Moment::NEVER);
    }
}
