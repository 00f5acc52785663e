//! The trust rule, for one address of a primary. Exclusion rests on time, not on the server's memory:
//!
//! 1. A body runs only while its process is *fresh*: within [`FRESH`] of sending a pulse that was proved.
//! 2. A pulse is *proved* if every replica acknowledges it, and none has attached since the authority last named
//!    the server. Otherwise the authority has to name it again.
//! 3. A *reign* is a stretch in which the server cannot have forgotten a lock. A pulse that shows a new one puts
//!    every hold in doubt.
//! 4. No body starts in a reign younger than [`DELAY`], and none resumes on a primary younger than that. By then
//!    every holder that was forgotten has paused.

use std::time::Duration;

use super::attachments::Attachments;
use super::info::Subject;
use super::pulse::{Amendment, Glance, Pulse};
use super::record::{Record, ServerTime};
use super::roster::Roster;
use super::slots::Arrivals;
use crate::redis::config::{Deployment, Settings};
use crate::store::Moment;

/// Processes count on each other to keep to this, so no later version may raise it.
pub(crate) const FRESH: Duration = Duration::from_millis(1500);
/// Covers clocks that run at different rates, and a write that a pausing body has just sent.
const MARGIN: Duration = Duration::from_millis(200);
pub(crate) const DELAY: Duration = FRESH.saturating_add(MARGIN);
/// On a link too slow for [`FRESH`], a proof lasts for this many round trips: enough for a new connection.
const ROUND_TRIPS: u32 = 5;
/// A replica that has been missing for this long is struck off the roster. Redis drops its backlog then too.
const REPLICA_MEMORY: Duration = Duration::from_hours(1);

/// What Sentinels or cluster primaries say of the address.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Votes {
    /// Most of them have named it since then, all in this epoch.
    pub majority: Option<(Moment, u64)>,
    /// When the latest of those that name it was asked.
    pub latest: Option<Moment>,
    /// The most replicas that any of them lists.
    pub replicas: u32,
}

/// Who has named the server since a replica last attached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Backing {
    #[default]
    Nobody,
    /// Too few to rule out a failover and back, so this process counts the reign from its first proof on their word.
    Minority,
    /// The same, once a pulse has been proved.
    ProvedMinority,
    Authority,
}

/// What an event means for the holds that the server has confirmed.
#[must_use]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Holds {
    Stand,
    InDoubt,
}

/// What a batch's grants and renewals are worth.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// Bodies may run on them from these times on.
    Trusted { starts_at: Moment, resumes_at: Moment },
    /// The process is not fresh.
    Unproved,
    /// The batch has met another primary than the latest pulse. The next pulse will tell which is right.
    OtherPrimary,
    /// The batch and a later pulse have met different primaries, so some connection leads to an old one.
    TwoPrimaries,
}

#[derive(Debug)]
pub(crate) struct Trust {
    /// Whether there is any delay.
    delays: bool,
    longest_freshness: Duration,
    /// A Sentinel that was reset while it was cut off lists no replica, so its word alone needs at least one.
    least_replicas_for_minority: u32,
    quickest_round_trip: Option<Duration>,
    pulse: Option<Pulse>,
    /// When the pulse's subject was first seen.
    subject_seen_at: Moment,
    backing: Backing,
    /// What the authority last named, and when it was asked.
    word: Option<(Subject, Moment)>,
    epoch: u64,
    listed_replicas: u32,
    roster: Roster,
    attachments: Attachments,
    arrivals: Arrivals,
    proved_at: Option<Moment>,
    /// The latest that the reign can have begun. `None` until a pulse in it is proved.
    reign_began: Option<Moment>,
    /// The same for the first reign of this primary.
    primary_began: Option<Moment>,
    /// While only a minority backs it, both count from here.
    unbacked_since: Option<Moment>,
    /// Another primary was still proved at this address then, so an older record is from before its turn.
    earliest_start: ServerTime,
    has_replica: bool,
}

impl Trust {
    pub fn new(settings: &Settings, now: Moment) -> Self {
        Self {
            delays: settings.restart_grace != Some(Duration::ZERO),
            longest_freshness: FRESH.max(settings.timeout * 3 / 2),
            least_replicas_for_minority: u32::from(settings.deployment != Deployment::Cluster),
            quickest_round_trip: None,
            pulse: None,
            subject_seen_at: now,
            backing: Backing::Nobody,
            word: None,
            epoch: 0,
            listed_replicas: 0,
            roster: Roster::default(),
            attachments: Attachments::new(&settings.deployment),
            arrivals: Arrivals::default(),
            proved_at: None,
            reign_began: None,
            primary_began: None,
            unbacked_since: None,
            earliest_start: 0,
            has_replica: false,
        }
    }

