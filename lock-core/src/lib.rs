//! A Redis lock for Rust services, in one attribute.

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
