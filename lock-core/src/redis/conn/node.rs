//! One primary, with a link to it for each executor that uses it.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::RwLock;
use redis::{Cmd, Value};
use tokio::sync::oneshot;

use super::link::Link;
use super::monitor::Monitor;
use super::server::Server;
use super::shared::{Router, Shared};
use crate::redis::config::Address;
use crate::redis::wire::job::{Job, Query};
use crate::store::{Executor, Fault, Lane};

pub(crate) struct Node {
    pub server: Arc<Server>,
    links: RwLock<Vec<Arc<Link>>>,
}

impl Node {
    pub fn start(address: Address, shared: &Arc<Shared>, router: Weak<dyn Router>) -> Arc<Self> {
        let server = Arc::new(Server::new(address, shared.clone(), router));
        let node = Arc::new(Self { server, links: RwLock::default() });
        shared.platform.spawn(Executor::Library, Box::pin(Monitor::run(node.clone())));
        node
    }

    /// Nothing is sent to it from now on, and what is under way is sent elsewhere.
    pub fn retire(&self) {
        self.server.set_retired();
        self.replace_connections();
    }

    /// What is under way is sent again.
    pub(super) fn replace_connections(&self) {
        self.server.shared.doubt();
        self.close_links();
    }

    pub(super) fn close_links(&self) {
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
        match self.blocking_query(commands.clone(), Duration::ZERO).await {
            Err(Fault::Rerouted) => self.blocking_query(commands, Duration::ZERO).await,
            replies => replies,
        }
    }

    /// One try at commands that may keep the server silent for `blocks_for`.
    pub(super) async fn blocking_query(&self, commands: Vec<Cmd>, blocks_for: Duration) -> Result<Vec<Value>, Fault> {
        let (reply, replies) = oneshot::channel();
        drop(self.with_link(Executor::Library, Query { commands, blocks_for, reply }, Link::ask));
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
