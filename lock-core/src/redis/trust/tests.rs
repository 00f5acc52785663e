//! The rule, on the pulses of a small model of a primary. Times are in milliseconds, the same on every clock.

use std::time::Duration;

use super::info::Info;
use super::pulse::{Claim, Glance, Pulse, Stored};
use super::rule::{Holds, Trust, Verdict, Votes};
use crate::redis::config::Settings;
use crate::store::Moment;

const PLAIN: &str = "redis://cache";
const SENTINEL: &str = "redis+sentinel://sentinel/main";
const HOUR: u64 = 3_600_000;

fn at(millis: u64) -> Moment {
    Moment(0) + Duration::from_millis(millis)
}

#[derive(Default)]
struct Primary {
    id: u32,
    /// Their ports.
    replicas: Vec<u16>,
    acks: u32,
    syncs: u64,
    evictions: u64,
    /// Its ranges, in a cluster.
    slots: Option<&'static str>,
    record: String,
}

impl Primary {
    fn with_replicas(replicas: &[u16]) -> Self {
        Self {
            replicas: replicas.to_vec(),
            acks: replicas.len() as u32,
            syncs: replicas.len() as u64,
            ..Self::default()
        }
    }

    fn info(&self) -> String {
        let Self { id, syncs, evictions, .. } = self;
        let replicas: String = self.replicas.iter().map(|port| format!("slave0:ip=a,port={port},lag=0\n")).collect();
        format!("role:master\nmaster_replid:{id}\nsync_full:{syncs}\nevicted_keys:{evictions}\n{replicas}")
    }

    /// As `pulse.lua` does.
    fn pulse(&mut self, trust: &mut Trust, now: u64) -> Holds {
        let server_time = (now + 1) * 1000;
        if self.record.is_empty() {
            self.record = format!("reign1 {server_time}");
        } else if let Some(amendment) = trust.amendment().filter(|amendment| amendment.expected == self.record) {
            let [start, rest] = amendment.record.arguments();
            let start = if start.is_empty() { server_time.to_string() } else { start };
            self.record = format!("reign1 {} {start} {rest}", self.record.split(' ').nth(1).unwrap());
        }
        let claim = self.slots.and_then(|slots| Claim::parse(&format!("id a myself,master - 0 0 1 up {slots}"), None));
        let stored = Stored { text: self.record.clone(), server_time };
        trust.on_pulse(Pulse::new(at(now), stored, Info(&self.info()), claim, self.acks), at(now))
    }

    fn connect(&self, trust: &mut Trust, now: u64) {
        trust.on_new_connection(Info(&self.info()).subject(), at(now), at(now));
    }

    /// A process that has connected behind a plain URL, and has written what it knows.
    fn client(&mut self, now: u64) -> Trust {
        let mut trust = process(PLAIN);
        self.connect(&mut trust, now);
        for _ in 0..3 {
            let _ = self.pulse(&mut trust, now);
        }
        trust
    }

    fn judge(&self, trust: &Trust, slot: u16, now: u64) -> Verdict {
        let texts = [&self.record, &self.info(), &format!("evicted_keys:{}", self.evictions)];
        let glance = Glance::read(&texts.map(|text| redis::Value::BulkString(text.as_bytes().to_vec())));
        trust.judge(&glance, at(now), slot, at(now))
    }
}

fn process(url: &str) -> Trust {
    Trust::new(&Settings::from_url(url).unwrap(), at(0))
}

fn trusted(starts_at: u64, resumes_at: u64) -> Verdict {
    Verdict::Trusted { starts_at: at(starts_at), resumes_at: at(resumes_at) }
}

fn majority(asked_at: u64, epoch: u64, replicas: u32) -> Votes {
    Votes { majority: Some((at(asked_at), epoch)), latest: Some(at(asked_at)), replicas }
}

