//! A small Redis for simulations: bytes and a time go in, bytes come out, and nothing else has any effect.
//!
//! It has the commands that a locker sends outside a cluster, and runs scripts in a real Lua 5.1.
//! Where versions of Redis differ it follows 7.0, except that a WAIT covers only its own connection's
//! writes, as from 7.2. All values are strings, any login is accepted, and all databases are the same one.
//!
//! ```
//! use std::time::Duration;
//!
//! let now = Duration::from_secs(1_800_000_000);
//! let mut server = lock_model_server::Server::new(now);
//! let client = server.connect();
//! server.receive(client, b"*1\r\n$4\r\nPING\r\n", now);
//! assert_eq!(server.take_output(), [(client, b"+PONG\r\n".to_vec())]);
//! ```

mod channels;
mod command;
mod connection;
mod database;
mod glob;
mod info;
mod keyspace;
mod replication;
mod reply;
mod request;
mod script;
mod sentinel;
mod server;

pub use connection::ClientId;
pub use keyspace::Entry;
pub use replication::{Position, Replica, Snapshot};
pub use sentinel::View;
pub use server::Server;

/// The port of every data node.
pub const PORT: u16 = 6379;
/// The port of every Sentinel.
pub const SENTINEL_PORT: u16 = 26379;
