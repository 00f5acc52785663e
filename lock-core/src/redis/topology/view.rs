//! What Sentinels or cluster nodes say of the primaries, and what they agree on.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::time::Duration;

use crate::redis::config::Address;
use crate::redis::trust::replication::Standing;
use crate::store::Moment;

/// An answer counts for this long.
pub(super) const VIEW_LIFE: Duration = Duration::from_secs(1);

/// Outside a cluster, every key is in slot 0.
pub(super) const ONLY_SLOT: RangeInclusive<u16> = 0..=0;

/// What one server thinks of one primary.
#[derive(Debug)]
pub(super) struct Listing {
    pub address: Address,
    pub epoch: u64,
    pub slots: Vec<RangeInclusive<u16>>,
    pub liveness: Liveness,
    pub replicas: ReplicaStatus,
}

/// The state of a primary's replicas.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum ReplicaStatus {
    #[default]
    None,
    Down,
    /// This many are not known to be down.
    Up(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Liveness {
    /// It was heard from this long before the answer.
    Heard(Duration),
    Unreachable,
    BeingReplaced,
}

/// One server's answer.
#[derive(Debug)]
pub(super) struct View {
    /// Its id, if it has a vote in failovers. Two addresses may lead to one server.
    pub voter: Option<String>,
    pub voters: usize,
    pub primaries: Vec<Listing>,
    /// Others that are worth asking.
    pub peers: Vec<Address>,
}

impl View {
    pub fn being_replaced(&self) -> impl Iterator<Item = &Listing> {
        self.primaries.iter().filter(|primary| primary.liveness == Liveness::BeingReplaced)
    }
}

/// The answers that still count, each with the time at which it was asked for.
pub(super) struct Opinions<'a> {
    views: Vec<(Moment, &'a View)>,
    being_replaced: Vec<&'a Listing>,
    /// Each server's latest answer, however old.
    latest: Vec<&'a View>,
}

impl<'a> Opinions<'a> {
    pub fn gather(views: impl Iterator<Item = (Moment, &'a View)> + Clone, now: Moment) -> Self {
        let latest = views.clone().map(|(_, view)| view).collect();
        let views: Vec<_> = views.filter(|(at, _)| now < *at + VIEW_LIFE).collect();
        Self { being_replaced: views.iter().flat_map(|(_, view)| view.being_replaced()).collect(), views, latest }
    }

    /// The replicas of a primary that anyone says is being replaced.
    pub fn candidates(&self, address: &Address) -> Option<ReplicaStatus> {
        self.being_replaced.iter().filter(|listing| listing.address == *address).map(|listing| listing.replicas).max()
    }

    /// All that anyone named as a primary when it last answered.
    pub fn primaries(&self) -> BTreeSet<&'a Address> {
        self.latest.iter().flat_map(|view| &view.primaries).map(|listing| &listing.address).collect()
    }

    /// Whether most voters name `address` as a primary, in a listing that `agrees`.
    pub fn majority(&self, address: &Address, agrees: impl Fn(Moment, &Listing) -> bool) -> bool {
        let voters = self.views.iter().map(|(_, view)| view.voters).max().unwrap_or(usize::MAX);
        let ayes = self.views.iter().filter(|(at, view)| {
            view.primaries.iter().any(|listing| listing.address == *address && agrees(*at, listing))
        });
        ayes.filter_map(|(_, view)| view.voter.as_ref()).collect::<BTreeSet<_>>().len() > voters / 2
    }

    pub fn standing(&self, address: &Address, silent_since: Option<Moment>) -> Option<Standing> {
        match self.candidates(address) {
            Some(ReplicaStatus::Up(count)) => Some(Standing::Contested { heirs: count }),
            Some(_) => None,
            None => silent_since
                .filter(|&since| self.majority(address, |at, listing| confirms(listing, at, since)))
                .map(|silent_since| Standing::Vouched { silent_since }),
        }
    }
}

/// Whether a listing shows that a primary was not cut off together with its replicas: it has been
/// heard since they fell silent, or there is none that could be promoted.
fn confirms(listing: &Listing, asked_at: Moment, silent_since: Moment) -> bool {
    matches!(listing.liveness, Liveness::Heard(ago) if silent_since < asked_at - ago || listing.replicas <= ReplicaStatus::Down)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_answer_has_no_vote_but_its_primary_is_still_named() {
        let address = Address::Tcp { host: "127.0.0.1".to_owned(), port: 1 };
        let listing = Listing {
            address: address.clone(),
            epoch: 1,
            slots: vec![ONLY_SLOT],
            liveness: Liveness::Heard(Duration::ZERO),
            replicas: ReplicaStatus::None,
        };
        let view = View { voter: Some("a".to_owned()), voters: 1, primaries: vec![listing], peers: Vec::new() };
        let asked_at = Moment(0);
        for (now, has_vote) in [(asked_at, true), (asked_at + VIEW_LIFE, false)] {
            let opinions = Opinions::gather([(asked_at, &view)].into_iter(), now);
            assert_eq!(opinions.majority(&address, |_, _| true), has_vote);
            assert!(opinions.primaries().contains(&address));
        }
    }
}
