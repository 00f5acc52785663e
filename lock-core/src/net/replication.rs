//! What a write on one primary needs before it counts, given what is known of its replicas.

use std::time::Duration;

use super::info::Info;
use crate::timing::Moment;

/// A replica that is merely far away acknowledges sooner than this.
const PATIENCE: Duration = Duration::from_millis(400);
/// Between looks that are further apart than this, a replica may have come and gone.
const BLIND_SPELL: Duration = Duration::from_millis(700);
/// A primary that was last known to stand longer ago than this was not replaced just now.
const RECENTLY: Duration = Duration::from_millis(1500);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Proof {
    #[default]
    None,
    /// An INFO after the write, which shows that there is still no replica to wait for.
    Look,
    /// A WAIT for this many replicas.
    Acks(u32),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Replicas {
    #[default]
    Unheard,
    /// Something has asked for its data, which may be a first replica or only a backup.
    Possible,
    /// It was promoted, so one may come online at any moment.
    Expected,
    /// It has had one since its promotion. A partitioned primary reports none, so this stays.
    Needed,
}

/// Replicas have stopped acknowledging.
#[derive(Debug)]
struct Trouble {
    since: Moment,
    /// A replica that acknowledges this offset is back.
    offset: u64,
}

/// What the Sentinels or the cluster say of a primary.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    /// It is still the primary, though its replicas have been silent since then.
    Vouched { silent_since: Moment },
    /// Any of this many replicas may be promoted in its place.
    Contested { heirs: u32 },
}

#[derive(Debug, Default)]
pub(super) struct Replication {
    /// Whether there are Sentinels or a cluster to vouch for it.
    is_supervised: bool,
    /// Changes with a promotion, a restart, or an hour without replicas.
    id: Option<String>,
    /// How often a promotion has shown in the id.
    promotions: u32,
    replicas: Replicas,
    trouble: Option<Trouble>,
    /// With the time until which it holds.
    standing: Option<(Standing, Moment)>,
    looked_at: Option<Moment>,
    stood_at: Option<Moment>,
}

impl Replication {
    pub fn new(is_supervised: bool) -> Self {
        Self { is_supervised, ..Self::default() }
    }

    pub fn proof(&self, now: Moment) -> Proof {
        let standing = self.standing.filter(|(_, until)| now < *until).map(|(standing, _)| standing);
        match (standing, self.replicas) {
            (Some(Standing::Contested { heirs: heirs @ 1.. }), _) => Proof::Acks(heirs),
            (Some(Standing::Vouched { silent_since }), _) if self.troubled_since(now) == Some(silent_since) => {
                Proof::Look
            }
            (_, Replicas::Unheard) => Proof::None,
            (_, Replicas::Possible | Replicas::Expected) => Proof::Look,
            (_, Replicas::Needed) => Proof::Acks(1),
        }
    }

    /// `started_at` is given if the server is another process than the one looked at last.
    pub fn look(&mut self, info: Info<'_>, started_at: Option<Moment>, now: Moment) {
        let looked_at = self.looked_at.replace(now);
        let was_blind = self.is_supervised && looked_at.is_some_and(|at| at + BLIND_SPELL < now);
        let id = info.field("master_replid").unwrap_or_default();
        let is_first = self.id.is_none();
        if self.id.as_deref() != Some(id) && self.id.replace(id.to_owned()).is_some() {
            self.trouble = None;
            // Under supervision a promoted primary has another address, and comes from `successor`.
            if !self.is_supervised && info.has_former_id() && started_at <= looked_at {
                (self.replicas, self.promotions) = (Replicas::Expected, self.promotions.wrapping_add(1));
            }
        }
        let acknowledged = info.acknowledged();
        self.replicas = match self.replicas {
            Replicas::Needed => Replicas::Needed,
            // What a node took just before it was demoted must not pass without a replica.
            _ if acknowledged.is_some() || info.is_replica() => Replicas::Needed,
            // A slot may also have moved to a primary that was never promoted.
            Replicas::Expected if self.is_supervised && (info.has_former_id() || !is_first) => {
                if was_blind {
                    Replicas::Needed
                } else {
                    Replicas::Expected
                }
            }
            // It keeps a backlog from its promotion or a replica's first request, and for an hour after.
            _ if info.number("repl_backlog_active") != Some(1) => Replicas::Unheard,
            _ if info.has_former_id() => Replicas::Expected,
            _ => Replicas::Possible,
        };
        self.trouble.take_if(|trouble| acknowledged.map_or(was_blind, |offset| trouble.offset <= offset));
        if acknowledged.is_none() {
            self.missed(info.offset(), now);
        }
        if info.hears_a_replica() {
            self.stood(now);
        }
    }

