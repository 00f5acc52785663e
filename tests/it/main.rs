//! The integration tests.

mod connecting;
mod contract;
mod faults;
mod harness;
mod in_memory;
mod install;
mod load;
mod send_sync;
