//! The machine alone: a test plays the calls, the store and the clock.

mod bids;
mod delays;
mod grants;
mod permits;
mod releases;
mod rig;
mod timing;
mod waiters;
