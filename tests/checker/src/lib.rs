//! The history that the fault test and the simulation record, and the checker that reads it.

#![allow(missing_docs, reason = "most of it is plain data, whose names say all")]

pub mod check;
pub mod event;
pub mod key;
pub mod report;
