//! Whether a replica may have attached and left again unseen, so that no roster has it.
//!
//! The server counts attachments. One that brought no new address looks the same as a replica that reconnects,
//! so a plain URL is asked until it would have moved. Sentinels and a cluster promote only replicas that they list.

use std::time::Duration;

use crate::redis::config::Deployment;
use crate::store::Moment;

/// A plain URL is taken to move within this time of a promotion.
const URL_MOVES_WITHIN: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub(super) struct Attachments {
    are_listed: bool,
    /// As of the latest pulse.
    count: u64,
    explained: u64,
    /// When a pulse first showed this count.
    counted_at: Moment,
}

impl Attachments {
    pub fn new(deployment: &Deployment) -> Self {
        Self { are_listed: *deployment != Deployment::Standalone, count: 0, explained: 0, counted_at: Moment::NEVER }
    }

    pub fn start_over(&mut self) {
        self.count = 0;
        self.explained = 0;
    }

    /// Another process has explained so many.
    pub fn note_record(&mut self, explained: u64) {
        self.explained = self.explained.max(explained);
    }

    pub fn note_pulse(&mut self, count: u64, new_addresses: usize, now: Moment) {
        if std::mem::replace(&mut self.count, count) != count {
            self.counted_at = now;
        }
        self.explained =
            if self.are_listed { count } else { self.explained.saturating_add(new_addresses as u64).min(count) };
    }

    /// The authority, asked then, has named the server with this count.
    pub fn note_word(&mut self, asked_at: Moment) {
        if self.counted_at + URL_MOVES_WITHIN <= asked_at {
            self.explained = self.count;
        }
    }

    pub fn explained(&self) -> u64 {
        self.explained
    }

    pub fn may_hide_a_replica(&self) -> bool {
        self.explained < self.count
    }
}
