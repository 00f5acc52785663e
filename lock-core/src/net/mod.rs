//! The Redis store: requests are routed to a node, queued on a link, and sent in batches.

mod acks;
mod admin;
mod batch;
mod cluster;
mod dial;
mod faults;
mod health;
mod info;
mod job;
mod layout;
mod link;
mod node;
mod record;
mod replication;
mod replies;
mod routes;
mod script;
mod sentinel;
mod session;
mod survey;
#[cfg(feature = "tls")]
mod tls;
mod view;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::RwLock;
use tokio::runtime::Handle;

pub(crate) use self::dial::Dialer;
use self::job::{Form, Job};
use self::layout::Layout;
pub(crate) use self::layout::hash_tag;
use self::node::Node;
use self::replies::{Redirect, RedirectKind};
use self::routes::Routes;
use self::survey::Survey;
use crate::clock::Clock;
use crate::engine::Engine;
use crate::settings::{Deployment, Settings};
use crate::store::{Action, Answer, Fault, Lane, Reach, Request};

pub(crate) struct RedisStore {
    pub settings: Settings,
    layout: Layout,
    dialer: Dialer,
    engine: Weak<Engine>,
    clock: Clock,
    home: &'static Handle,
    routes: RwLock<Routes>,
    survey: Survey,
    listeners: AtomicU64,
}

impl RedisStore {
    pub fn new(
        settings: Settings,
        dialer: Dialer,
        engine: Weak<Engine>,
        clock: Clock,
        home: &'static Handle,
    ) -> Arc<Self> {
        let layout = Layout::new(&settings);
        let routes = RwLock::new(Routes::new(if layout.clustered { layout::SLOTS } else { 1 }));
        Arc::new(Self {
            settings,
            layout,
            dialer,
            engine,
            clock,
            home,
            routes,
            survey: Survey::default(),
            listeners: AtomicU64::new(0),
        })
    }

    pub fn start(self: &Arc<Self>) {
        match (&self.settings.deployment, self.settings.seeds.first()) {
            (Deployment::Standalone, Some(address)) => {
                self.routes.write().assign(0, address, self);
                self.survey.set_ready();
            }
            _ => self.survey.start(self),
        }
    }

    /// Whether the first look for the primaries is over, whatever it found.
    pub fn is_ready(&self) -> bool {
        self.survey.is_ready()
    }

    pub async fn ready(&self) {
        self.survey.ready().await;
    }

    /// Hands the request back with its answer if it cannot be sent anywhere.
    pub fn send(self: &Arc<Self>, request: Request, lane: Lane) -> Option<(Request, Answer)> {
        let lane = if matches!(request.action, Action::Renew { .. }) { Lane::Home } else { lane };
        let slot = self.layout.slot(&request.key.text);
        let job = Job { request, slot, form: Form::Batched, reach: Reach::Unsent, resends: 0 };
        self.route(job, self.primary(slot), lane)
    }

    fn route(self: &Arc<Self>, job: Job, node: Result<Arc<Node>, Fault>, lane: Lane) -> Option<(Request, Answer)> {
        let (job, fault) = match node {
            Ok(node) => (
                node.send(job, lane, self)?,
                if node.is_retired() { Fault::Rerouted } else { Fault::passing(Fault::Rerouted.cause()) },
            ),
            Err(fault) => (job, fault),
        };
        Some((job.request, Answer::Failed(fault, job.reach)))
    }

    fn primary(&self, slot: u16) -> Result<Arc<Node>, Fault> {
        let primary = self.routes.read().primary(slot);
        primary.ok_or_else(|| self.survey.why_no_primary())
    }

    /// The node that a redirection names. None if its sender does not have the slot any more: the routes
    /// are then newer, and it may name a primary that has been replaced.
    fn follow(self: &Arc<Self>, redirect: &Redirect, slot: u16) -> Option<Arc<Node>> {
        let mut routes = self.routes.write();
        routes.primary(slot).filter(|primary| primary.address == redirect.sender)?;
        Some(match redirect.kind {
            RedirectKind::Ask => routes.node(slot, &redirect.target, self),
            RedirectKind::Moved => {
                self.survey.hurry();
                routes.assign(slot, &redirect.target, self)
            }
        })
    }

    /// Where a request goes next, and whether it must say ASKING there.
    fn next_hop(self: &Arc<Self>, redirect: Option<Redirect>, slot: u16) -> (Result<Arc<Node>, Fault>, bool) {
        match redirect.and_then(|redirect| Some((self.follow(&redirect, slot)?, redirect.kind))) {
            Some((node, kind)) => (Ok(node), kind == RedirectKind::Ask),
            None => (self.primary(slot), false),
        }
    }

    fn resend(self: &Arc<Self>, mut job: Job, redirect: Option<Redirect>, lane: Lane) {
        job.resends = job.resends.saturating_add(1);
        let (node, is_asking) = self.next_hop(redirect, job.slot);
        job.form = match job.form {
            _ if is_asking => Form::Asking,
            Form::Asking => Form::Alone,
            form => form,
        };
        if let Some((request, answer)) = self.route(job, node, lane)
            && let Some(engine) = self.engine.upgrade()
        {
            engine.answer(&request, answer, lane, engine.stamp());
        }
    }

    fn fail(&self, jobs: impl IntoIterator<Item = Job>, fault: &Fault, reach: Reach, lane: Lane) {
        let Some(engine) = self.engine.upgrade() else { return };
        let time = engine.stamp();
        for job in jobs {
            engine.answer(&job.request, Answer::Failed(fault.clone(), reach.max(job.reach)), lane, time);
        }
    }

    fn doubt_all_leases(&self) {
        if let Some(engine) = self.engine.upgrade() {
            engine.doubt_all_leases();
        }
    }

    /// Ends the name of a new connection's wake-up channel.
    fn next_listener(&self) -> String {
        format!(".{}", self.listeners.fetch_add(1, Ordering::Relaxed))
    }

    /// Looks after the links, and looks for a new primary while one is in trouble.
    pub fn beat(&self) {
        let nodes = self.routes.read().nodes();
        nodes.iter().for_each(|node| node.beat());
        if nodes.is_empty() || nodes.iter().any(|node| node.is_in_trouble(self)) {
            self.survey.hurry();
        }
    }

    pub fn close(&self) {
        self.survey.stop();
        let nodes = self.routes.read().nodes();
        nodes.iter().for_each(|node| node.retire(self));
    }
}