#[test]
fn a_proof_lasts_for_fresh_from_when_its_pulse_was_sent() {
    let mut primary = Primary::default();
    let trust = primary.client(0);
    assert_eq!(primary.judge(&trust, 0, 1499), trusted(1700, 1700));
    assert_eq!(primary.judge(&trust, 0, 1500), Verdict::Unproved);
}

#[test]
fn a_later_process_takes_the_start_of_the_reign_from_the_record() {
    let mut primary = Primary::default();
    primary.client(0);
    assert_eq!(primary.client(9000).ready_at(), Some(at(1700)));
}

#[test]
fn a_loss_of_keys_delays_grants_at_once_and_holders_only_until_they_are_confirmed() {
    let losses: [fn(&mut Primary); 2] = [|primary| primary.record.clear(), |primary| primary.evictions += 1];
    for lose in losses {
        let mut primary = Primary::default();
        let mut trust = primary.client(0);
        assert_eq!(primary.pulse(&mut trust, 5000), Holds::Stand);
        lose(&mut primary);
        assert_eq!(primary.judge(&trust, 0, 5100), trusted(6800, 1700));
        assert_eq!(primary.pulse(&mut trust, 5500), Holds::InDoubt);
        assert_eq!(primary.judge(&trust, 0, 5600), trusted(7200, 1700));
    }
}

#[test]
fn another_primary_is_not_trusted_until_the_authority_names_it_and_then_delays_holders_too() {
    let mut primary = Primary::default();
    let mut trust = primary.client(0);
    primary.id += 1;
    assert_eq!(primary.judge(&trust, 0, 100), Verdict::OtherPrimary);
    assert_eq!(primary.pulse(&mut trust, 200), Holds::InDoubt);
    assert!(trust.needs_word() && trust.amendment().is_none());
    assert_eq!(primary.judge(&trust, 0, 200), Verdict::Unproved);
    primary.connect(&mut trust, 300);
    assert_eq!(primary.judge(&trust, 0, 300), trusted(2000, 2000));
}

#[test]
fn a_url_that_leads_back_to_a_former_primary_starts_a_reign() {
    let (mut former, mut interim) = (Primary::default(), Primary { id: 1, ..Primary::default() });
    let mut trust = former.client(0);
    for (primary, now) in [(&mut interim, 5000), (&mut former, 9000)] {
        primary.connect(&mut trust, now);
        assert_eq!(primary.pulse(&mut trust, now), Holds::InDoubt);
    }
    assert_eq!(trust.ready_at(), Some(at(10_700)));
}

#[test]
fn every_replica_has_to_acknowledge_or_the_authority_to_speak() {
    let mut primary = Primary::with_replicas(&[1, 2]);
    let mut trust = primary.client(0);
    let _ = primary.pulse(&mut trust, 500);
    primary.acks = 1;
    let _ = primary.pulse(&mut trust, 1000);
    assert!(trust.needs_word());
    assert_eq!(trust.fresh_until(), Some(at(2000)));
    primary.connect(&mut trust, 1100);
    assert_eq!(trust.fresh_until(), Some(at(2500)));
}

#[test]
fn a_replaced_replica_counts_for_an_hour_also_for_a_process_that_never_saw_it() {
    let mut primary = Primary::with_replicas(&[1]);
    primary.client(0);
    primary.replicas = vec![2];
    primary.syncs += 1;
    assert_eq!(primary.client(1000).replicas(), 2);
    assert_eq!(primary.client(HOUR).replicas(), 2);
    assert_eq!(primary.client(HOUR + 2000).replicas(), 1);
}

#[test]
fn an_attachment_that_no_new_address_explains_has_the_url_asked_for_half_a_minute() {
    let mut primary = Primary::with_replicas(&[1]);
    let mut trust = primary.client(0);
    primary.syncs += 1;
    for (now, needs_word) in [(1000, true), (2000, true), (31_000, true), (31_500, false)] {
        let _ = primary.pulse(&mut trust, now);
        assert_eq!(trust.needs_word(), needs_word, "at {now}");
        primary.connect(&mut trust, now);
    }
}

