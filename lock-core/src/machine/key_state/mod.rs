//! Everything that this process has to do with one key.
//!
//! An event changes a little of it: `calls` has those that come from a call, and `answers` those from the
//! store or the driver. After each one, `advance` does whatever has become possible.

mod advance;
mod answers;
mod calls;

use std::sync::Arc;

use smallvec::SmallVec;
use thin_vec::ThinVec;

use super::Step;
use super::bid::Bid;
use super::grant::Grant;
use super::queue::Queue;
use super::release::Release;
use super::seat::Seat;
use crate::store::{HashedKey, Owner};

#[derive(Debug)]
pub(crate) struct KeyState {
    key: HashedKey,
    queue: Queue,
    bid: Option<Box<Bid>>,
    /// Single attempts at further permits, so that a semaphore fills in a few round trips.
    /// There is no `bid` meanwhile: they could take its permits and have it refused.
    spare_bids: ThinVec<Bid>,
    grants: SmallVec<Grant, 1>,
    releases: ThinVec<Release>,
}

impl KeyState {
    pub fn new(key: HashedKey) -> Self {
        Self {
            key,
            queue: Queue::default(),
            bid: None,
            spare_bids: ThinVec::new(),
            grants: SmallVec::new(),
            releases: ThinVec::new(),
        }
    }

    pub fn key(&self) -> &HashedKey {
        &self.key
    }

    pub fn first_waiter(&mut self, step: &mut Step<'_>) -> Option<&Arc<Seat>> {
        self.queue.front(step)
    }

    /// First to last. Some that have left may be among them.
    pub fn waiters(&self) -> impl Iterator<Item = &Arc<Seat>> {
        self.queue.seats()
    }

    pub fn is_held(&self) -> bool {
        !self.grants.is_empty()
    }

    /// Whether it has a grant, or one may be on its way.
    pub fn may_hold(&self) -> bool {
        self.is_held() || !self.spare_bids.is_empty() || self.bid.as_deref().is_some_and(Bid::is_in_flight)
    }

    /// Whether the store may have something for a call that has left.
    pub fn owes_a_release(&self) -> bool {
        self.has_unconfirmed_release() || self.is_bidding() && self.queue.is_empty()
    }

    /// Whether all that is left is to undo strays.
    pub fn is_drained(&self) -> bool {
        self.queue.is_empty() && !self.is_held() && !self.owes_a_release()
    }

    pub fn is_unused(&self) -> bool {
        self.releases.is_empty() && self.is_drained()
    }

    fn is_bidding(&self) -> bool {
        self.bid.is_some() || !self.spare_bids.is_empty()
    }

    fn has_unconfirmed_release(&self) -> bool {
        !self.releases.iter().all(Release::is_confirmed)
    }

    fn grant(&mut self, owner: Owner) -> Option<&mut Grant> {
        self.grants.iter_mut().find(|grant| grant.owner == owner)
    }

    /// Offers the grants that have room to the waiters at the front.
    fn admit(&mut self, step: &mut Step<'_>) {
        while !self.queue.is_empty()
            && let Some(front) = self.queue.front(step)
            && let Some(grant) = self.grants.iter_mut().rev().find(|grant| grant.admits(front, step))
            && let Some(seat) = self.queue.pop()
        {
            grant.offer(seat, step);
        }
    }
}
