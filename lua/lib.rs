//! The Redis scripts of `lock-core`. Each file is headed by its keys, arguments and reply.
//!
//! Sending a lock script twice never lets an extra holder in. They are internal to `lock-core`, whose version
//! this crate follows. [`CLAIM_DUE`] is for direct use.

macro_rules! script {
    ($($file:literal),+) => { concat!($(include_str!($file)),+) };
}

/// Reserves fencing tokens for a batch of plain acquires.
pub const TOKENS: &str = script!("clock.lua", "counter.lua", "tokens.lua");
/// Takes a lock or joins its queue.
pub const ACQUIRE: &str = script!("clock.lua", "counter.lua", "record.lua", "queue.lua", "acquire.lua");
/// Takes several permits of a semaphore.
pub const PERMITS: &str = script!("clock.lua", "counter.lua", "record.lua", "permits.lua");
/// Releases a batch of locks.
pub const RELEASE: &str =
    script!("batch.lua", "release.lua", "clock.lua", "record.lua", "queue.lua", "release_contended.lua");
/// Releases a lock that leaves a `once` marker or a `min_hold` behind.
pub const FINISH: &str = script!("clock.lua", "record.lua", "queue.lua", "finish.lua");
/// Renews a batch of locks.
pub const RENEW: &str = script!("batch.lua", "clock.lua", "record.lua", "renew.lua");
/// Reads and writes the record of a server's reign.
pub const PULSE: &str = script!("clock.lua", "pulse.lua");
/// Revokes one hold.
pub const REVOKE: &str = script!("clock.lua", "record.lua", "queue.lua", "revoke.lua");
/// Removes a `once` marker.
pub const FORGET: &str = script!("clock.lua", "forget.lua");

/// Reads and removes a range of a sorted set in one step, so that competing workers need no lock.
///
/// Its one key is the set. Its arguments are the least score, the greatest score, an offset and
/// a limit, as for `ZRANGEBYSCORE … LIMIT`. It replies with each member taken and its score.
///
/// It is not a lock script, and not safe to send twice: members whose reply is lost are gone.
pub const CLAIM_DUE: &str = script!("claim_due.lua");
