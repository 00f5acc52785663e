//! What all of a locker's connections have in common.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::dial::Dialer;
use crate::redis::config::{Address, Credentials, Login, Settings};
use crate::redis::wire::job::Job;
use crate::redis::wire::layout::Layout;
use crate::redis::wire::replies::Redirect;
use crate::store::{Answer, Events, Executor, Fault, Lane, Platform, Reach, ServerNews, Source};

/// What a server's connections need of the topology.
pub(crate) trait Router: Send + Sync {
    /// Finds a server for a job that has to be sent again.
    fn resend(&self, job: Job, redirect: Option<Redirect>, lane: Lane);

    /// Has the Sentinels or the cluster asked who the primaries are.
    fn ask_authority(&self);
}

pub(crate) struct Shared {
    pub settings: Settings,
    pub layout: Layout,
    pub dialer: Dialer,
    pub platform: Arc<dyn Platform>,
    pub events: Weak<dyn Events>,
    /// A server has sent a message in the form of a reply, so no connection may subscribe.
    pub mixes_messages_with_replies: AtomicBool,
    listeners: AtomicU64,
    sources: AtomicU64,
    reported_blind_spots: Mutex<BTreeSet<String>>,
}

impl Shared {
    pub fn new(settings: Settings, dialer: Dialer, platform: Arc<dyn Platform>, events: Weak<dyn Events>) -> Self {
        let layout = Layout::new(&settings, &platform.identity());
        Self {
            settings,
            layout,
            dialer,
            platform,
            events,
            mixes_messages_with_replies: AtomicBool::new(false),
            listeners: AtomicU64::new(0),
            sources: AtomicU64::new(0),
            reported_blind_spots: Mutex::default(),
        }
    }

    pub fn fail(&self, jobs: impl IntoIterator<Item = Job>, fault: &Fault, reach: Reach, lane: Lane) {
        let Some(events) = self.events.upgrade() else { return };
        let now = events.stamp();
        for job in jobs {
            events.answer(&job.request, Answer::Failed(fault.clone(), reach.max(job.reach)), lane, now);
        }
    }

    pub fn doubt(&self) {
        if let Some(events) = self.events.upgrade() {
            events.doubt();
        }
    }

    pub fn report(&self, server: &Address, news: ServerNews) {
        if let Some(events) = self.events.upgrade() {
            events.report(server.to_string(), news);
        }
    }

    /// Each is reported once, however many servers and connections show it.
    pub fn report_blind_spot(&self, server: &Address, what: String) {
        if self.reported_blind_spots.lock().insert(what.clone()) {
            self.report(server, ServerNews::BlindSpot(what));
        }
    }

    /// Asks for credentials that rotate, if it is time to. A failure shows when a connection needs them.
    pub(super) fn refresh_credentials(self: &Arc<Self>) {
        if self.dialer.logins.begin_refresh(self.platform.now()) {
            let this = self.clone();
            let refresh = async move { drop(this.dialer.fetch(&this.settings.login).await) };
            self.platform.spawn(Executor::Library, Box::pin(refresh));
        }
    }

    pub fn next_source(&self) -> Source {
        Source(self.sources.fetch_add(1, Ordering::Relaxed))
    }

    /// Ends the name of a new connection's wake-up channel.
    pub fn next_listener(&self) -> String {
        format!(".{}", self.listeners.fetch_add(1, Ordering::Relaxed))
    }
}

impl Drop for Shared {
    /// Dropping a provider runs user code, and this is usually the thread that renews.
    fn drop(&mut self) {
        let login = std::mem::replace(&mut self.settings.login, Login::Fixed(Credentials::default()));
        if let Login::Provider(provider) = login {
            self.platform.spawn(Executor::UserCode, Box::pin(async move { drop(provider) }));
        }
    }
}
