//! The replicas that a primary has had. Any of them may have been promoted in its place.

use std::collections::BTreeSet;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Roster {
    /// Rises when missing replicas are struck off, so that no process puts them back.
    pub edition: u64,
    /// There are at least this many, whatever their addresses.
    pub least: u32,
    /// Digests of their addresses.
    pub replicas: BTreeSet<u64>,
}

impl Roster {
    pub fn count(&self) -> u32 {
        u32::try_from(self.replicas.len()).unwrap_or(u32::MAX).max(self.least)
    }

    /// A new primary's. The old one takes its place among the replicas, at an address that is not known.
    pub fn inherited(&self) -> Self {
        Self { least: self.count(), ..Self::default() }
    }

    pub fn merge(&mut self, other: &Self) {
        if self.edition < other.edition {
            self.clone_from(other);
        } else if self.edition == other.edition {
            self.least = self.least.max(other.least);
            self.replicas.extend(&other.replicas);
        }
    }

    pub fn reduced_to(&self, present: &BTreeSet<u64>) -> Self {
        Self { edition: self.edition.saturating_add(1), least: 0, replicas: present.clone() }
    }
}
