//! What is known of one primary, by all the connections to it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::shared::{Router, Shared};
use crate::redis::config::Address;
use crate::redis::trust::health::Health;
use crate::store::ServerNews;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Contact {
    Untried,
    NeverReached,
    Up,
    Lost,
}

pub(crate) struct Server {
    pub address: Address,
    pub health: Mutex<Health>,
    pub shared: Arc<Shared>,
    pub router: Weak<dyn Router>,
    contact: Mutex<Contact>,
    is_retired: AtomicBool,
}

impl Server {
    pub(super) fn new(address: Address, health: Health, shared: Arc<Shared>, router: Weak<dyn Router>) -> Self {
        Self {
            address,
            health: Mutex::new(health),
            shared,
            router,
            contact: Mutex::new(Contact::Untried),
            is_retired: AtomicBool::new(false),
        }
    }

    pub fn is_down(&self) -> bool {
        matches!(*self.contact.lock(), Contact::NeverReached | Contact::Lost)
    }

    pub fn is_in_trouble(&self) -> bool {
        let now = self.shared.platform.now();
        self.is_down() || self.health.lock().replication.troubled_since(now).is_some()
    }

    pub(super) fn set_down(&self) {
        let mut contact = self.contact.lock();
        *contact = match *contact {
            Contact::Untried | Contact::NeverReached => Contact::NeverReached,
            Contact::Up | Contact::Lost => Contact::Lost,
        };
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
    }
}
