//! One primary, with a link to it for each executor that uses it.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::RwLock;
use redis::{Cmd, Value};
use tokio::sync::oneshot;

use super::link::Link;
use super::server::Server;
use super::shared::{Router, Shared};
use crate::redis::config::Address;
use crate::redis::trust::health::Health;
use crate::redis::wire::job::{Job, Query};
use crate::store::{Executor, Fault, Lane};

const MONITOR_PERIOD: Duration = Duration::from_secs(1);
const MONITOR_PERIOD_IN_TROUBLE: Duration = Duration::from_millis(200);

pub(crate) struct Node {
    pub server: Arc<Server>,
    links: RwLock<Vec<Arc<Link>>>,
}

impl Node {
    /// `former` is the primary whose slots it takes, if any.
    pub fn start(address: Address, former: Option<&Self>, shared: &Arc<Shared>, router: Weak<dyn Router>) -> Arc<Self> {
        let formers_health = former.map(|former| former.server.health.lock());
        let health = Health::new(&shared.settings.deployment, formers_health.as_deref());
        drop(formers_health);
        let server = Arc::new(Server::new(address, health, shared.clone(), router));
        let node = Arc::new(Self { server, links: RwLock::default() });
        shared.platform.spawn(Executor::Library, Box::pin(node.clone().monitor()));
        node
    }

    /// Keeps the health current. That also keeps a connection open on the library's thread,
    /// so that a dying server is noticed whatever the caller's runtime is doing.
    async fn monitor(self: Arc<Self>) {
        let Server { health, shared, .. } = &*self.server;
        let platform = &shared.platform;
        while !self.server.is_retired() && shared.events.strong_count() > 0 {
            let probe = health.lock().probe();
            let asked_at = platform.now();
            if let Ok(mut replies) = self.query(vec![probe]).await {
                let now = platform.now();
                let observed = health.lock().observe(replies.pop(), asked_at, now);
                if observed.is_err() {
                    // It was demoted under an open connection. New ones learn why.
                    self.server.set_down();
                    shared.doubt();
                    self.close_links();
                }
            }
            let answered_at = platform.now();
            platform.sleep_until(answered_at + MONITOR_PERIOD_IN_TROUBLE).await;
            if !self.server.is_in_trouble() {
                platform.sleep_until(answered_at + MONITOR_PERIOD).await;
            }
        }
        self.close_links();
    }

    /// Nothing is sent to it from now on, and what is under way is sent elsewhere.
    pub fn retire(&self) {
        self.server.set_retired();
        self.server.shared.doubt();
        self.close_links();
    }

    fn close_links(&self) {
        let links = std::mem::take(&mut *self.links.write());
        links.iter().for_each(|link| link.close());
    }

    /// Hands the job back if the node is retired.
    pub fn send(&self, mut job: Job, lane: Lane) -> Option<Job> {
        if lane == Lane::Caller
            && let Some(executor) = self.server.shared.platform.callers_executor()
        {
            job = self.with_link(executor, job, Link::send)?;
        }
        self.with_link(Executor::Library, job, Link::send)
    }

    /// Runs commands on the library's connection.
    pub async fn query(&self, commands: Vec<Cmd>) -> Result<Vec<Value>, Fault> {
        let (reply, replies) = oneshot::channel();
        drop(self.with_link(Executor::Library, Query { commands, reply }, Link::ask));
        replies.await.unwrap_or(Err(Fault::Rerouted))
    }

    /// Hands the work back if the executor's link is closed.
    fn with_link<T>(&self, executor: Executor, work: T, send: fn(&Link, T) -> Option<T>) -> Option<T> {
        let is_wanted = |link: &&Arc<Link>| link.executor == executor;
        if let Some(link) = self.links.read().iter().find(is_wanted) {
            return send(link, work);
        }
        let mut links = self.links.write();
        if self.server.is_retired() {
            return Some(work);
        }
        if let Some(link) = links.iter().find(is_wanted) {
            return send(link, work);
        }
        let link = Link::new(self.server.clone(), executor);
        links.push(link.clone());
        // A runtime that is shutting down drops the task at once, which sends work onward.
        drop(links);
        link.spawn();
        send(&link, work)
    }

    pub fn beat(&self) {
        let links = self.links.read().clone();
        links.iter().for_each(|link| link.beat());
        if links.iter().any(|link| link.may_be_replaced()) {
            let replaced: Vec<_> = self.links.write().extract_if(.., |link| link.may_be_replaced()).collect();
            drop(replaced);
        }
    }
}
