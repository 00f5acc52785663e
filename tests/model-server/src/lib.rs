//! A small Redis for simulations: bytes and a time go in, bytes come out, and nothing else has any effect.
//!
//! It has the commands that a locker sends to a standalone server, and runs scripts in a real Lua 5.1.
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
mod server;

pub use connection::ClientId;
pub use keyspace::Entry;
pub use replication::Replica;
pub use server::Server;
