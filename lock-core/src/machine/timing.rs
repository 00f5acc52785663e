//! How long the machine waits, and when it renews.

use std::time::Duration;

use crate::store::{Confirmation, Moment, TURN};

/// A third of the way to the deadline, rounded down to a grid so that renewals form batches.
pub(super) fn renewal(Confirmation { sent, deadline, .. }: Confirmation) -> Moment {
    if deadline == Moment::NEVER {
        return Moment::NEVER;
    }
    let validity = deadline - sent.at;
    let grid = if validity.as_millis() < 900 { Duration::from_millis(1) } else { TURN };
    (sent.at + validity / 3).round_down(grid)
}

/// Whether a grant has come with so little of its lease left that a body would only start to be dropped.
pub(super) fn is_too_late(Confirmation { sent, deadline, .. }: Confirmation, now: Moment) -> bool {
    deadline - now <= (deadline - sent.at) / 10
}

/// When an owner that has the key, but may not run before `starts_at`, asks again. The store may know better by then.
pub(super) fn repeat_while_delayed(confirmation: Confirmation, starts_at: Moment, now: Moment) -> Moment {
    renewal(confirmation).min(starts_at).min(now + Duration::from_millis(300))
}

fn doubled(first: Duration, times: u32) -> Duration {
    first * (1 << times.min(20))
}

/// The pause before a failed request is sent again.
pub(super) fn retry_pause(failures: u32) -> Duration {
    doubled(Duration::from_millis(10), failures).min(Duration::from_millis(160))
}

/// The longest pause before a bid that has given way tries again. Each try that fails leaves one more
/// release to repeat, so this has no ceiling.
pub(super) fn give_way_pause(times_given_way: u32) -> Duration {
    doubled(Duration::from_millis(250), times_given_way)
}

/// The pause between releases for an owner whose acquire may still be on its way to the store.
pub(super) fn repeat_pause(repeats: u32, lease: Duration) -> Duration {
    doubled(Duration::from_millis(50), repeats).min((lease / 30).max(Duration::from_millis(500)))
}

/// How long a woken waiter has to show that it is still being polled. It doubles each time that
/// it is passed over, so that a runtime which is merely overloaded still makes progress.
pub(super) fn take_up_time(times_passed_over: u32) -> Duration {
    doubled(Duration::from_millis(250), times_passed_over)
}