    pub fn on_pulse(&mut self, pulse: Pulse, now: Moment) -> Holds {
        let previous = self.pulse.take();
        let holds = match &previous {
            Some(previous) if previous.subject.primary == pulse.subject.primary && pulse.has_keys_of(previous) => {
                Holds::Stand
            }
            Some(previous) if previous.subject.primary == pulse.subject.primary => {
                self.reign_began = None;
                Holds::InDoubt
            }
            _ => {
                self.roster = self.roster.inherited();
                let since_proof = self.proved_at.map_or(Duration::MAX, |proved_at| now - proved_at);
                let micros = u64::try_from(since_proof.as_micros()).unwrap_or(u64::MAX);
                self.earliest_start = pulse.stored.server_time.saturating_sub(micros);
                self.epoch = 0;
                self.attachments.start_over();
                self.start_over()
            }
        };
        self.earliest_start = self.earliest_start.min(pulse.stored.server_time);
        if previous.is_none_or(|previous| previous.subject != pulse.subject) {
            self.subject_seen_at = now;
            self.backing = Backing::Nobody;
        }
        if let Some(claim) = &pulse.claim {
            let record = pulse.record.as_ref().filter(|record| record.subject.primary == pulse.subject.primary);
            self.arrivals.note(claim, record.map(|record| record.slots), now, self.delay());
        }
        let mut epoch = self.epoch;
        match &pulse.record {
            Some(record) if record.subject.primary == pulse.subject.primary => {
                self.roster.merge(&record.roster);
                self.attachments.note_record(record.subject.syncs);
                epoch = record.epoch;
            }
            Some(record) => self.roster.merge(&record.roster.inherited()),
            None => {}
        }
        let newcomers =
            pulse.replicas.iter().flatten().filter(|replica| self.roster.replicas.insert(**replica)).count();
        self.attachments.note_pulse(pulse.subject.syncs, newcomers, now);
        self.roster.least = self.roster.least.max(pulse.acks).max(self.listed_replicas);
        self.has_replica |= pulse.has_responsive_replica;
        self.note_round_trip(now - pulse.sent_at);
        self.pulse = Some(pulse);
        let in_new_epoch = self.enter_epoch(epoch);
        self.prove(now);
        if holds == Holds::Stand { in_new_epoch } else { holds }
    }

    /// A new connection to a plain URL, begun at `dialled_at`, has led to `subject`.
    pub fn on_new_connection(&mut self, subject: Subject, dialled_at: Moment, now: Moment) {
        if self.word.is_none_or(|(_, asked_at)| asked_at <= dialled_at) {
            self.word = Some((subject, dialled_at));
            self.prove(now);
        }
    }

    pub fn on_votes(&mut self, votes: Votes, now: Moment) -> Holds {
        // Those who list a replica may just have gone out of reach.
        let earlier = if votes.majority.is_some() { 0 } else { self.listed_replicas };
        self.listed_replicas = votes.replicas.max(earlier);
        let Some(subject) = self.subject() else { return Holds::Stand };
        // They name an address, so only a word from after the subject was seen there is about it.
        let is_about_subject = |asked_at: Moment| self.subject_seen_at <= asked_at;
        let mut holds = Holds::Stand;
        if let Some((asked_at, epoch)) = votes.majority.filter(|(asked_at, _)| is_about_subject(*asked_at)) {
            self.word = Some((subject, asked_at));
            holds = self.enter_epoch(epoch);
        } else if self.backing == Backing::Nobody && votes.latest.is_some_and(is_about_subject) {
            self.backing = Backing::Minority;
        }
        self.prove(now);
        holds
    }

    /// A server that does not say who it is may be another after any broken connection.
    pub fn on_break(&mut self) -> Holds {
        match self.subject() {
            Some(Subject { primary: None, .. }) => {
                self.pulse = None;
                self.start_over()
            }
            _ => Holds::Stand,
        }
    }

    pub fn note_round_trip(&mut self, time: Duration) {
        self.quickest_round_trip = Some(self.quickest_round_trip.map_or(time, |quickest| quickest.min(time)));
    }

