//! What a write on one primary needs before it counts, given what is known of its replicas.

use std::mem::replace;
use std::time::Duration;

use super::info::Info;
use crate::store::Moment;

/// A replica that is merely far away acknowledges sooner than this.
const PATIENCE: Duration = Duration::from_millis(400);
/// Too short for a replica to be promoted, gain one of its own and be cut off from it.
const MOMENT_AGO: Duration = Duration::from_millis(750);
/// A server's uptime may put its start this much too late.
const UPTIME_ERROR: Duration = Duration::from_secs(2);
/// A replica that comes and goes this often without acknowledging is no longer waited for anew.
const FALSE_STARTS: u8 = 3;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Proof {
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
pub(crate) enum Standing {
    /// It is still the primary, though its replicas have been silent since then.
    Vouched { silent_since: Moment },
    /// Any of this many replicas may be promoted in its place.
    Contested { heirs: u32 },
}

#[derive(Debug, Default)]
pub(crate) struct Replication {
    /// Whether there are Sentinels or a cluster to vouch for it.
    is_supervised: bool,
    /// Whether it took its slots from another that this process knew, and may have been promoted for that.
    is_successor: bool,
    /// Whether the Sentinels or the cluster have listed replicas of it.
    has_listed_replicas: bool,
    /// Changes with a promotion, a restart, or an hour without replicas.
    id: String,
    former_id: Option<String>,
    /// How often a promotion has shown in the id.
    promotions: u32,
    replicas: Replicas,
    trouble: Option<Trouble>,
    /// With the time until which it holds.
    standing: Option<(Standing, Moment)>,
    /// When the last look was asked for.
    looked_at: Option<Moment>,
    /// As of the last look.
    departures: u64,
    false_starts: u8,
    /// When nothing had replaced it yet. Before the first look, that of the primary whose slots it takes.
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
    pub fn look(&mut self, info: Info<'_>, started_at: Option<Moment>, asked_at: Moment, now: Moment) {
        // One that has gone may have acknowledged first, while this process was paused or cut off.
        let mut may_have_lost_one =
            info.departures().is_some_and(|count| replace(&mut self.departures, count) != count);
        let (id, has_former_id) = (info.field("master_replid").unwrap_or_default(), info.former_id().is_some());
        let looked_at = self.looked_at.replace(asked_at);
        if looked_at.is_none() {
            let is_old_news = self.is_successor && self.stood_at.is_none_or(|at| at + MOMENT_AGO < now);
            // A restart wipes out the count of the replicas that it has lost.
            let has_restarted = started_at > self.stood_at.map(|at| at + UPTIME_ERROR);
            self.is_successor &= has_former_id && !has_restarted;
            if is_old_news && may_have_lost_one && has_former_id || self.has_listed_replicas && !self.is_successor {
                self.replicas = Replicas::Needed;
            }
        } else if self.id != id {
            self.trouble = None;
            may_have_lost_one |= started_at.is_some();
            let replaced = self.former_id.as_deref();
            if !self.is_supervised && has_former_id && started_at <= looked_at && replaced != Some(id) {
                // Under supervision a promoted primary has another address, and comes from `successor`.
                (self.replicas, self.promotions) = (Replicas::Expected, self.promotions.wrapping_add(1));
            }
            if replaced.is_some_and(|replaced| replaced == id || Some(replaced) == info.former_id()) {
                // The address has led back to the replaced primary, or to what may be it after a restart.
                self.replicas = Replicas::Needed;
            }
        }
        if self.id != id {
            (self.id, self.former_id) = (id.to_owned(), info.former_id().map(str::to_owned));
        }
        let acknowledged = info.acknowledged_by(1);
        self.replicas = match self.replicas {
            Replicas::Needed => Replicas::Needed,
            // What a node took just before it was demoted must not pass without a replica.
            _ if acknowledged.is_some() || info.is_replica() => Replicas::Needed,
            Replicas::Expected if may_have_lost_one && self.is_supervised => Replicas::Needed,
            // It keeps a backlog from its promotion or a replica's first request, and for an hour after.
            _ if info.number("repl_backlog_active") != Some(1) => Replicas::Unheard,
            _ if has_former_id => Replicas::Expected,
            _ => Replicas::Possible,
        };
        match &self.trouble {
            Some(trouble) if Some(trouble.offset) <= acknowledged => (self.trouble, self.false_starts) = (None, 0),
            Some(_) if may_have_lost_one && self.false_starts < FALSE_STARTS => {
                (self.trouble, self.false_starts) = (None, self.false_starts + 1);
            }
            _ => {}
        }
        if acknowledged.is_none() {
            self.missed(info.offset(), now);
        }
    }

    pub fn promotions(&self) -> u32 {
        self.promotions
    }

    /// What is known of the primary that takes this one's slots: only when it can have been promoted.
    pub fn successor(&self) -> Self {
        Self { is_successor: true, stood_at: self.stood_at, ..Self::new(self.is_supervised) }
    }

    /// It has its slots by no promotion that this process has followed.
    pub fn deny_succession(&mut self) {
        self.is_successor = false;
    }

    /// Others know of replicas, which the primary may have been cut off from already. Those of one
    /// that has just been promoted have yet to follow it.
    pub fn hear_of_replicas(&mut self) {
        self.has_listed_replicas = true;
        if !self.is_successor {
            self.replicas = Replicas::Needed;
        }
    }

    pub fn acknowledged(&mut self) {
        (self.replicas, self.trouble, self.false_starts) = (Replicas::Needed, None, 0);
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

    pub fn set_standing(&mut self, standing: Option<Standing>, until: Moment) {
        self.standing = standing.map(|standing| (standing, until));
    }

    /// Nothing had replaced it by `at`.
    pub fn stood(&mut self, at: Moment) {
        // A successor's first look needs the time of its predecessor.
        if !self.is_successor || self.looked_at.is_some() {
            self.stood_at = self.stood_at.max(Some(at));
        }
    }

    pub fn has_stood(&self) -> bool {
        self.stood_at.is_some()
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

    /// A promoted primary that this many replicas have left.
    fn left(departures: u64) -> String {
        format!("{PROMOTED}sync_full:{departures}\r\n")
    }

    /// Returns the proof that is needed after the look.
    fn look(replication: &mut Replication, id: &str, lines: &str, millis: u64) -> Proof {
        let info = format!("role:master\r\n{lines}master_replid:{id}\r\nmaster_repl_offset:100\r\n");
        replication.look(Info(&info), None, at(millis), at(millis));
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
    fn the_primary_that_was_replaced_is_never_exempt() {
        let replication = &mut Replication::new(false);
        assert_eq!(look(replication, "b", PROMOTED, 0), Proof::Look);
        assert_eq!(look(replication, "a", &PROMOTED.replace(":a", ":older"), 1), Proof::Acks(1));
        assert_eq!(look(replication, "b", PROMOTED, 2), Proof::Look);
        assert_eq!(look(replication, "a, restarted from its RDB file", PROMOTED, 3), Proof::Acks(1));
    }

    #[test]
    fn a_second_heir_of_one_primary_ends_the_connections_to_the_first() {
        let replication = &mut Replication::new(false);
        look(replication, "b", PROMOTED, 0);
        assert_eq!(look(replication, "c", PROMOTED, 1), Proof::Acks(1));
        assert_eq!(replication.promotions(), 1);
    }

    #[test]
    fn a_start_from_an_rdb_file_is_no_promotion() {
        let after_a_new_id = |is_supervised, started_at| {
            let mut replication = Replication::new(is_supervised);
            look(&mut replication, "a", &online(100), 5000);
            replication.look(Info(&format!("master_replid:b\r\n{PROMOTED}")), Some(at(started_at)), at(9000), at(9000));
            replication.proof(at(9000))
        };
        assert_eq!(after_a_new_id(false, 1000), Proof::Look);
        assert_eq!(after_a_new_id(false, 6000), Proof::Acks(1));
        assert_eq!(after_a_new_id(true, 1000), Proof::Acks(1));
    }

    #[test]
    fn a_successor_that_has_ever_lost_a_replica_is_exempt_only_if_it_was_promoted_a_moment_ago() {
        let mut former = Replication::new(true);
        former.stood(at(1000));
        assert_eq!(look(&mut former.successor(), "b", &left(0), 9000), Proof::Look);
        assert_eq!(look(&mut former.successor(), "b", &left(1), 1500), Proof::Look);
        assert_eq!(look(&mut former.successor(), "b", &left(1), 2000), Proof::Acks(1));
        assert_eq!(look(&mut former.successor(), "only backed up", "sync_full:1\r\n", 2000), Proof::None);
    }

    #[test]
    fn listed_replicas_are_needed_unless_the_primary_was_promoted_and_has_run_since() {
        let mut former = Replication::new(true);
        former.stood(at(10_000));
        for is_listed_first in [true, false] {
            let proof = |lines: &str, started_at| {
                let mut successor = former.successor();
                if is_listed_first {
                    successor.hear_of_replicas();
                }
                successor.look(Info(lines), Some(at(started_at)), at(20_000), at(20_000));
                if !is_listed_first {
                    successor.hear_of_replicas();
                }
                successor.proof(at(20_000))
            };
            assert_eq!(proof(PROMOTED, 11_000), Proof::Look);
            assert_eq!(proof(PROMOTED, 13_000), Proof::Acks(1));
            assert_eq!(proof("", 11_000), Proof::Acks(1));
        }
    }

    #[test]
    fn a_backup_is_no_replica() {
        let (replication, backlog) = (&mut Replication::new(true), "repl_backlog_active:1\r\nsync_full:1\r\n");
        assert_eq!(
            look(replication, "a", &(online(0).replace("port=1", "port=0") + backlog + "connected_slaves:1\r\n"), 0),
            Proof::Look
        );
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
    fn a_replica_that_came_and_went_unseen_ends_every_exemption_unless_it_keeps_doing_so() {
        let replication = &mut Replication::new(true);
        assert_eq!(look(replication, "b", &left(0), 0), Proof::Look);
        assert_eq!(look(replication, "b", &left(0), 9000), Proof::Look);
        for departures in 1..=u64::from(FALSE_STARTS) + 1 {
            let millis = departures * 10_000;
            assert_eq!(look(replication, "b", &left(departures), millis), Proof::Acks(1));
            vouch(replication, millis + 9500);
            assert_eq!(look(replication, "b", &left(departures), millis + 9500), Proof::Look);
        }
        assert_eq!(look(replication, "b", &left(9), 50_000), Proof::Look);
    }

    #[test]
    fn a_demoted_node_passes_nothing() {
        let replication = &mut Replication::new(true);
        look(replication, "b", PROMOTED, 0);
        replication.look(Info(&format!("role:slave\r\nmaster_replid:c\r\n{PROMOTED}")), None, at(1), at(1));
        assert_eq!(replication.proof(at(1)), Proof::Acks(1));
    }
}
