//! Which primary serves each slot. Outside a cluster there is one slot.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::{Arc, Weak};

use super::view::{Listing, Opinions};
use crate::redis::config::Address;
use crate::redis::conn::{Node, Router, Shared};
use crate::redis::wire::layout::SLOTS;

#[derive(Clone, Default)]
struct Slot {
    node: Option<Arc<Node>>,
    /// The configuration epoch of the listing. Servers learn of a failover at different
    /// times, and a stale one must not lead back to the old primary.
    epoch: u64,
}

struct Known {
    node: Arc<Node>,
    slots: usize,
    /// A node that is only importing a slot has none yet, and is not to be retired for that.
    had_slots: bool,
    /// The epoch and slots of a listing that the routes agree with, so that a cluster's repeats of it cost nothing.
    settled: Option<(u64, Vec<RangeInclusive<u16>>)>,
}

pub(super) struct Routes {
    slots: Vec<Slot>,
    nodes: BTreeMap<Address, Known>,
    shared: Arc<Shared>,
    router: Weak<dyn Router>,
}

impl Routes {
    pub fn new(shared: Arc<Shared>, router: Weak<dyn Router>) -> Self {
        let slots = if shared.layout.clustered { SLOTS } else { 1 };
        Self { slots: vec![Slot::default(); slots], nodes: BTreeMap::new(), shared, router }
    }

    pub fn primary(&self, slot: u16) -> Option<Arc<Node>> {
        self.slots.get(usize::from(slot))?.node.clone()
    }

    pub fn nodes(&self) -> Vec<Arc<Node>> {
        self.nodes.values().map(|known| known.node.clone()).collect()
    }

    pub fn node(&mut self, address: &Address) -> Arc<Node> {
        let start = || Known {
            node: Node::start(address.clone(), &self.shared, self.router.clone()),
            slots: 0,
            had_slots: false,
            settled: None,
        };
        self.nodes.entry(address.clone()).or_insert_with(start).node.clone()
    }

    pub fn assign(&mut self, slot: u16, address: &Address) -> Arc<Node> {
        let node = self.node(address);
        let Some(slot) = self.slots.get_mut(usize::from(slot)) else { return node };
        if let Some(former) =
            slot.node.replace(node.clone()).and_then(|former| self.nodes.get_mut(&former.server.address))
        {
            former.slots -= 1;
            former.settled = None;
        }
        if let Some(known) = self.nodes.get_mut(address) {
            known.slots += 1;
            known.had_slots = true;
        }
        node
    }

    /// Takes in one server's word on a primary. An older listing wins only with a majority behind it, over a
    /// dead primary that nobody names any more, as when a deployment has been rebuilt.
    pub fn consider(&mut self, listing: &Listing, opinions: &Opinions<'_>) {
        let settled = self.nodes.get(&listing.address).and_then(|known| known.settled.as_ref());
        if settled.is_some_and(|(epoch, slots)| *epoch == listing.epoch && *slots == listing.slots) {
            return;
        }
        let has_majority = LazyCell::new(|| opinions.is_up_by_majority(&listing.address));
        let named = LazyCell::new(|| opinions.primaries());
        let is_outvoted = |node: &Node| node.server.is_down() && *has_majority && !named.contains(&node.server.address);
        let mut agreed = true;
        for number in listing.slots.iter().cloned().flatten() {
            let Some(slot) = self.slots.get_mut(usize::from(number)) else { continue };
            match &slot.node {
                Some(node) if node.server.address == listing.address => slot.epoch = slot.epoch.max(listing.epoch),
                Some(node) if listing.epoch <= slot.epoch && !is_outvoted(node) => agreed = false,
                _ => {
                    slot.epoch = listing.epoch;
                    self.assign(number, &listing.address);
                }
            }
        }
        if agreed && let Some(known) = self.nodes.get_mut(&listing.address) {
            known.settled = Some((listing.epoch, listing.slots.clone()));
        }
    }

    /// Removes the nodes that no longer serve any slot.
    pub fn take_replaced(&mut self) -> Vec<Arc<Node>> {
        let replaced =
            self.nodes.extract_if(.., |_, known| known.slots == 0 && (known.had_slots || known.node.server.is_down()));
        replaced.map(|(_, known)| known.node).collect()
    }
}
