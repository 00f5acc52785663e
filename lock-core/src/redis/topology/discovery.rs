//! Asking the Sentinels, or the cluster's nodes, who the primaries are.
//!
//! Each is asked by a task of its own, so that a dead one delays nobody.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{AbortHandle, Either, abortable, select};
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;

use super::routes::Routes;
use super::view::{Opinions, VIEW_LIFE, View};
use super::{cluster, sentinel};
use crate::redis::config::{Address, Deployment};
use crate::redis::conn::{Connection, Shared};
use crate::redis::trust::rule::Votes;
use crate::store::{Executor, Fault, Moment, ServerNews};

/// How often each is asked while all is well.
const PERIOD: Duration = Duration::from_secs(5);
/// A cluster redirects by itself, but a Sentinel's former primary may go on taking writes, and a
/// Sentinel may refuse to push its events.
const SENTINEL_GLANCE_PERIOD: Duration = Duration::from_millis(250);

struct Peer {
    task: AbortHandle,
    /// With the time at which it was asked for.
    answer: Option<(Moment, Result<View, Fault>)>,
}

type Peers = BTreeMap<Address, Peer>;

pub(crate) struct Discovery {
    shared: Arc<Shared>,
    routes: Arc<RwLock<Routes>>,
    peers: Mutex<Peers>,
    hurry: Notify,
    is_ready: AtomicBool,
    became_ready: Notify,
}

fn views(peers: &Peers) -> impl Iterator<Item = (Moment, &View)> + Clone {
    peers.values().filter_map(|peer| peer.answer.as_ref()).filter_map(|(at, view)| Some((*at, view.as_ref().ok()?)))
}

/// How often each is asked during trouble. A large cluster's answers are many and long.
fn hurried_period(peers: usize) -> Duration {
    Duration::from_millis(15 * peers as u64).clamp(Duration::from_millis(100), VIEW_LIFE / 2)
}

impl Discovery {
    pub(super) fn new(shared: Arc<Shared>, routes: Arc<RwLock<Routes>>) -> Arc<Self> {
        Arc::new(Self {
            shared,
            routes,
            peers: Mutex::default(),
            hurry: Notify::new(),
            is_ready: AtomicBool::new(false),
            became_ready: Notify::new(),
        })
    }

    pub fn start(self: &Arc<Self>) {
        self.keep_peers(&mut self.peers.lock());
    }

    pub fn stop(&self) {
        std::mem::take(&mut *self.peers.lock()).values().for_each(|peer| peer.task.abort());
    }

    pub fn hurry(&self) {
        self.hurry.notify_waiters();
    }

    /// Whether the first look for the primaries is over, whatever it found.
    pub fn is_ready(&self) -> bool {
        self.is_ready.load(Ordering::SeqCst)
    }

    pub fn set_ready(&self) {
        self.is_ready.store(true, Ordering::SeqCst);
        self.became_ready.notify_waiters();
    }

    pub async fn ready(&self) {
        let notified = self.became_ready.notified();
        if !self.is_ready() {
            notified.await;
        }
    }

    pub fn why_no_primary(&self) -> Fault {
        let peers = self.peers.lock();
        let faults = peers.values().filter_map(|peer| peer.answer.as_ref()?.1.as_ref().err());
        match faults.max_by_key(|fault| matches!(fault, Fault::Lasting(_))) {
            Some(fault) if views(&peers).next().is_none() => fault.clone(),
            _ => Fault::passing("no node of the cluster serves the key's slot"),
        }
    }

    fn record(self: &Arc<Self>, from: &Address, asked_at: Moment, answer: Result<View, Fault>) {
        let now = self.shared.platform.now();
        let mut peers = self.peers.lock();
        let Some(peer) = peers.get_mut(from) else { return };
        let names_the_same = matches!((&peer.answer, &answer), (Some((_, Ok(old))), Ok(new)) if old.peers == new.peers);
        peer.answer = Some((asked_at, answer));
        // A Sentinel that was reset takes itself for the only one, so the others get their turn first.
        let awaits_sentinels = !self.shared.layout.clustered && peers.values().any(|peer| peer.answer.is_none());
        let opinions = Opinions::gather(views(&peers), if awaits_sentinels { 2 } else { 0 }, now);
        let mut routes = self.routes.write();
        if let Some((_, Ok(view))) = &peers[from].answer {
            for listing in &view.primaries {
                routes.consider(listing, &opinions);
            }
        }
        let replaced = routes.take_replaced();
        let nodes = routes.nodes();
        drop(routes);
        let votes: Vec<_> = nodes.iter().map(|node| self.votes(&opinions, &node.server.address)).collect();
        if !names_the_same {
            self.keep_peers(&mut peers);
        }
        let is_ready = views(&peers).next().is_some() || peers.values().all(|peer| peer.answer.is_some());
        drop(peers);
        for (node, votes) in nodes.iter().zip(votes) {
            node.server.hear(votes);
        }
        for node in replaced {
            self.shared.report(&node.server.address, ServerNews::Replaced);
            node.retire();
        }
        if is_ready {
            self.set_ready();
        }
    }

