//! What in this process depends on one primary's pulses. With nothing, the monitor rests.

use std::sync::Weak;
use std::task::Waker;

use fixedbitset::FixedBitSet;
use tokio::sync::Notify;

use crate::redis::trust::rule::Holds;
use crate::store::{Events, Moment, Source};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Demand {
    /// The monitor sends nothing until it is woken.
    Resting,
    /// Nobody has asked for anything since the latest pulse was sent.
    Met,
    Open,
}

pub(super) struct Reliance {
    source: Source,
    events: Weak<dyn Events>,
    /// The slots in which the primary has confirmed holds that may still exist.
    slots: FixedBitSet,
    /// When the driver has been told to doubt those holds.
    lapses_at: Moment,
    demand: Demand,
    /// Of those who wait for the trust to change.
    wakers: Vec<Waker>,
}

impl Reliance {
    pub fn new(source: Source, events: Weak<dyn Events>) -> Self {
        let slots = FixedBitSet::new();
        Self { source, events, slots, lapses_at: Moment::NEVER, demand: Demand::Open, wakers: Vec::new() }
    }

    /// Keeps pulses coming.
    pub fn demand(&mut self, pulse_wanted: &Notify) {
        if std::mem::replace(&mut self.demand, Demand::Open) == Demand::Resting {
            pulse_wanted.notify_one();
        }
    }

    /// A hold in `slot` is about to be confirmed, by a process that is fresh until then.
    pub fn add(&mut self, slot: u16, fresh_until: Moment) {
        self.slots.grow_and_insert(slot.into());
        self.set_lapse(fresh_until);
    }

    pub fn extend(&mut self, fresh_until: Moment) {
        if !self.slots.is_clear() {
            self.set_lapse(fresh_until);
        }
    }

    fn set_lapse(&mut self, time: Moment) {
        if std::mem::replace(&mut self.lapses_at, time) != time
            && let Some(events) = self.events.upgrade()
        {
            events.doubt_at(self.source, time);
        }
    }

    /// A node's pulses say nothing of the holds in a slot that has left it.
    pub fn keep_to(&mut self, owned: &FixedBitSet) -> Holds {
        if self.slots.is_subset(owned) {
            return Holds::Stand;
        }
        self.slots.intersect_with(owned);
        Holds::InDoubt
    }

    pub fn begin_pulse(&mut self) {
        self.demand = Demand::Met;
    }

    pub fn is_resting(&self) -> bool {
        self.demand == Demand::Resting
    }

    /// The slots to look for holds in, unless a pulse is wanted anyway.
    pub fn slots_if_quiet(&self) -> Option<FixedBitSet> {
        (self.demand != Demand::Open).then(|| self.slots.clone())
    }

    /// No hold was found. Returns whether the monitor may rest, which it may not if one has come meanwhile.
    pub fn rest(&mut self) -> bool {
        if self.demand == Demand::Open {
            return false;
        }
        self.end();
        true
    }

    pub fn end(&mut self) {
        self.demand = Demand::Resting;
        self.slots.clear();
        self.set_lapse(Moment::NEVER);
    }

    pub fn wake_on_change(&mut self, waker: &Waker) {
        if !self.wakers.iter().any(|known| known.will_wake(waker)) {
            self.wakers.push(waker.clone());
        }
    }

    pub fn take_wakers(&mut self) -> Vec<Waker> {
        std::mem::take(&mut self.wakers)
    }
}
