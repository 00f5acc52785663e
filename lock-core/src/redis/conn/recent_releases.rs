//! The releases that a primary's replicas may lack.
//!
//! Releases wait for no replica. One that a promoted replica has missed would leave its key taken for the
//! rest of the lease, so they are all sent again when the primary changes.

use std::collections::VecDeque;
use std::time::Duration;

use crate::store::{Action, Events, Moment, Request};

/// The oldest are kept: a replica that has missed an acquire too needs no release.
const MOST: usize = 100_000;
/// A release on another connection has arrived by then.
const OVERTAKING: Duration = Duration::from_millis(250);
/// The authority names a promoted replica within this time.
const ANNOUNCEMENT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct RecentReleases(VecDeque<(Moment, Request)>);

impl RecentReleases {
    pub fn note(&mut self, Request { key, owner, action }: &Request, now: Moment) {
        let action = match action {
            Action::Release { token } => Action::Release { token: *token },
            // A marker has waited for a replica, and may have been removed on purpose since.
            Action::Finish { .. } => Action::Finish { marker: None },
            Action::Acquire(_) | Action::Renew(_) => return,
        };
        if self.0.len() < MOST {
            self.0.push_back((now, Request { key: key.clone(), owner: *owner, action }));
        }
    }

    /// The primary has been proved as of `proved_at`, and every replica has what it wrote before `acknowledged_at`.
    pub fn trim(&mut self, proved_at: Option<Moment>, acknowledged_at: Option<Moment>) {
        let safe_before = proved_at.map(|at| at - ANNOUNCEMENT).max(acknowledged_at.map(|at| at - OVERTAKING));
        self.0.drain(..self.0.partition_point(|(sent_at, _)| Some(*sent_at) < safe_before));
        if self.0.is_empty() {
            self.0.shrink_to_fit();
        }
    }

    /// Whether pulses should go on, to show that the primary is still the same.
    pub fn need_pulses(&self, now: Moment) -> bool {
        self.0.back().is_some_and(|(sent_at, _)| now < *sent_at + ANNOUNCEMENT)
    }

    pub fn send_again(self, events: &dyn Events) {
        self.0.iter().for_each(|(_, release)| events.release_again(release));
    }
}
