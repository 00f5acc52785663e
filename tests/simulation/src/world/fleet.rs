//! The servers, which of them are down, and who can reach whom.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use lock_checker::event::Worker;
use lock_model_server::Server as Model;

use super::server::Server;

/// Anything that has an address. Its host name is what it displays as.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Endpoint {
    Process(u8),
    Node(u8),
    Sentinel(u8),
}

impl Endpoint {
    pub const FIRST_NODE: Self = Self::Node(0);
    pub const SENTINELS: [Self; 3] = [Self::Sentinel(0), Self::Sentinel(1), Self::Sentinel(2)];
}

impl From<Worker> for Endpoint {
    fn from(worker: Worker) -> Self {
        Self::Process(worker.0)
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Process(index) => write!(formatter, "p{index}"),
            Self::Node(index) => write!(formatter, "n{index}"),
            Self::Sentinel(index) => write!(formatter, "s{index}"),
        }
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

/// Packets that would cross it are held up until it heals.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Partition {
    /// These reach only each other.
    Island(Vec<Endpoint>),
    /// The first reaches none of the others.
    Between(Endpoint, Vec<Endpoint>),
}

impl Partition {
    fn separates(&self, one: Endpoint, other: Endpoint) -> bool {
        match self {
            Self::Island(inside) => inside.contains(&one) != inside.contains(&other),
            Self::Between(first, rest) => {
                one == *first && rest.contains(&other) || other == *first && rest.contains(&one)
            }
        }
    }
}

/// How a server goes down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// Its connections close, and new ones are refused.
    Crash,
    /// Its connections stay open and silent for good, and new ones get no answer.
    PowerLoss,
}

pub struct Fleet {
    /// One that is down stays as it was, until a restart replaces it.
    pub servers: BTreeMap<Endpoint, Server>,
    pub down: BTreeMap<Endpoint, Stop>,
    pub partitions: Vec<Partition>,
    /// Where a plain URL leads.
    pub url_target: Endpoint,
}

impl Fleet {
    pub fn new(first_node: Server) -> Self {
        Self {
            servers: [(Endpoint::FIRST_NODE, first_node)].into(),
            down: BTreeMap::new(),
            partitions: Vec::new(),
            url_target: Endpoint::FIRST_NODE,
        }
    }

    pub fn server(&mut self, endpoint: Endpoint) -> &mut Server {
        self.servers.get_mut(&endpoint).expect("a server is never removed")
    }

    pub fn model(&mut self, endpoint: Endpoint) -> &mut Model {
        &mut self.server(endpoint).model
    }

    pub fn nodes(&self) -> Vec<Endpoint> {
        self.servers.keys().copied().filter(|server| matches!(server, Endpoint::Node(_))).collect()
    }

    /// Any host that is no server's own is the plain URL's.
    pub fn resolve(&self, host: &str) -> Endpoint {
        self.servers.keys().copied().find(|server| server.to_string() == host).unwrap_or(self.url_target)
    }

    /// The names that some server will still have after `time`, but for those that are meant to stay.
    pub fn lasting(&self, time: Duration) -> Vec<String> {
        self.servers.values().flat_map(|server| server.lasting(time)).collect()
    }

    pub fn is_up(&self, endpoint: Endpoint) -> bool {
        !self.down.contains_key(&endpoint)
    }

    pub fn are_separated(&self, one: Endpoint, other: Endpoint) -> bool {
        self.partitions.iter().any(|partition| partition.separates(one, other))
    }

    pub fn can_talk(&self, one: Endpoint, other: Endpoint) -> bool {
        self.is_up(one) && self.is_up(other) && !self.are_separated(one, other)
    }
}