    fn votes(&self, opinions: &Opinions<'_>, address: &Address) -> Votes {
        let mut votes = opinions.votes(address);
        // A node's epoch also rises when it is given a slot. Its pulses tell which slots are new.
        if self.shared.layout.clustered {
            votes.majority = votes.majority.map(|(asked_at, _)| (asked_at, 0));
        }
        votes
    }

    /// Asks the seeds and whoever they name, and stops asking those that nobody names any more.
    fn keep_peers(self: &Arc<Self>, peers: &mut Peers) {
        let named = views(peers).flat_map(|(_, view)| &view.peers);
        let wanted: BTreeSet<Address> = self.shared.settings.seeds.iter().chain(named).cloned().collect();
        // While nobody answers, those last heard of are the best hope.
        if views(peers).next().is_some() {
            peers.extract_if(.., |address, _| !wanted.contains(address)).for_each(|(_, peer)| peer.task.abort());
        }
        for address in wanted {
            peers.entry(address).or_insert_with_key(|address| {
                let (asking, task) = abortable(self.clone().keep_asking(address.clone()));
                self.shared.platform.spawn(Executor::Library, Box::pin(asking.map(drop)));
                Peer { task, answer: None }
            });
        }
    }

    async fn keep_asking(self: Arc<Self>, address: Address) {
        let platform = &*self.shared.platform;
        let mut connection = None;
        loop {
            let asked_at = platform.now();
            let answer = ask(&address, &mut connection, &self.shared).await;
            let hurried = self.hurry.notified();
            let sees_a_failover = answer.as_ref().is_ok_and(|view| view.sees_a_failover());
            self.record(&address, asked_at, answer.map_err(|fault| fault.at(&address)));
            if sees_a_failover {
                self.hurry();
            }
            let due = async {
                select(pin!(hurried), platform.sleep_until(asked_at + PERIOD)).await;
                let peers = self.peers.lock().len();
                platform.sleep_until(asked_at + hurried_period(peers)).await;
            };
            select(pin!(due), pin!(self.news(&address, &mut connection))).await;
        }
    }

    /// Ends when a Sentinel fails, tells of a failover, or names another primary than the one in use.
    async fn news(&self, address: &Address, kept: &mut Option<Connection>) {
        let Deployment::Sentinel { master } = &self.shared.settings.deployment else {
            return std::future::pending().await;
        };
        let platform = &*self.shared.platform;
        let is_in_use =
            |named: &Address| self.routes.read().primary(0).is_some_and(|node| node.server.address == *named);
        loop {
            let glance_due = platform.sleep_until(platform.now() + SENTINEL_GLANCE_PERIOD);
            let Some(connection) = kept else { return glance_due.await };
            if let Either::Left(_) = select(pin!(connection.pushed()), glance_due).await {
                return;
            }
            let replies = self.shared.dialer.in_time(connection.query([sentinel::address_question(master)])).await;
            match replies.and_then(|mut replies| sentinel::read_address(replies.pop(), address)) {
                Ok(named) if is_in_use(&named) => {}
                Ok(_) => return,
                Err(_) => return *kept = None,
            }
        }
    }
}

/// Keeps the connection only if it answers.
async fn ask(address: &Address, kept: &mut Option<Connection>, shared: &Shared) -> Result<View, Fault> {
    let Shared { settings, dialer, .. } = shared;
    let (login, questions, events) = match &settings.deployment {
        Deployment::Sentinel { master } => {
            (&settings.sentinel_login, Vec::from(sentinel::questions(master)), &sentinel::EVENTS[..])
        }
        _ => (&settings.login, Vec::from(cluster::questions()), &[][..]),
    };
    let asking = async {
        let (mut connection, new_channels) = match kept.take() {
            Some(connection) => (connection, &[][..]),
            None => (dialer.dial(address, login, 0).await?, events),
        };
        let (replies, _) = dialer.in_time(connection.query_and_subscribe(questions, new_channels)).await?;
        let read = if shared.layout.clustered { cluster::read } else { sentinel::read };
        let view = read(replies, address)?;
        *kept = Some(connection);
        Ok(view)
    };
    asking.await.map_err(|fault| if shared.layout.clustered { fault } else { sentinel::explain(fault) })
}