    /// In a later epoch, another server may have been the primary in between.
    fn enter_epoch(&mut self, epoch: u64) -> Holds {
        if epoch <= self.epoch {
            return Holds::Stand;
        }
        self.epoch = epoch;
        self.start_over()
    }

    fn start_over(&mut self) -> Holds {
        self.proved_at = None;
        self.reign_began = None;
        self.primary_began = None;
        Holds::InDoubt
    }

    /// Takes the latest pulse as far as its acknowledgements, or the authority's word, will carry it.
    fn prove(&mut self, now: Moment) {
        let Some(pulse) = &self.pulse else { return };
        let named_at = self.word.filter(|(subject, _)| *subject == pulse.subject).map(|(_, asked_at)| asked_at);
        let record = self.own_record();
        if named_at.is_some() || record.is_some_and(|record| record.subject == pulse.subject) {
            self.backing = Backing::Authority;
            self.unbacked_since = None;
        }
        if let Some(named_at) = named_at {
            self.attachments.note_word(named_at);
        }
        let Some(proved_at) = self.acknowledged_at().or(named_at.map(|at| at.min(pulse.sent_at))) else { return };
        if proved_at == pulse.sent_at {
            self.has_replica = pulse.has_responsive_replica;
        }
        if self.backing == Backing::Minority {
            self.backing = Backing::ProvedMinority;
            self.unbacked_since = Some(now);
        }
        // The pulse was answered by now, so this errs late.
        let began = |record: &Record| Some(now - Duration::from_micros(pulse.stored.server_time - record.start?));
        let record = self.own_record().filter(|_| self.backing == Backing::Authority);
        // Such a node has replaced no other: the holds that it has were migrated to it.
        let is_addition = pulse.claim.is_some() && pulse.is_unpromoted;
        let primary_began = if is_addition { Moment::ALWAYS } else { record.and_then(began).unwrap_or(now) };
        let reign_began = record.filter(|record| record.evictions == pulse.evictions).and_then(began).unwrap_or(now);
        self.primary_began = Some(self.primary_began.unwrap_or(now).min(primary_began));
        self.reign_began = Some(self.reign_began.unwrap_or(now).min(reign_began));
        self.proved_at = self.proved_at.max(Some(proved_at));
    }

    /// When the latest pulse was sent, if its acknowledgements prove it.
    pub fn acknowledged_at(&self) -> Option<Moment> {
        let pulse = self.pulse.as_ref()?;
        // No replica can take the place of a node that only imports slots, and nobody names it.
        let is_slotless = pulse.claim.as_ref().is_some_and(|claim| claim.is_slotless);
        let is_proved = match self.backing {
            _ if is_slotless => true,
            _ if self.attachments.may_hide_a_replica() => false,
            Backing::Nobody => false,
            Backing::Minority | Backing::ProvedMinority => {
                self.replicas().max(self.least_replicas_for_minority) <= pulse.acks
            }
            Backing::Authority => self.replicas() <= pulse.acks,
        };
        is_proved.then_some(pulse.sent_at)
    }

    /// The stored record, if it is about this primary in this epoch.
    fn own_record(&self) -> Option<&Record> {
        let pulse = self.pulse.as_ref()?;
        // A start that is yet to come means that the server's clock has been set back.
        let possible_starts = self.earliest_start..=pulse.stored.server_time;
        pulse.record.as_ref().filter(|record| {
            record.subject.primary == pulse.subject.primary
                && record.epoch == self.epoch
                && record.start.is_some_and(|start| possible_starts.contains(&start))
        })
    }

    pub fn subject(&self) -> Option<Subject> {
        self.pulse.as_ref().map(|pulse| pulse.subject)
    }

    /// How many replicas could be promoted.
    pub fn replicas(&self) -> u32 {
        let has_backlog = self.pulse.as_ref().is_some_and(|pulse| pulse.has_backlog);
        self.roster.count().max(self.listed_replicas).max(has_backlog.into())
    }

    /// How many replicas the next pulse should wait for. None while one is known to be missing.
    pub fn acks_wanted(&self) -> u32 {
        match self.pulse.as_ref().map(|pulse| &pulse.replicas) {
            Some(Some(present)) if present.len() < self.replicas() as usize => 0,
            Some(None) => self.replicas().max(1),
            _ => self.replicas(),
        }
    }

