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

// Each layer uses only those after it, and the two stores use only `store`. See docs/architecture.md.
mod api;

mod call;

mod driver;

mod machine;

mod store;

mod memory;
mod redis;

#[doc(hidden)]
#[path = "api/private.rs"]
pub mod __private;
#[doc(hidden)]
#[path = "api/simulation.rs"]
pub mod __simulation;

pub use lock_macros::distributed_lock;

pub use crate::api::builder::Builder;
pub use crate::api::context::{DefaultGuard, current};
pub use crate::api::controls::{Controls, Simulated};
pub use crate::api::error::LockError;
pub use crate::api::guard::Guard;
pub use crate::api::key::Key;
pub use crate::api::kind;
pub use crate::api::lease::Lease;
pub use crate::api::lock::Lock;
pub use crate::api::locker::Locker;
pub use crate::redis::{Credentials, TlsVerify};
pub use crate::store::{Foreign, Holder, HolderState, LockInfo, Mode, OnLost, Waiter};

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}
