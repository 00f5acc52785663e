//! The integration tests.

mod claim_due;
mod connecting;
mod contract;
mod faults;
mod harness;
mod in_memory;
mod install;
mod load;
mod mixed_fleet;
mod observability;
mod send_sync;
mod service;
