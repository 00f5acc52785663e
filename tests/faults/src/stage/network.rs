//! Faults between chosen parties and chosen servers, on top of each server's proxy.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use lock_checker::event::Worker;
use lock_test_support::{Connection, Direction, Request, Server};

use super::crew::WORKERS;

/// Who opened a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Party {
    Worker(Worker),
    /// By the port that its server listens on.
    Replica(u16),
    Sentinel,
}

impl Party {
    /// Each party gives itself away at the start of a connection.
    fn announced_by(request: &Request<'_>, network: &Network) -> Option<Self> {
        if request.is("HELLO") || request.is("AUTH") {
            (0..WORKERS).map(Worker).find(|worker| request.has(&worker.user())).map(Self::Worker)
        } else if request.is("REPLCONF") && request.has("listening-port") {
            // A cluster's node names its own port, and any other its proxy's.
            let port = str::from_utf8(request.words().last()?).ok()?.parse().ok()?;
            Some(Self::Replica(network.state().behind_proxy.get(&port).copied().unwrap_or(port)))
        } else {
            (request.is("CLIENT") && request.words().last()?.starts_with(b"sentinel-")).then_some(Self::Sentinel)
        }
    }
}

/// A set of connections, present and future.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Path {
    party: Option<Party>,
    port: Option<u16>,
}

impl Path {
    pub fn from(party: Party) -> Self {
        Self { party: Some(party), port: None }
    }

    pub fn to(server: &Server) -> Self {
        Self { party: None, port: Some(server.port()) }
    }

    pub fn between(party: Party, server: &Server) -> Self {
        Self { party: Some(party), port: Some(server.port()) }
    }

    fn covers(self, link: &Link) -> bool {
        self.party.is_none_or(|party| party == link.party) && self.port.is_none_or(|port| port == link.port)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Silence,
    Hold(Direction),
    Refuse,
}

struct Link {
    party: Party,
    port: u16,
    connection: Connection,
}

impl Link {
    /// Returns whether any rule covers it.
    fn obey(&self, rules: &[(Path, Effect)]) -> bool {
        let has = |wanted| rules.iter().any(|&(path, effect)| effect == wanted && path.covers(self));
        if has(Effect::Refuse) {
            self.connection.cut();
        }
        for direction in [Direction::Requests, Direction::Replies] {
            if has(Effect::Silence) || has(Effect::Hold(direction)) {
                self.connection.hold(direction);
            } else {
                self.connection.deliver(direction);
            }
        }
        rules.iter().any(|(path, _)| path.covers(self))
    }
}

#[derive(Default)]
struct State {
    links: Vec<Link>,
    rules: Vec<(Path, Effect)>,
    /// Each server's port, by its proxy's.
    behind_proxy: HashMap<u16, u16>,
}

impl State {
    fn enforce(&mut self) {
        self.links.retain(|link| link.obey(&self.rules) || link.connection.is_open());
    }
}

#[derive(Clone, Default)]
pub struct Network(Arc<Mutex<State>>);

impl Network {
    pub fn between(servers: &[&Server]) -> Self {
        let network = Self::default();
        network.state().behind_proxy = servers.iter().map(|server| (server.proxy().port(), server.port())).collect();
        servers.iter().for_each(|server| network.watch(server));
        network
    }

    /// Cuts the server's connections, so as to see who opens each one again.
    fn watch(&self, server: &Server) {
        let (network, port) = (self.clone(), server.port());
        server.proxy().watch(move |request, connection| {
            if let Some(party) = Party::announced_by(request, &network) {
                let mut state = network.state();
                state.links.push(Link { party, port, connection: connection.clone() });
                state.enforce();
            }
        });
        server.proxy().cut();
    }

    /// Lasts until the barrier is dropped. Barriers may overlap.
    pub fn block(&self, path: Path, effect: Effect) -> Barrier<'_> {
        let mut state = self.state();
        state.rules.push((path, effect));
        state.enforce();
        Barrier { network: self, rule: (path, effect) }
    }

    pub fn each(&self, path: Path, action: impl Fn(&Connection)) {
        self.state().links.iter().filter(|link| path.covers(link)).for_each(|link| action(&link.connection));
    }

    /// Holds requests while `gather` runs, then closes the clients' side of their connections.
    /// New connections work, and the requests arrive when the caller delivers them.
    pub fn strand_requests(&self, path: Path, gather: impl FnOnce()) -> Vec<Connection> {
        let _held = self.block(path, Effect::Hold(Direction::Requests));
        gather();
        let mut state = self.state();
        let stranded = state.links.extract_if(.., |link| path.covers(link)).map(|link| link.connection);
        let stranded: Vec<_> = stranded.collect();
        drop(state);
        stranded.iter().for_each(Connection::cut_client);
        stranded
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("nothing panics with the network locked")
    }
}

#[must_use]
pub struct Barrier<'a> {
    network: &'a Network,
    rule: (Path, Effect),
}

impl Drop for Barrier<'_> {
    fn drop(&mut self) {
        let mut state = self.network.state();
        if let Some(index) = state.rules.iter().position(|rule| *rule == self.rule) {
            state.rules.remove(index);
        }
        state.enforce();
    }
}
