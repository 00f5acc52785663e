//! What Sentinels or cluster nodes say of the primaries, and what they agree on.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::time::Duration;

use crate::redis::config::Address;
use crate::redis::trust::rule::Votes;
use crate::store::Moment;

/// An answer can lead back to an older epoch for this long.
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
    /// Those that are down included.
    pub replicas: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Liveness {
    Up,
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
    pub fn sees_a_failover(&self) -> bool {
        self.primaries.iter().any(|primary| primary.liveness == Liveness::BeingReplaced)
    }
}

/// Each server's latest answer, with the time at which it was asked for.
pub(super) struct Opinions<'a> {
    views: Vec<(Moment, &'a View)>,
    /// The fewest voters that there may be, whatever the answers say.
    least_voters: usize,
    now: Moment,
}

impl<'a> Opinions<'a> {
    pub fn gather(views: impl Iterator<Item = (Moment, &'a View)>, least_voters: usize, now: Moment) -> Self {
        Self { views: views.collect(), least_voters, now }
    }

    /// All that anyone named as a primary when it last answered.
    pub fn primaries(&self) -> BTreeSet<&'a Address> {
        self.views.iter().flat_map(|(_, view)| &view.primaries).map(|listing| &listing.address).collect()
    }

    /// Who names `address` as a primary, latest first.
    fn ayes(&self, address: &Address) -> Vec<(Moment, &'a View, &'a Listing)> {
        let listing = |view: &'a View| view.primaries.iter().find(|listing| listing.address == *address);
        let mut ayes: Vec<_> = self.views.iter().filter_map(|&(at, view)| Some((at, view, listing(view)?))).collect();
        ayes.sort_by_key(|(at, ..)| Reverse(*at));
        ayes
    }

    /// The time since which most voters have given one of these answers, which come latest first.
    fn majority(&self, ayes: impl Iterator<Item = (Moment, &'a View)>) -> Option<Moment> {
        let voters = self.views.iter().map(|(_, view)| view.voters).max()?.max(self.least_voters);
        let mut counted = BTreeSet::new();
        let mut votes = ayes.filter(|(_, view)| view.voter.as_ref().is_some_and(|voter| counted.insert(voter)));
        votes.nth(voters / 2).map(|(asked_at, _)| asked_at)
    }

    pub fn is_up_by_majority(&self, address: &Address) -> bool {
        let ayes = self.ayes(address).into_iter().filter(|(.., listing)| listing.liveness == Liveness::Up);
        self.majority(ayes.map(|(at, view, _)| (at, view))).is_some_and(|asked_at| self.now < asked_at + VIEW_LIFE)
    }

    pub fn votes(&self, address: &Address) -> Votes {
        let ayes = self.ayes(address);
        // One that names it in an older epoch may yet name the primary that came in between.
        let in_epoch = |epoch| {
            let agreeing = ayes.iter().filter(|(.., listing)| listing.epoch == epoch);
            Some((self.majority(agreeing.map(|&(at, view, _)| (at, view)))?, epoch))
        };
        let epochs: BTreeSet<_> = ayes.iter().map(|(.., listing)| listing.epoch).collect();
        Votes {
            majority: epochs.into_iter().rev().find_map(in_epoch),
            latest: ayes.first().map(|(asked_at, ..)| *asked_at),
            replicas: ayes.iter().map(|(.., listing)| listing.replicas).max().unwrap_or(0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(port: u16) -> Address {
        Address::Tcp { host: "127.0.0.1".to_owned(), port }
    }

    /// The view of one of three voters.
    fn view(voter: &str, port: u16, epoch: u64) -> View {
        let listing =
            Listing { address: address(port), epoch, slots: vec![ONLY_SLOT], liveness: Liveness::Up, replicas: 1 };
        View { voter: Some(voter.to_owned()), voters: 3, primaries: vec![listing], peers: Vec::new() }
    }

    /// They were asked at the moments 0, 1 and so on.
    fn majority_for_port_1(views: &[View]) -> Option<(Moment, u64)> {
        Opinions::gather((0..).map(Moment).zip(views), 0, Moment(9)).votes(&address(1)).majority
    }

    #[test]
    fn a_majority_dates_from_the_oldest_answer_that_it_needs() {
        assert_eq!(majority_for_port_1(&[view("a", 1, 4), view("b", 1, 4), view("c", 1, 4)]), Some((Moment(1), 4)));
        assert_eq!(majority_for_port_1(&[view("a", 1, 4), view("b", 2, 5), view("c", 1, 4)]), Some((Moment(0), 4)));
    }

    #[test]
    fn a_majority_needs_different_voters_in_one_epoch() {
        assert_eq!(majority_for_port_1(&[view("a", 1, 4), view("a", 1, 4)]), None);
        assert_eq!(majority_for_port_1(&[view("a", 1, 4), view("b", 2, 5), view("c", 1, 6)]), None);
    }

    #[test]
    fn an_old_answer_outvotes_nobody_but_its_primary_is_still_named() {
        let views = [view("a", 1, 1), view("b", 1, 1)];
        for (now, counts) in [(Moment(0), true), (Moment(0) + VIEW_LIFE, false)] {
            let opinions = Opinions::gather(views.iter().map(|view| (Moment(0), view)), 0, now);
            assert_eq!(opinions.is_up_by_majority(&address(1)), counts);
            assert!(opinions.primaries().contains(&address(1)));
        }
    }
}
