//! Which server each request goes to, behind a plain URL, Sentinels or a cluster.

mod cluster;
mod discovery;
mod routes;
mod sentinel;
mod view;

use std::sync::{Arc, Weak};

use parking_lot::RwLock;

use self::discovery::Discovery;
use self::routes::Routes;
use crate::redis::config::Deployment;
use crate::redis::conn::{Node, Router, Shared};
use crate::redis::wire::job::{Form, Job};
use crate::redis::wire::replies::{Redirect, RedirectKind};
use crate::store::{Answer, Fault, Lane, Request};

pub(crate) struct Topology {
    shared: Arc<Shared>,
    routes: Arc<RwLock<Routes>>,
    pub discovery: Arc<Discovery>,
}

/// Where a request goes next.
pub(crate) struct Hop {
    pub node: Result<Arc<Node>, Fault>,
    /// Whether it must say ASKING there.
    pub is_asking: bool,
}

impl Topology {
    pub fn new(shared: Arc<Shared>) -> Arc<Self> {
        Arc::new_cyclic(|router: &Weak<Self>| {
            let routes = Arc::new(RwLock::new(Routes::new(shared.clone(), router.clone())));
            Self { discovery: Discovery::new(shared.clone(), routes.clone()), shared, routes }
        })
    }

    pub fn start(&self) {
        match (&self.shared.settings.deployment, self.shared.settings.seeds.first()) {
            (Deployment::Standalone, Some(address)) => {
                self.routes.write().assign(0, address);
                self.discovery.set_ready();
            }
            _ => self.discovery.start(),
        }
    }

    pub fn primary(&self, slot: u16) -> Result<Arc<Node>, Fault> {
        let primary = self.routes.read().primary(slot);
        primary.ok_or_else(|| self.discovery.why_no_primary())
    }

    pub fn primaries(&self) -> Result<Vec<Arc<Node>>, Fault> {
        let nodes = self.routes.read().nodes();
        if nodes.is_empty() { Err(self.discovery.why_no_primary()) } else { Ok(nodes) }
    }

    /// Hands the request back with its answer if it cannot be sent anywhere.
    pub fn send(&self, job: Job, node: Result<Arc<Node>, Fault>, lane: Lane) -> Option<(Request, Answer)> {
        let (job, fault) = match node {
            Ok(node) => {
                let job = node.send(job, lane)?;
                let is_retired = node.server.is_retired();
                (job, if is_retired { Fault::Rerouted } else { Fault::passing(Fault::Rerouted.cause()) })
            }
            Err(fault) => (job, fault),
        };
        Some((job.request, Answer::Failed(fault, job.reach)))
    }

    pub fn next_hop(&self, redirect: Option<Redirect>, slot: u16) -> Hop {
        if let Some(redirect) = redirect
            && let Some(node) = self.follow(&redirect, slot)
        {
            return Hop { node: Ok(node), is_asking: redirect.kind == RedirectKind::Ask };
        }
        Hop { node: self.primary(slot), is_asking: false }
    }

    /// The node that a redirection names. None if its sender does not have the slot any more: the routes
    /// are then newer, and it may name a primary that has been replaced.
    fn follow(&self, redirect: &Redirect, slot: u16) -> Option<Arc<Node>> {
        let mut routes = self.routes.write();
        routes.primary(slot).filter(|primary| primary.server.address == redirect.sender)?;
        Some(match redirect.kind {
            RedirectKind::Ask => routes.node(&redirect.target),
            RedirectKind::Moved => {
                self.discovery.hurry();
                routes.assign(slot, &redirect.target)
            }
        })
    }

    /// Looks after the links, and looks for a new primary while one is in question.
    pub fn beat(&self) {
        let nodes = self.routes.read().nodes();
        nodes.iter().for_each(|node| node.beat());
        if nodes.is_empty() || nodes.iter().any(|node| node.server.is_in_question()) {
            self.discovery.hurry();
        }
    }

    pub fn close(&self) {
        self.discovery.stop();
        let nodes = self.routes.read().nodes();
        nodes.iter().for_each(|node| node.retire());
    }
}

impl Router for Topology {
    fn ask_authority(&self) {
        self.discovery.hurry();
    }

    fn resend(&self, mut job: Job, redirect: Option<Redirect>, lane: Lane) {
        job.resends = job.resends.saturating_add(1);
        let Hop { node, is_asking } = self.next_hop(redirect, job.slot);
        job.form = match job.form {
            _ if is_asking => Form::Asking,
            Form::Asking => Form::Alone,
            form => form,
        };
        if let Some((request, answer)) = self.send(job, node, lane)
            && let Some(events) = self.shared.events.upgrade()
        {
            events.answer(&request, answer, lane, events.stamp());
        }
    }
}
