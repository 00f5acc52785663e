//! A Redis lock for Rust services, in one attribute.
//!
//! ```no_run
//! use lock_core::{LockError, Locker, distributed_lock};
//!
//! #[distributed_lock(key = "appoint:<live_id>:<uid>", ttl = "5s")]
//! async fn appoint(live_id: u64, uid: u64) -> Result<(), LockError> {
//!     // No other call with this live_id and uid is running, on any machine.
//!     Ok(())
//! }
//!
//! #[tokio::main]
//! async fn main() -> Result<(), LockError> {
//!     Locker::connect("redis://127.0.0.1:6379").await?.install()?; // or set LOCK_REDIS_URL
//!     appoint(7, 42).await
//! }
//! ```
//!
//! The lock is renewed for as long as the body runs, and the body is dropped if the lock is
//! lost. **`ttl` never turns renewal off**: it is only how long a crashed holder blocks others.
//!
//! | to | see |
//! | --- | --- |
//! | lock a function | [`macro@distributed_lock`] |
//! | lock a block, or hold a guard | [`Locker::lock`], [`Lock`], [`key!`] |
//! | read the fencing token | [`current`], [`Lease`] |
//! | handle a refusal or a loss | [`LockError`] |
//! | test without Redis | [`Locker::in_memory`], [`Controls`] |
//!
//! The features are `tls` (on by default), `serde` for `replay`, and `metrics`.

// In the order in which a call passes through them.
mod locker;

mod context;

mod key;

mod lock;

pub mod kind;

mod terms;

mod call;

mod lease;

mod guard;

mod engine;

mod table;

mod store;

mod net;

mod watchdog;

// What all of those lean on.
mod builder;
mod clock;
mod controls;
mod error;
mod home;
mod inspect;
mod observe;
mod settings;
mod timing;

#[doc(hidden)]
#[path = "private.rs"]
pub mod __private;

pub use lock_macros::distributed_lock;

pub use crate::builder::Builder;
pub use crate::context::{DefaultGuard, current};
pub use crate::controls::{Controls, Simulated};
pub use crate::error::LockError;
pub use crate::guard::Guard;
pub use crate::inspect::{Foreign, Holder, HolderState, LockInfo, Waiter};
pub use crate::key::Key;
pub use crate::lease::Lease;
pub use crate::lock::Lock;
pub use crate::locker::Locker;
pub use crate::settings::Credentials;
pub use crate::terms::{Mode, OnLost};

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}
