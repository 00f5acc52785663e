//! What users name. It checks their input, chooses the store, and turns what goes wrong into `LockError`.

mod admin;
pub(crate) mod builder;
pub(crate) mod context;
pub(crate) mod controls;
pub(crate) mod error;
pub(crate) mod guard;
pub(crate) mod key;
pub mod kind;
pub(crate) mod lease;
pub(crate) mod lock;
pub(crate) mod locker;
mod plan;
mod run;
