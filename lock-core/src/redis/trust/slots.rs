//! The slots of a cluster node, and since when it has had them.
//!
//! A slot's former node may have forgotten a lock just before the slot moved, so an arrival counts as a new reign
//! for that slot.

use std::time::Duration;

use fixedbitset::FixedBitSet;

use super::digest;
use crate::redis::wire::layout::SLOTS;
use crate::store::Moment;

/// What a node says of itself in CLUSTER NODES.
#[derive(Clone, Debug)]
pub(crate) struct Claim {
    /// Without those that are migrating, whose keys may be elsewhere already.
    pub slots: FixedBitSet,
    /// Of the slots and the node's epoch, which rises when slots come back.
    pub digest: u64,
    /// It has no slot at all, though it may be importing one.
    pub is_slotless: bool,
}

impl Claim {
    /// With `only_slot`, no other slot is of interest.
    pub fn parse(nodes: &str, only_slot: Option<u16>) -> Option<Self> {
        let is_own =
            |line: &&str| line.split(' ').nth(2).is_some_and(|flags| flags.split(',').any(|it| it == "myself"));
        let fields: Vec<_> = nodes.lines().find(is_own)?.split(' ').collect();
        let [_id, _address, _flags, _primary, _pinged_at, _heard_at, epoch, _link, ref ranges @ ..] = fields[..] else {
            return None;
        };
        let slot = |number: &str| number.parse().ok().filter(|slot| *slot < SLOTS);
        let mut slots = FixedBitSet::with_capacity(SLOTS);
        for range in ranges.iter().filter(|range| !range.starts_with('[')) {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            slots.extend(slot(first)?..=slot(last)?);
        }
        let is_slotless = slots.is_clear();
        for migrating in ranges.iter().filter_map(|range| range.strip_prefix('[')?.split_once("->-")) {
            slots.remove(slot(migrating.0)?);
        }
        if let Some(only_slot) = only_slot {
            slots.intersect_with(&FixedBitSet::from_iter([only_slot.into()]));
        }
        Some(Self { slots, digest: digest(&format!("{epoch} {}", ranges.join(" "))), is_slotless })
    }

    /// Where the reign record is kept. Slots move in runs, so the first in a scrambled order seldom changes.
    pub fn record_slot(&self) -> Option<u16> {
        let slots = self.slots.ones().filter_map(|slot| u16::try_from(slot).ok());
        slots.min_by_key(|slot| slot.wrapping_add(1).wrapping_mul(40_503))
    }
}

#[derive(Debug, Default)]
pub(super) struct Arrivals {
    /// The latest, with when it was seen.
    claim: Option<(Claim, Moment)>,
    /// The slots that have come within the delay, oldest first.
    recent: Vec<(FixedBitSet, Moment)>,
}

impl Arrivals {
    /// `recorded` is the digest in the reign record: of slots that a process has watched the node have for the delay.
    pub fn note(&mut self, claim: &Claim, recorded: Option<u64>, now: Moment, delay: Duration) {
        let mut arrived = claim.slots.clone();
        // Over a longer time, a slot may have left and come back, and only the record may show that.
        let is_unchanged = |last: &Claim| last.digest == claim.digest && recorded.is_none_or(|it| it == claim.digest);
        let is_comparable = |(last, seen_at): &(Claim, Moment)| now < *seen_at + delay || is_unchanged(last);
        if let Some((last, _)) = self.claim.replace((claim.clone(), now)).filter(is_comparable) {
            arrived.difference_with(&last.slots);
        }
        self.recent.retain(|(_, arrived_at)| now < *arrived_at + delay);
        if recorded == Some(claim.digest) {
            self.recent.clear();
        } else if !arrived.is_clear() {
            self.recent.push((arrived, now));
        }
    }

    /// The digest to record, else 0.
    pub fn settled(&self) -> u64 {
        self.claim.as_ref().filter(|_| self.recent.is_empty()).map_or(0, |(claim, _)| claim.digest)
    }

    pub fn latest(&self) -> Option<Moment> {
        self.recent.last().map(|(_, arrived_at)| *arrived_at)
    }

    /// When the slot came, if lately. One that has yet to come counts from `now`.
    pub fn of(&self, slot: u16, now: Moment) -> Option<Moment> {
        let (claim, _) = self.claim.as_ref()?;
        if !claim.slots.contains(slot.into()) {
            return Some(now);
        }
        self.recent.iter().rfind(|(slots, _)| slots.contains(slot.into())).map(|(_, arrived_at)| *arrived_at)
    }
}
