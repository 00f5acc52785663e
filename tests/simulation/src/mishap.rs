//! What the incidents of a deployment amount to, for the checks.

use std::time::Duration;

use lock_checker::check::Span;
use lock_checker::event::{Time, Worker};

use crate::world::World;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    /// From the loss of a primary until a failover has replaced it.
    Vacancy,
    /// The primary may be out of every process's reach, and then comes back.
    Outage,
    /// It may be out of this one's.
    Isolation(Worker),
    /// Keys are gone: a flush, an eviction or an empty restart.
    Erasure,
    /// A restart from an older file.
    Rollback,
    /// From a promotion until the authority names that primary, or a later one.
    Failover,
}

impl Mishap {
    pub fn loses_data(self) -> bool {
        self == Self::Erasure || self.brings_back_data()
    }

    pub fn brings_back_data(self) -> bool {
        matches!(self, Self::Rollback | Self::Failover)
    }
}

/// A mishap that lasts until this is dropped.
pub struct Lasting<'a>(&'a World, usize);

impl World {
    pub fn note_mishap(&self, mishap: Mishap, length: Duration) {
        let from = self.timers.stamp();
        self.history.borrow_mut().mishaps.push((mishap, Span { from, until: from.saturating_add(length) }));
    }

    pub fn begin_mishap(&self, mishap: Mishap) -> Lasting<'_> {
        self.note_mishap(mishap, Time::MAX);
        Lasting(self, self.history.borrow().mishaps.len() - 1)
    }
}

impl Drop for Lasting<'_> {
    fn drop(&mut self) {
        let Self(world, index) = *self;
        world.history.borrow_mut().mishaps[index].1.until = world.timers.stamp();
    }
}
