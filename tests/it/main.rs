//! The integration tests.

mod attribute;
mod attribute_drop_order;
mod attribute_signatures;
mod backlog;
mod claim_due;
mod connecting;
mod contract;
mod deployment;
mod faults;
mod harness;
mod in_memory;
mod install;
mod keys;
mod layers;
mod load;
mod mixed_fleet;
mod observability;
mod scripts;
mod send_sync;
mod service;
mod topology;
mod ui;
