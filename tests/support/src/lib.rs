//! Throwaway Redis servers, child processes and a fault proxy, for tests, examples and benchmarks.
//!
//! Everything listens on loopback, blocks instead of awaiting, so that it needs no runtime, and
//! stops when it is dropped or this process dies. Set-up that fails panics with the cause, and a
//! server that a panic drops prints the end of its log.
//!
//! The server program is `$LOCK_TEST_SERVER`, else `redis-server` or `valkey-server` from `PATH`.
//!
//! ```
//! use lock_test_support::{Proxy, Server};
//!
//! let server = Server::start();
//! let proxy = Proxy::to(server.port());
//! let mut client = redis::Client::open(proxy.url())?.get_connection()?;
//! redis::cmd("SET").arg("greeting").arg("hello").exec(&mut client)?;
//! assert_eq!(server.query::<String>(&["GET", "greeting"]), "hello");
//!
//! proxy.cut();
//! assert!(redis::cmd("PING").exec(&mut client).is_err());
//! # Ok::<(), redis::RedisError>(())
//! ```

mod child;
mod cluster;
mod haproxy;
mod log;
mod port;
mod process;
mod proxy;
mod sentinel;
mod server;
mod wait;

pub use child::Child;
pub use cluster::{Cluster, Migration};
pub use haproxy::HaProxy;
pub use port::Port;
pub use proxy::{Connection, Direction, Fault, Isolation, Proxy, Request, Trap};
pub use sentinel::Sentinel;
pub use server::{Server, ServerConfig};
pub use wait::{PATIENCE, wait_for, wait_until};

/// Locks through poison, so that one failed test does not fail those that share its servers.
fn locked<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
