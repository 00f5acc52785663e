//! The times that the checks allow. Each comes from `docs/guarantees.md` or `docs/architecture.md`.

use std::time::Duration;

use lock_checker::check::Clocks;

/// To connect, log in, subscribe, load a script and use it, with a few to spare.
pub const FEW_ROUND_TRIPS: u32 = 12;
/// The server's rounding, and the time that polls take.
pub const ROUNDING: Duration = Duration::from_millis(4);
/// A waiter that cannot be woken asks at least this often.
pub const POLL_WITHOUT_PUSH: Duration = Duration::from_millis(150);
/// One that can be asks twice in a queue entry's life. That is how it learns of an expiry.
pub const POLL: Duration = Duration::from_millis(375);
/// The longest pause before a new connection.
pub const RECONNECT_PAUSE: Duration = Duration::from_millis(70);
/// The longest pause before a request is sent again.
pub const RETRY_PAUSE: Duration = Duration::from_millis(160);
/// A connection that is silent for this long is broken.
pub const SILENCE: Duration = Duration::from_secs(1);
/// Waiters that are dead, frozen or unanswered delay a live one by no more.
pub const ABSENT_WAITERS: Duration = Duration::from_secs(1);
/// A process that finds no replica keeps the key from others for no longer.
pub const UNACKNOWLEDGED_GRANT: Duration = Duration::from_secs(2);
/// A pulse that waits for a stopped replica holds up the library's connection for this long.
pub const PULSE_WAIT: Duration = Duration::from_millis(50);
/// And for this long after an outage, when the process is no longer fresh.
pub const PATIENT_PULSE_WAIT: Duration = Duration::from_millis(400);
/// A shutdown returns this long after its grace period at the latest.
pub const SHUTDOWN_PATIENCE: Duration = Duration::from_secs(3);
/// A body runs for no longer after its process has last seen its server to be the primary.
pub const FRESH: Duration = Duration::from_millis(1500);
/// From when the authority names a primary that can be reached, until calls succeed on it.
pub const RECOVERY: Duration = Duration::from_millis(2500);
/// A missing replica delays a call or a body by no more.
pub const REPLICA_DELAY: Duration = Duration::from_secs(2);
/// A process is silent this long after its last call.
pub const SETTLING: Duration = Duration::from_secs(1);
/// Pulses go on for this long after a release that some replica may lack.
pub const UNACKNOWLEDGED_RELEASE: Duration = Duration::from_secs(5);
pub const TURN: Duration = Duration::from_millis(20);
pub const TURN_CALLS: usize = 64;

/// How long `time` can take on a slow clock.
pub fn at_most(time: Duration) -> Duration {
    time + Clocks::Drifting.error(time)
}

/// How long `time` can take on a fast clock.
pub fn at_least(time: Duration) -> Duration {
    time - Clocks::Drifting.error(time)
}

/// What a holder keeps between its deadline and the end of its lease.
pub fn drift_margin(lease: Duration) -> Duration {
    lease / 50 + Duration::from_millis(10)
}

/// The stall that any lease outlasts: what is left of it when a renewal is due.
pub fn survivable(lease: Duration) -> Duration {
    at_least((lease - drift_margin(lease)) * 2 / 3) - ROUNDING
}