    /// Whether the authority has to be asked about the latest pulse.
    pub fn needs_word(&self) -> bool {
        let is_unproved = self.pulse.as_ref().is_some_and(|pulse| self.proved_at < Some(pulse.sent_at));
        is_unproved
            && self.word.is_none_or(|(subject, asked_at)| {
                self.pulse.as_ref().is_some_and(|pulse| subject != pulse.subject || asked_at < pulse.sent_at)
            })
    }

    /// Whether a `once` marker should wait for a replica. Only a proved pulse can show that there is none.
    pub fn has_replica(&self) -> bool {
        self.has_replica
    }

    pub fn round_trip(&self) -> Duration {
        self.quickest_round_trip.unwrap_or_default()
    }

    fn freshness(&self) -> Duration {
        self.round_trip().saturating_mul(ROUND_TRIPS).clamp(FRESH, self.longest_freshness)
    }

    fn delay(&self) -> Duration {
        self.freshness() + MARGIN
    }

    pub fn proved_at(&self) -> Option<Moment> {
        self.proved_at
    }

    pub fn fresh_until(&self) -> Option<Moment> {
        self.proved_at.map(|proved_at| proved_at + self.freshness())
    }

    /// When something that began then has passed the delay.
    fn past_delay(&self, began: Moment) -> Moment {
        if self.delays { began.max(self.unbacked_since.unwrap_or(began)) + self.delay() } else { Moment::ALWAYS }
    }

    /// When bodies may start in every slot. `None` until a pulse is proved.
    pub fn ready_at(&self) -> Option<Moment> {
        self.reign_began.map(|began| self.past_delay(self.arrivals.latest().map_or(began, |at| at.max(began))))
    }

    /// Judges what a batch, answered at `answered_at`, has confirmed in one slot.
    pub fn judge(&self, glance: &Glance, answered_at: Moment, slot: u16, now: Moment) -> Verdict {
        let Some(pulse) = &self.pulse else { return Verdict::Unproved };
        if pulse.history != glance.history {
            return if answered_at < pulse.sent_at { Verdict::TwoPrimaries } else { Verdict::OtherPrimary };
        }
        let (Some(primary_began), true) = (self.primary_began, Some(now) < self.fresh_until()) else {
            return Verdict::Unproved;
        };
        let reign_began = self.reign_began.filter(|_| pulse.agrees_with(glance)).unwrap_or(now);
        let began = self.arrivals.of(slot, now).map_or(reign_began, |arrived_at| arrived_at.max(reign_began));
        Verdict::Trusted { starts_at: self.past_delay(began), resumes_at: self.past_delay(primary_began) }
    }

    /// Whether other processes are waiting out a delay for want of what this one knows.
    pub fn has_news(&self) -> bool {
        self.own_record().is_none() && self.amendment().is_some()
    }

    /// Whether there will be such news of the node's slots, after the delay.
    pub fn awaits_slots(&self) -> bool {
        let is_unwritten = self.own_record().is_some_and(|record| record.slots != self.arrivals.settled());
        self.backing == Backing::Authority && (self.arrivals.latest().is_some() || is_unwritten)
    }

    /// What the next pulse should write. Only a process that knows the reign to have begun may say so.
    pub fn amendment(&self) -> Option<Amendment> {
        let pulse = self.pulse.as_ref().filter(|pulse| pulse.subject.primary.is_some() && pulse.birth.is_some())?;
        self.reign_began.filter(|_| self.backing == Backing::Authority)?;
        let (stored, server_time) = (self.own_record(), pulse.stored.server_time);
        let mut record = Record {
            start: stored.filter(|stored| stored.evictions == pulse.evictions).and_then(|stored| stored.start),
            subject: Subject { syncs: self.attachments.explained(), ..pulse.subject },
            epoch: self.epoch,
            evictions: pulse.evictions,
            slots: self.arrivals.settled(),
            incomplete_since: 0,
            roster: self.roster.clone(),
        };
        if let Some(present) = pulse.replicas.as_ref().filter(|present| present.len() < self.roster.count() as usize) {
            // If one has attached meanwhile, it may be the one that is missing now.
            let since = stored.filter(|stored| stored.subject == pulse.subject).map(|stored| stored.incomplete_since);
            let since = since.filter(|since| *since != 0).unwrap_or(server_time);
            if Duration::from_micros(server_time.saturating_sub(since)) < REPLICA_MEMORY {
                record.incomplete_since = since;
            } else {
                record.roster = self.roster.reduced_to(present);
            }
        }
        (Some(&record) != stored).then(|| Amendment { expected: pulse.stored.text.clone(), record })
    }
}
