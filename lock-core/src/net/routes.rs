//! Which primary serves each slot. Outside a cluster there is one slot.

use std::cell::LazyCell;
use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::RedisStore;
use super::node::Node;
use super::view::{Opinions, Primary, Replicas, Verdict};
use crate::settings::Address;

#[derive(Clone, Default)]
struct Slot {
    node: Option<Arc<Node>>,
    /// The configuration epoch of the claim. Servers learn of a failover at different
    /// times, and a stale one must not lead back to the old primary.
    epoch: u64,
}

struct Known {
    node: Arc<Node>,
    slots: usize,
    /// A node that is only importing a slot has none yet, and is not to be retired for that.
    had_slots: bool,
    /// The epoch and slots of a claim that the routes agree with, so that a cluster's repeats of it cost nothing.
    settled: Option<(u64, Vec<RangeInclusive<u16>>)>,
}

pub(super) struct Routes {
    slots: Vec<Slot>,
    nodes: HashMap<Address, Known>,
}

impl Routes {
    pub fn new(slots: usize) -> Self {
        Self { slots: vec![Slot::default(); slots], nodes: HashMap::new() }
    }

    pub fn primary(&self, slot: u16) -> Option<Arc<Node>> {
        self.slots.get(usize::from(slot))?.node.clone()
    }

    pub fn nodes(&self) -> Vec<Arc<Node>> {
        self.nodes.values().map(|known| known.node.clone()).collect()
    }

    /// The node at `address`, which is taking over `slot`.
    pub fn node(&mut self, slot: u16, address: &Address, store: &Arc<RedisStore>) -> Arc<Node> {
        let former = self.slots.get(usize::from(slot)).and_then(|slot| slot.node.as_deref());
        let start =
            || Known { node: Node::start(address.clone(), former, store), slots: 0, had_slots: false, settled: None };
        self.nodes.entry(address.clone()).or_insert_with(start).node.clone()
    }

    pub fn assign(&mut self, slot: u16, address: &Address, store: &Arc<RedisStore>) -> Arc<Node> {
        let node = self.node(slot, address, store);
        let Some(slot) = self.slots.get_mut(usize::from(slot)) else { return node };
        if let Some(former) = slot.node.replace(node.clone()).and_then(|former| self.nodes.get_mut(&former.address)) {
            (former.slots, former.settled) = (former.slots - 1, None);
        }
        if let Some(known) = self.nodes.get_mut(address) {
            (known.slots, known.had_slots) = (known.slots + 1, true);
        }
        node
    }

    /// Takes in one server's word on a primary. An older claim wins only with a majority behind it, over a
    /// dead primary that nobody names any more, as when a deployment has been rebuilt.
    pub fn consider(&mut self, claim: &Primary, opinions: &Opinions<'_>, store: &Arc<RedisStore>) {
        let settled = self.nodes.get(&claim.address).and_then(|known| known.settled.as_ref());
        // A Sentinel's claim is cheap to take in again, and may list replicas that its first did not.
        if store.layout.clustered
            && settled.is_some_and(|(epoch, slots)| *epoch == claim.epoch && *slots == claim.slots)
        {
            return;
        }
        let is_heard = |_, claim: &Primary| matches!(claim.verdict, Verdict::Heard(_));
        let has_majority = LazyCell::new(|| opinions.majority(&claim.address, is_heard));
        let named = LazyCell::new(|| opinions.primaries());
        let is_outvoted = |node: &Node| node.is_down() && *has_majority && !named.contains(&node.address);
        // Answers that differ at the start tell of a promotion of any age.
        let (mut agreed, mut is_heir) = (true, store.is_ready());
        for number in claim.slots.iter().cloned().flatten() {
            let Some(slot) = self.slots.get_mut(usize::from(number)) else { continue };
            match &slot.node {
                Some(node) if node.address == claim.address => slot.epoch = slot.epoch.max(claim.epoch),
                Some(node) if claim.epoch <= slot.epoch && !is_outvoted(node) => agreed = false,
                former => {
                    is_heir &= former.is_some() && slot.epoch < claim.epoch;
                    slot.epoch = claim.epoch;
                    self.assign(number, &claim.address, store);
                }
            }
        }
        let Some(known) = self.nodes.get_mut(&claim.address) else { return };
        if agreed {
            known.settled = Some((claim.epoch, claim.slots.clone()));
        }
        let replication = &mut known.node.health.lock().replication;
        if !is_heir {
            replication.deny_succession();
        }
        if claim.replicas != Replicas::None {
            replication.hear_of_replicas();
        }
    }

    /// Removes the nodes that no longer serve any slot.
    pub fn take_replaced(&mut self) -> Vec<Arc<Node>> {
        let replaced = self.nodes.extract_if(|_, known| known.slots == 0 && (known.had_slots || known.node.is_down()));
        replaced.map(|(_, known)| known.node).collect()
    }
}
