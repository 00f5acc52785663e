//! The Redis store: a request is routed to a node, queued on a link, and sent in a batch.

// Each uses only those after it.
mod revoke;

mod admin;

mod topology;

mod conn;

mod trust;

mod wire;

mod config;

use std::fmt;
use std::sync::{Arc, Weak};

use self::admin::Admin;
pub use self::config::{Credentials, TlsVerify};
pub(crate) use self::config::{Login, Settings};
use self::conn::Shared;
pub(crate) use self::conn::{Dialer, Tcp};
pub use self::conn::{Network, Stream};
use self::topology::Topology;
use self::wire::job::{Form, Job};
use crate::store::{
    Action, Answer, Events, Fault, HashedKey, Lane, Later, LockInfo, Platform, Reach, Request, Stamp, Store,
};

pub(crate) struct RedisStore {
    shared: Arc<Shared>,
    topology: Arc<Topology>,
}

impl RedisStore {
    pub fn new(settings: Settings, dialer: Dialer, platform: Arc<dyn Platform>, events: Weak<dyn Events>) -> Self {
        let shared = Arc::new(Shared::new(settings, dialer, platform, events));
        Self { topology: Topology::new(shared.clone()), shared }
    }

    fn admin(&self) -> Admin<'_> {
        Admin { shared: &self.shared, topology: &self.topology }
    }
}

impl Store for RedisStore {
    fn start(&self) {
        self.topology.start();
    }

    fn send(&self, request: Request, lane: Lane, _now: Stamp) -> Option<(Request, Answer)> {
        // A caller's runtime may stall, which must not cost a lease.
        let lane = if matches!(request.action, Action::Renew(_)) { Lane::Library } else { lane };
        let slot = self.shared.layout.slot(&request.key.text);
        let job = Job { request, slot, form: Form::Batched, reach: Reach::Unsent, resends: 0 };
        self.topology.send(job, self.topology.primary(slot), lane)
    }

    fn starting(&self) -> Option<Later<'_, ()>> {
        let discovery = &self.topology.discovery;
        if discovery.is_ready() { None } else { Some(Box::pin(discovery.ready())) }
    }

    fn check(&self) -> Later<'_, Result<(), Fault>> {
        Box::pin(self.admin().check())
    }

    fn inspect<'a>(&'a self, key: &'a HashedKey) -> Later<'a, Result<LockInfo, Fault>> {
        Box::pin(self.admin().inspect(&key.text))
    }

    fn list<'a>(&'a self, pattern: &'a str) -> Later<'a, Result<Vec<LockInfo>, Fault>> {
        Box::pin(self.admin().list(pattern))
    }

    fn revoke<'a>(&'a self, key: &'a HashedKey, token: i64) -> Later<'a, Result<bool, Fault>> {
        Box::pin(self.admin().revoke(&key.text, token))
    }

    fn forget<'a>(&'a self, key: &'a HashedKey) -> Later<'a, Result<bool, Fault>> {
        Box::pin(self.admin().forget(&key.text))
    }

    fn beat(&self) {
        self.topology.beat();
    }

    fn close(&self) {
        self.topology.close();
    }
}

impl fmt::Debug for RedisStore {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.shared.settings.fmt(formatter)
    }
}
