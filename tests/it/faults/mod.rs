//! Faults in the network, the server, other processes and the runtime, on a server for each test.

mod crashes;
mod exit;
mod forks;
mod handover;
mod late_messages;
mod logins;
mod network;
mod observers;
mod restart;
mod runtimes;

use lock_test_support::{Proxy, Request};

use crate::harness::{Locker, Server, connect};

/// A server with two clients, of which only `locker` comes through the proxy.
struct Rig {
    locker: Locker,
    rival: Locker,
    proxy: Proxy,
    server: Server,
}

impl Rig {
    async fn start() -> Self {
        let server = Server::start();
        let proxy = Proxy::to(server.port());
        let (locker, rival) = (connect(proxy.url()).await, connect(server.url()).await);
        // Opens this runtime's connections before any fault is set.
        for locker in [&locker, &rival] {
            crate::harness::take_promptly(locker, "warm-up").await;
        }
        Self { locker, rival, proxy, server }
    }

    fn key_exists(&self) -> bool {
        self.server.query(&["EXISTS", "lock:k"])
    }
}

/// Whether a request acquires, renews or releases the key `k`.
fn names_the_key(request: &Request) -> bool {
    request.has("lock:k")
}
mod wakers;
