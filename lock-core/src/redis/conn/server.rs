//! What is known of one primary, by all the connections to it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use super::recent_releases::RecentReleases;
use super::reliance::Reliance;
use super::shared::{Router, Shared};
use crate::redis::config::{Address, Deployment};
use crate::redis::trust::health::{self, Health};
use crate::redis::trust::info::Info;
use crate::redis::trust::rule::{Holds, Trust, Votes};
use crate::store::{Fault, Moment, ServerNews};

const REDIAL_PERIOD: Duration = Duration::from_millis(500);
/// Socket, TLS, login and a first query, with one to spare.
const ROUND_TRIPS_TO_OPEN: u32 = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Contact {
    Untried,
    NeverReached,
    Up,
    Lost,
}

/// What the monitor, the sessions and discovery share.
pub(super) struct Knowledge {
    pub health: Health,
    pub trust: Trust,
    pub reliance: Reliance,
    pub releases: RecentReleases,
    /// `None` for a cluster node whose slots are not known, or that has none.
    pub record_key: Option<String>,
    /// Why the latest pulse failed, or the authority could not be asked.
    pub fault: Option<Fault>,
    pub lacks_wait: bool,
    /// Some connection leads to a primary that has been replaced, so the monitor is to replace them all.
    pub has_stale_connection: bool,
}

pub(crate) struct Server {
    pub address: Address,
    pub shared: Arc<Shared>,
    pub router: Weak<dyn Router>,
    /// Has the monitor send a pulse now.
    pub(super) pulse_wanted: Notify,
    /// A connection has been silent for a while, though not yet for its timeout.
    pub(super) fell_silent: Notify,
    knowledge: Mutex<Knowledge>,
    contact: Mutex<Contact>,
    is_retired: AtomicBool,
}

impl Server {
    pub(super) fn new(address: Address, shared: Arc<Shared>, router: Weak<dyn Router>) -> Self {
        let knowledge = Knowledge {
            health: Health::default(),
            trust: Trust::new(&shared.settings, shared.platform.now()),
            reliance: Reliance::new(shared.next_source(), shared.events.clone()),
            releases: RecentReleases::default(),
            record_key: (!shared.layout.clustered).then(|| shared.layout.reign_key(0)),
            fault: None,
            lacks_wait: false,
            has_stale_connection: false,
        };
        Self {
            address,
            shared,
            router,
            pulse_wanted: Notify::new(),
            fell_silent: Notify::new(),
            knowledge: Mutex::new(knowledge),
            contact: Mutex::new(Contact::Untried),
            is_retired: AtomicBool::new(false),
        }
    }

    pub(super) fn knowledge(&self) -> MutexGuard<'_, Knowledge> {
        self.knowledge.lock()
    }

    /// Applies an event to the trust, and tells all who depend on that.
    pub(super) fn update(&self, event: impl FnOnce(&mut Knowledge, Moment) -> Holds) {
        let mut knowledge = self.knowledge();
        let now = self.shared.platform.now();
        // Before the freshness is extended, and before any session can see the new state.
        if event(&mut knowledge, now) == Holds::InDoubt {
            self.shared.doubt();
        }
        let Knowledge { trust, reliance, .. } = &mut *knowledge;
        if let Some(until) = trust.fresh_until().filter(|until| now < *until) {
            reliance.extend(until);
        }
        let wakers = reliance.take_wakers();
        drop(knowledge);
        wakers.into_iter().for_each(std::task::Waker::wake);
    }

    /// Takes in the INFO of a connection that was begun at `dialled_at`. Fails if it must not be used.
    pub(super) fn greet(&self, info: Info<'_>, dialled_at: Moment, asked_at: Moment) -> Result<(), Fault> {
        let deployment = &self.shared.settings.deployment;
        let health = Health::of(info, deployment, self.shared.platform.now())?;
        if let Some(blind_spots) = health::blind_spots(info) {
            self.shared.report_blind_spot(&self.address, blind_spots);
        }
        self.update(|knowledge, now| {
            knowledge.health = health;
            knowledge.trust.note_round_trip(now - asked_at);
            if *deployment == Deployment::Standalone {
                knowledge.trust.on_new_connection(info.subject(), dialled_at, now);
            }
            Holds::Stand
        });
        Ok(())
    }

    pub fn hear(&self, votes: Votes) {
        self.update(|knowledge, now| {
            let had_news = knowledge.trust.has_news();
            let holds = knowledge.trust.on_votes(votes, now);
            if !had_news && knowledge.trust.has_news() {
                self.pulse_wanted.notify_one();
            }
            holds
        });
    }

    /// Another primary has taken this one's place.
    pub(super) fn repeat_releases(&self) {
        let releases = std::mem::take(&mut self.knowledge().releases);
        if let Some(events) = self.shared.events.upgrade() {
            releases.send_again(&*events);
        }
    }

    pub(super) fn suspect_connections(&self) {
        self.knowledge().has_stale_connection = true;
        self.pulse_wanted.notify_one();
    }

    pub(super) fn note_lack_of_wait(&self) {
        self.knowledge().lacks_wait = true;
        let blind_spot = "WAIT is not available, so no `once` marker waits for a replica";
        self.shared.report_blind_spot(&self.address, blind_spot.to_owned());
    }

    pub fn refusal(&self) -> Option<Fault> {
        self.knowledge().health.refusal(&self.shared.settings, self.shared.platform.now())
    }

    /// How long an attempt to connect may hang before a plain URL is tried again.
    pub(super) fn redial_period(&self) -> Duration {
        REDIAL_PERIOD + self.knowledge().trust.round_trip() * ROUND_TRIPS_TO_OPEN
    }

    pub fn is_down(&self) -> bool {
        matches!(*self.contact.lock(), Contact::NeverReached | Contact::Lost)
    }

    /// Whether the Sentinels or the cluster should be asked about it.
    pub fn is_in_question(&self) -> bool {
        self.is_down() || {
            let knowledge = self.knowledge();
            !knowledge.reliance.is_resting() && (knowledge.trust.needs_word() || knowledge.fault.is_some())
        }
    }

    /// Returns whether it had been up.
    pub(super) fn set_down(&self) -> bool {
        let mut contact = self.contact.lock();
        let was_up = *contact == Contact::Up;
        *contact = match *contact {
            Contact::Untried | Contact::NeverReached => Contact::NeverReached,
            Contact::Up | Contact::Lost => Contact::Lost,
        };
        was_up
    }

    pub(super) fn set_up(&self) {
        let before = std::mem::replace(&mut *self.contact.lock(), Contact::Up);
        if before == Contact::Lost {
            self.shared.report(&self.address, ServerNews::Reconnected);
        }
    }

    pub fn is_retired(&self) -> bool {
        self.is_retired.load(Ordering::SeqCst)
    }

    pub(super) fn set_retired(&self) {
        self.is_retired.store(true, Ordering::SeqCst);
        self.pulse_wanted.notify_one();
    }
}