#[test]
fn sentinels_speak_of_a_server_only_if_they_were_asked_after_it_was_seen() {
    let (mut primary, mut trust) = (Primary::default(), process(SENTINEL));
    let _ = primary.pulse(&mut trust, 100);
    let _ = trust.on_votes(majority(99, 0, 0), at(110));
    assert_eq!(trust.fresh_until(), None);
    let _ = trust.on_votes(majority(100, 0, 0), at(110));
    assert_eq!(trust.fresh_until(), Some(at(1600)));
}

#[test]
fn a_new_epoch_starts_a_reign_and_a_listed_replica_outlasts_the_sentinels() {
    let (mut primary, mut trust) = (Primary::with_replicas(&[1]), process(SENTINEL));
    let _ = primary.pulse(&mut trust, 0);
    let _ = trust.on_votes(majority(0, 1, 2), at(0));
    let _ = primary.pulse(&mut trust, 5000);
    assert_eq!(trust.on_votes(majority(5000, 3, 2), at(5000)), Holds::InDoubt);
    assert_eq!(primary.judge(&trust, 0, 5000), trusted(6700, 6700));

    let _ = trust.on_votes(Votes::default(), at(5100));
    let _ = primary.pulse(&mut trust, 5500);
    assert_eq!(trust.fresh_until(), Some(at(6500)));
}

#[test]
fn a_minority_needs_a_replica_and_the_delay_until_the_majority_agrees() {
    let minority = Votes { majority: None, latest: Some(at(5000)), replicas: 0 };
    let (mut alone, mut trust) = (Primary::default(), process(SENTINEL));
    let _ = alone.pulse(&mut trust, 0);
    let _ = trust.on_votes(minority, at(5000));
    assert_eq!(trust.fresh_until(), None);

    let (mut primary, mut trust) = (Primary::with_replicas(&[1]), process(SENTINEL));
    let _ = primary.pulse(&mut trust, 0);
    let _ = trust.on_votes(majority(0, 0, 1), at(0));
    primary.syncs += 1;
    let _ = primary.pulse(&mut trust, 5000);
    let _ = trust.on_votes(minority, at(5000));
    assert_eq!((primary.judge(&trust, 0, 5000), trust.amendment()), (trusted(6700, 6700), None));
    assert_eq!(trust.on_votes(majority(5000, 0, 1), at(5001)), Holds::Stand);
    assert_eq!(primary.judge(&trust, 0, 5001), trusted(1700, 1700));
}

#[test]
fn a_slot_that_has_just_arrived_or_is_leaving_is_delayed_alone() {
    let mut primary = Primary { slots: Some("0-9"), ..Primary::default() };
    let mut trust = primary.client(0);
    for now in (500..=5000).step_by(500) {
        let _ = primary.pulse(&mut trust, now);
    }
    primary.slots = Some("0-9 20 [5->-other] [30-<-other]");
    let _ = primary.pulse(&mut trust, 5500);
    let verdicts = [0, 20, 5, 30].map(|slot| primary.judge(&trust, slot, 5600));
    assert_eq!(verdicts, [1700, 7200, 7300, 7300].map(|starts_at| trusted(starts_at, 1700)));
}

#[test]
fn only_a_raised_timeout_and_a_slow_link_together_stretch_freshness() {
    for (url, round_trip, fresh) in
        [(PLAIN, 900, 1500), ("redis://a?timeout=9s", 1, 1500), ("redis://a?timeout=9s", 900, 4500)]
    {
        let (primary, mut trust) = (Primary::default(), process(url));
        primary.connect(&mut trust, 0);
        let pulse = Pulse::new(at(0), Stored::default(), Info(&primary.info()), None, 0);
        let _ = trust.on_pulse(pulse, at(round_trip));
        assert_eq!(trust.fresh_until(), Some(at(fresh)));
    }
}
