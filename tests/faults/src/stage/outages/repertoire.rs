//! The faults that each deployment can have.

use lock_checker::event::ServerFault::{self, *};

use crate::Topology;

const OF_ANY_PRIMARY: &[ServerFault] = &[Delay, Cut, Silence, Freeze, Crash, Restore, Flush, Evict];
const OF_A_REPLICATED_PRIMARY: &[ServerFault] =
    &[KillPrimary, KillReplica, StopReplicas, Failover, CutReplica, StrandPrimary, Partition];

/// What follows straight after a promotion.
#[derive(Clone, Copy)]
pub enum Sequel {
    None,
    /// A fault of the new primary, while the first is still in force.
    BeforeHealing(ServerFault),
    /// A fault of the new primary, before the other nodes have caught up with it.
    AfterHealing(ServerFault),
}

/// Only those among `chosen`, unless that is empty.
pub fn faults(topology: Topology, chosen: &[ServerFault]) -> Vec<ServerFault> {
    let own: &[&[ServerFault]] = match topology {
        Topology::Standalone => &[],
        Topology::Pair => &[OF_A_REPLICATED_PRIMARY],
        Topology::Trio => &[OF_A_REPLICATED_PRIMARY, &[PromoteLaggard, PromoteLaggard]],
        Topology::Sentinel => &[OF_A_REPLICATED_PRIMARY, &[PromoteLaggard, PromoteLaggard, KillSentinel]],
        Topology::Cluster => &[OF_A_REPLICATED_PRIMARY, &[PromoteLaggard, PromoteLaggard, MoveSlot, MoveSlot]],
    };
    let mut faults = [OF_ANY_PRIMARY, &own.concat()].concat();
    faults.retain(|&fault| is_among(fault, chosen));
    assert!(!faults.is_empty(), "{topology:?} can have none of the chosen faults");
    faults
}

pub fn sequels(chosen: &[ServerFault]) -> Vec<Sequel> {
    let among_chosen = |faults: &'static [ServerFault]| faults.iter().copied().filter(|&it| is_among(it, chosen));
    let before = among_chosen(&[Crash, Flush, Cut, Freeze]).map(Sequel::BeforeHealing);
    let after = among_chosen(&[Crash, Failover, KillPrimary]).map(Sequel::AfterHealing);
    before.chain(after).chain([Sequel::None; 9]).collect()
}

pub fn promotes(fault: ServerFault) -> bool {
    matches!(fault, KillPrimary | Failover | StrandPrimary | PromoteLaggard | Partition)
}

/// Whether it does so without a promotion.
pub fn loses_data(fault: ServerFault) -> bool {
    matches!(fault, Crash | Restore | Flush | Evict)
}

fn is_among(fault: ServerFault, chosen: &[ServerFault]) -> bool {
    chosen.is_empty() || chosen.contains(&fault)
}
