//! One call: it takes its keys, has its body polled while the lease holds, and gives the keys up.

mod acquire;
mod ambient;
mod frame;
mod holding;
mod reentry;
mod seats;
mod wait;
mod watcher;

pub(crate) use self::acquire::{MAX_KEYS, Order, Reentry, acquire};
pub(crate) use self::ambient::Ambient;
pub(crate) use self::frame::Frame;
pub(crate) use self::holding::{Holding, Lost};
pub(crate) use self::watcher::Watcher;
