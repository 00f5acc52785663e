//! Whether a server may be given locks, and what a write there needs before it counts. No I/O.

pub(crate) mod health;
pub(crate) mod info;
pub(crate) mod replication;
pub(crate) mod shards;