    pub fn promotions(&self) -> u32 {
        self.promotions
    }

    /// What is known of the primary that takes this one's slots. If that may have been promoted
    /// long ago, it may have gained a replica since, and have been cut off from it.
    pub fn successor(&self, now: Moment) -> Self {
        let replicas = match self.replicas {
            Replicas::Unheard | Replicas::Possible => Replicas::Unheard,
            _ if self.stood_at.is_some_and(|at| now <= at + RECENTLY) => Replicas::Expected,
            _ => Replicas::Needed,
        };
        Self { replicas, looked_at: Some(now), ..Self::new(self.is_supervised) }
    }

    /// Others know of replicas, which the primary may have been cut off from already.
    pub fn need_replicas(&mut self) {
        self.replicas = Replicas::Needed;
    }

    pub fn acknowledged(&mut self) {
        (self.replicas, self.trouble) = (Replicas::Needed, None);
    }

    /// No replica has acknowledged `offset`, though they were asked to or none was there.
    pub fn missed(&mut self, offset: u64, since: Moment) {
        if self.replicas == Replicas::Needed {
            self.trouble.get_or_insert(Trouble { since, offset });
        }
    }

    /// When the replicas fell silent, once that is long enough ago to doubt them.
    pub fn troubled_since(&self, now: Moment) -> Option<Moment> {
        self.trouble.as_ref().map(|trouble| trouble.since).filter(|since| *since + PATIENCE <= now)
    }

    /// Whether to look often, so that no blind spell comes of mere idleness.
    pub fn lacks_replicas(&self) -> bool {
        self.is_supervised && (self.trouble.is_some() || self.replicas == Replicas::Expected)
    }

    pub fn set_standing(&mut self, standing: Option<Standing>, until: Moment) {
        self.standing = standing.map(|standing| (standing, until));
    }

