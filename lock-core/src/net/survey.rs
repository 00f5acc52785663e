//! Asking the Sentinels, or the cluster's nodes, who the primaries are.
//!
//! Each is asked by a task of its own, so that a dead one delays nobody.

use std::collections::{HashMap, HashSet};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::{Either, select};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::AbortHandle;

use super::dial::{self, Connection};
use super::view::{Opinions, Primary, Replicas, VIEW_LIFE, View};
use super::{RedisStore, cluster, sentinel};
use crate::observe;
use crate::settings::{Address, Deployment};
use crate::store::Fault;
use crate::timing::Moment;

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

type Peers = HashMap<Address, Peer>;

#[derive(Default)]
pub(super) struct Survey {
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

impl Survey {
    pub fn start(&self, store: &Arc<RedisStore>) {
        keep_peers(&mut self.peers.lock(), store);
    }

    pub fn stop(&self) {
        self.peers.lock().drain().for_each(|(_, peer)| peer.task.abort());
    }

    pub fn hurry(&self) {
        self.hurry.notify_waiters();
    }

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

    fn record(&self, from: &Address, asked_at: Moment, answer: Result<View, Fault>, store: &Arc<RedisStore>) {
        let (mut peers, now) = (self.peers.lock(), store.clock.now());
        let Some(peer) = peers.get_mut(from) else { return };
        let names_the_same = matches!((&peer.answer, &answer), (Some((_, Ok(old))), Ok(new)) if old.peers == new.peers);
        peer.answer = Some((asked_at, answer));
        let (opinions, mut routes) = (Opinions::gather(views(&peers), now), store.routes.write());
        if let Some((_, Ok(view))) = &peers[from].answer {
            for claim in &view.primaries {
                routes.consider(claim, &opinions, store);
            }
        }
        let (replaced, nodes) = (routes.take_replaced(), routes.nodes());
        drop(routes);
        for node in &nodes {
            let replication = &mut node.health.lock().replication;
            let silent_since = replication.troubled_since(now);
            replication.set_standing(opinions.standing(&node.address, silent_since), now + VIEW_LIFE);
            // While replicas acknowledge, they show that it stands. One voter's word is not enough:
            // cut off, it may go on naming a primary long after its end.
            let needs_votes = node.is_down() || silent_since.is_some() || opinions.heirs(&node.address).is_some();
            if (needs_votes || !replication.has_stood()) && opinions.majority(&node.address, |_, _| true) {
                replication.stood(asked_at);
            }
        }
        if !names_the_same {
            keep_peers(&mut peers, store);
        }
        // A Sentinel that was reset while it was cut off with a replaced primary lists no replica of it.
        let suffices = |claim: &Primary| store.layout.clustered || claim.replicas != Replicas::None;
        let is_ready = views(&peers).any(|(_, view)| view.primaries.iter().any(suffices))
            || peers.values().all(|peer| peer.answer.is_some());
        drop(peers);
        for node in replaced {
            observe::primary_replaced(&node.address);
            node.retire(store);
        }
        if is_ready {
            self.set_ready();
        }
    }
}

/// Asks the seeds and whoever they name, and stops asking those that nobody names any more.
fn keep_peers(peers: &mut Peers, store: &Arc<RedisStore>) {
    let named = views(peers).flat_map(|(_, view)| &view.peers);
    let wanted: HashSet<Address> = store.settings.seeds.iter().chain(named).cloned().collect();
    // While nobody answers, those last heard of are the best hope.
    if views(peers).next().is_some() {
        peers.extract_if(|address, _| !wanted.contains(address)).for_each(|(_, peer)| peer.task.abort());
    }
    for address in wanted {
        peers.entry(address).or_insert_with_key(|address| Peer {
            task: store.home.spawn(keep_asking(address.clone(), store.clone())).abort_handle(),
            answer: None,
        });
    }
}

async fn keep_asking(address: Address, store: Arc<RedisStore>) {
    let (clock, mut connection) = (store.clock, None);
    loop {
        let asked_at = clock.now();
        let answer = dial::in_time(clock, ask(&address, &mut connection, &store)).await;
        let hurried = store.survey.hurry.notified();
        let sees_a_failover = answer.as_ref().is_ok_and(|view| view.being_replaced().next().is_some());
        store.survey.record(&address, asked_at, answer.map_err(|fault| fault.at(&address)), &store);
        if sees_a_failover {
            store.survey.hurry();
        }
        let due = async {
            select(pin!(hurried), pin!(clock.sleep_until(asked_at + PERIOD))).await;
            let peers = store.survey.peers.lock().len();
            clock.sleep_until(asked_at + hurried_period(peers)).await;
        };
        select(pin!(due), pin!(news(&address, &mut connection, &store))).await;
    }
}

/// Ends when a Sentinel fails, tells of a failover, or names another primary than the one in use.
async fn news(address: &Address, kept: &mut Option<Connection>, store: &RedisStore) {
    let Deployment::Sentinel { master } = &store.settings.deployment else { return std::future::pending().await };
    loop {
        let glance_due = store.clock.sleep_until(store.clock.now() + SENTINEL_GLANCE_PERIOD);
        let Some(connection) = kept else { return glance_due.await };
        if let Either::Left(_) = select(pin!(connection.pushed()), pin!(glance_due)).await {
            return;
        }
        let replies = dial::in_time(store.clock, connection.query([sentinel::address_question(master)])).await;
        match replies.and_then(|mut replies| sentinel::read_address(replies.pop(), address)) {
            Ok(named) if store.primary(0).is_ok_and(|primary| primary.address == named) => {}
            Ok(_) => return,
            Err(_) => return *kept = None,
        }
    }
}

/// Keeps the connection only if it answers.
async fn ask(address: &Address, kept: &mut Option<Connection>, store: &RedisStore) -> Result<View, Fault> {
    let settings = &store.settings;
    let login = if store.layout.clustered { &settings.login } else { &settings.sentinel_login };
    let connecting = async {
        if let Some(connection) = kept.take() {
            return Ok(connection);
        }
        let mut connection = store.dialer.dial(address, login, 0).await?;
        for channel in sentinel::EVENTS.iter().filter(|_| !store.layout.clustered) {
            connection.subscribe(channel).await;
        }
        Ok::<_, Fault>(connection)
    };
    let (connection, view) = match &settings.deployment {
        Deployment::Sentinel { master } => {
            let asking = async {
                let mut connection = connecting.await?;
                let view = sentinel::read(connection.query(sentinel::questions(master)).await?, address)?;
                Ok((connection, view))
            };
            asking.await.map_err(sentinel::explain)?
        }
        _ => {
            let mut connection = connecting.await?;
            let replies = connection.query(cluster::questions()).await?;
            (connection, cluster::read(replies, address)?)
        }
    };
    *kept = Some(connection);
    Ok(view)
}
