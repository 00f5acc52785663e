//! One primary: its health, and a link to it for each runtime that uses it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use redis::{Cmd, Value};
use tokio::runtime::{self, Handle};
use tokio::sync::oneshot;

use super::RedisStore;
use super::health::Health;
use super::job::{Job, Query};
use super::link::Link;
use crate::settings::Address;
use crate::store::{Fault, Lane};
use crate::{home, observe};

const MONITOR_PERIOD: Duration = Duration::from_secs(1);
const MONITOR_PERIOD_IN_TROUBLE: Duration = Duration::from_millis(200);

pub(super) struct Node {
    pub address: Address,
    pub health: Mutex<Health>,
    links: RwLock<Vec<(runtime::Id, Arc<Link>)>>,
    down: AtomicBool,
    was_up: AtomicBool,
    retired: AtomicBool,
}

impl Node {
    pub fn start(address: Address, former: Option<&Self>, store: &Arc<RedisStore>) -> Arc<Self> {
        let [down, was_up, retired] = Default::default();
        let health = Health::new(&store.settings.deployment, former.map(|former| former.health.lock()).as_deref());
        let health = Mutex::new(health);
        let node = Arc::new(Self { address, health, links: RwLock::default(), down, was_up, retired });
        store.home.spawn(node.clone().monitor(store.clone()));
        node
    }

    /// Keeps the health current. That also keeps a connection open on the library's thread,
    /// so that a dying server is noticed whatever the caller's runtime is doing.
    async fn monitor(self: Arc<Self>, store: Arc<RedisStore>) {
        while !self.is_retired() && store.engine.strong_count() > 0 {
            let (probe, asked_at) = (self.health.lock().probe(), store.clock.now());
            if let Ok(mut replies) = self.query(vec![probe], &store).await {
                let observed = self.health.lock().observe(replies.pop(), asked_at, store.clock.now());
                if observed.is_err() {
                    // It was demoted under an open connection. New ones learn why.
                    self.set_down();
                    store.doubt_all_leases();
                    self.close_links();
                }
            }
            let answered_at = store.clock.now();
            store.clock.sleep_until(answered_at + MONITOR_PERIOD_IN_TROUBLE).await;
            if !self.is_in_trouble(&store) {
                store.clock.sleep_until(answered_at + MONITOR_PERIOD).await;
            }
        }
        self.close_links();
    }

    pub fn is_down(&self) -> bool {
        self.down.load(Ordering::Relaxed)
    }

    pub fn is_in_trouble(&self, store: &RedisStore) -> bool {
        self.is_down() || self.health.lock().replication.troubled_since(store.clock.now()).is_some()
    }

    pub fn set_down(&self) {
        self.down.store(true, Ordering::Relaxed);
    }

    pub fn set_up(&self) {
        let (was_down, was_up) = (self.down.swap(false, Ordering::Relaxed), self.was_up.swap(true, Ordering::Relaxed));
        if was_down && was_up {
            observe::reconnected(&self.address);
        }
    }

    pub fn is_retired(&self) -> bool {
        self.retired.load(Ordering::SeqCst)
    }

    /// Nothing is sent to it from now on, and what is under way is sent elsewhere.
    pub fn retire(&self, store: &RedisStore) {
        self.retired.store(true, Ordering::SeqCst);
        store.doubt_all_leases();
        self.close_links();
    }

    fn close_links(&self) {
        let links = std::mem::take(&mut *self.links.write());
        links.iter().for_each(|(_, link)| link.close());
    }

    /// Hands the job back if the node is retired.
    pub fn send(self: &Arc<Self>, job: Job, lane: Lane, store: &Arc<RedisStore>) -> Option<Job> {
        let caller = if lane == Lane::Caller { home::callers_runtime() } else { None };
        let job = match caller {
            Some(runtime) => self.with_link(&runtime, store, job, Link::send)?,
            None => job,
        };
        self.with_link(store.home, store, job, Link::send)
    }

    /// Runs commands on the library's connection.
    pub async fn query(self: &Arc<Self>, commands: Vec<Cmd>, store: &Arc<RedisStore>) -> Result<Vec<Value>, Fault> {
        let (reply, replies) = oneshot::channel();
        drop(self.with_link(store.home, store, Query { commands, reply }, Link::ask));
        replies.await.unwrap_or(Err(Fault::Rerouted))
    }

    fn with_link<T>(
        self: &Arc<Self>,
        runtime: &Handle,
        store: &Arc<RedisStore>,
        work: T,
        send: fn(&Link, T) -> Option<T>,
    ) -> Option<T> {
        let wanted = |(id, _): &&(runtime::Id, Arc<Link>)| *id == runtime.id();
        if let Some((_, link)) = self.links.read().iter().find(wanted) {
            return send(link, work);
        }
        let mut links = self.links.write();
        if self.is_retired() {
            return Some(work);
        }
        let (link, is_new) = match links.iter().find(wanted) {
            Some((_, link)) => (link.clone(), false),
            None => {
                let lane = if runtime.id() == store.home.id() { Lane::Home } else { Lane::Caller };
                let link = Link::new(self.clone(), store.clone(), lane);
                links.push((runtime.id(), link.clone()));
                (link, true)
            }
        };
        // A runtime that is shutting down drops the task at once, which sends work onward.
        drop(links);
        if is_new {
            link.spawn(runtime);
        }
        send(&link, work)
    }

    pub fn beat(&self) {
        let links = self.links.read().clone();
        links.iter().for_each(|(_, link)| link.beat());
        if links.iter().any(|(_, link)| link.may_be_replaced()) {
            let replaced: Vec<_> = self.links.write().extract_if(.., |(_, link)| link.may_be_replaced()).collect();
            drop(replaced);
        }
    }
}