    /// Nothing had replaced it by `at`.
    pub fn stood(&mut self, at: Moment) {
        self.stood_at = self.stood_at.max(Some(at));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PROMOTED: &str = "master_replid2:a\r\nrepl_backlog_active:1\r\n";

    fn at(millis: u64) -> Moment {
        Moment(0) + Duration::from_millis(millis)
    }

    fn online(offset: u64) -> String {
        format!("slave0:ip=10.0.0.2,port=1,state=online,offset={offset},lag=0\r\n")
    }

    /// Returns the proof that is needed after the look.
    fn look(replication: &mut Replication, id: &str, lines: &str, millis: u64) -> Proof {
        let info = format!("role:master\r\n{lines}master_replid:{id}\r\nmaster_repl_offset:100\r\n");
        replication.look(Info(&info), None, at(millis));
        replication.proof(at(millis))
    }

    fn vouch(replication: &mut Replication, millis: u64) {
        let standing = replication.troubled_since(at(millis)).map(|silent_since| Standing::Vouched { silent_since });
        replication.set_standing(standing, at(millis + 1000));
    }

    #[test]
    fn the_need_for_an_acknowledgement_outlives_the_replica_and_a_restart_but_not_a_promotion() {
        let replication = &mut Replication::new(false);
        assert_eq!(look(replication, "a", "", 0), Proof::None);
        assert_eq!(look(replication, "a", &online(100), 1), Proof::Acks(1));
        assert_eq!(look(replication, "a", "", 60_000), Proof::Acks(1));
        assert_eq!(look(replication, "b", "master_replid2:0000\r\n", 60_001), Proof::Acks(1));
        assert_eq!(look(replication, "c", PROMOTED, 60_002), Proof::Look);
        assert_eq!(look(replication, "c", PROMOTED, 120_000), Proof::Look);
    }

    #[test]
    fn a_start_from_an_rdb_file_is_no_promotion() {
        let after_a_new_id = |is_supervised, started_at| {
            let mut replication = Replication::new(is_supervised);
            look(&mut replication, "a", &online(100), 5000);
            replication.look(Info(&format!("master_replid:b\r\n{PROMOTED}")), Some(at(started_at)), at(9000));
            replication.proof(at(9000))
        };
        assert_eq!(after_a_new_id(false, 1000), Proof::Look);
        assert_eq!(after_a_new_id(false, 6000), Proof::Acks(1));
        assert_eq!(after_a_new_id(true, 1000), Proof::Acks(1));
    }

    #[test]
    fn a_successor_is_exempt_only_if_it_is_heard_of_and_seen_at_once() {
        let mut former = Replication::new(true);
        look(&mut former, "a", &online(100), 0);
        // A replica that is listed, but silent, may have been promoted.
        look(&mut former, "a", &online(100).replace("lag=0", "lag=2"), 1000);
        assert_eq!(look(&mut former.successor(at(1000)), "b", PROMOTED, 1100), Proof::Look);
        assert_eq!(look(&mut former.successor(at(1000)), "b", PROMOTED, 2000), Proof::Acks(1));
        assert_eq!(look(&mut former.successor(at(2000)), "b", PROMOTED, 2100), Proof::Acks(1));
        assert_eq!(look(&mut former.successor(at(1000)), "never replicated", "", 2000), Proof::None);
    }

    #[test]
    fn a_backup_is_no_replica() {
        let (replication, backlog) = (&mut Replication::new(true), "repl_backlog_active:1\r\n");
        assert_eq!(look(replication, "a", &(online(0).replace("port=1", "port=0") + backlog), 0), Proof::Look);
        assert_eq!(look(replication, "a", backlog, 5000), Proof::Look);
        assert_eq!(look(replication, "a", "repl_backlog_active:0\r\n", 6000), Proof::None);
    }

    #[test]
    fn vouching_waives_it_only_for_a_while_and_only_until_a_replica_catches_up() {
        let replication = &mut Replication::new(true);
        look(replication, "a", &online(90), 0);
        replication.missed(100, at(10));
        vouch(replication, 20);
        assert_eq!(replication.proof(at(500)), Proof::Acks(1));
        vouch(replication, 500);
        assert_eq!(look(replication, "a", &online(99), 600), Proof::Look);
        assert_eq!(replication.proof(at(1500)), Proof::Acks(1));
        assert_eq!(look(replication, "a", &online(100), 700), Proof::Acks(1));

        // The old word does not cover a new silence.
        replication.missed(200, at(710));
        assert_eq!(replication.proof(at(1400)), Proof::Acks(1));
    }

    #[test]
    fn a_blind_spell_ends_every_exemption() {
        let replication = &mut Replication::new(true);
        assert_eq!(look(replication, "b", PROMOTED, 0), Proof::Look);
        assert_eq!(look(replication, "b", PROMOTED, 600), Proof::Look);
        assert_eq!(look(replication, "b", PROMOTED, 1400), Proof::Acks(1));
        vouch(replication, 1900);
        assert_eq!(look(replication, "b", PROMOTED, 1900), Proof::Look);
        assert_eq!(look(replication, "b", PROMOTED, 2700), Proof::Acks(1));
    }

    #[test]
    fn a_demoted_node_passes_nothing() {
        let replication = &mut Replication::new(true);
        look(replication, "b", PROMOTED, 0);
        replication.look(Info(&format!("role:slave\r\nmaster_replid:c\r\n{PROMOTED}")), None, at(1));
        assert_eq!(replication.proof(at(1)), Proof::Acks(1));
    }
}
