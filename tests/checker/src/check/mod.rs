//! Reads a history for anomalies, and sorts them into violations and known limits.

mod calls;
mod exclusion;
mod limits;
mod recovery;
mod resource;
#[cfg(test)]
mod tests;
mod timeline;

use std::collections::BTreeMap;
use std::time::Duration;

use self::calls::{Call, Calls, Section, Sections};
pub use self::limits::Limit;
pub use self::recovery::{Aftermath, Recovery};
pub use self::timeline::Span;
use self::timeline::Timeline;
use crate::event::{CallId, Event, Fault, Outcome, Record, Style, Time};
use crate::key::{Key, Pool};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Anomaly {
    Overlap,
    TokenOutOfOrder,
    RepeatedOnce,
    StaleWriteAccepted,
    LockLeftBehind,
    MinHoldCutShort,
    MaxHoldExceeded,
    /// `AlreadyDone`, or a replayed result, that no finished body accounts for.
    DoneWithoutWork,
    /// An `Invalid` error, a panic or a call that never ends.
    WorkerFailed,
    NoRecovery,
    /// No call succeeded while a primary's replicas were stopped.
    NeedsReplica,
}

#[derive(Debug)]
pub struct Violation {
    pub anomaly: Anomaly,
    pub key: Option<Key>,
    pub calls: Vec<CallId>,
    pub span: Span,
}

#[derive(Default)]
pub struct Verdict {
    pub violations: Vec<Violation>,
    pub limits: BTreeMap<(Limit, Anomaly), usize>,
    /// How many bodies ran.
    pub bodies: BTreeMap<Style, usize>,
    pub outcomes: Vec<Outcome>,
    pub faults: Vec<Fault>,
    pub refused_writes: usize,
    /// How many locks and markers the servers evicted.
    pub evictions: usize,
    pub recoveries: Vec<Recovery>,
}

/// How the workers' own clocks compare with the history's.
#[derive(Clone, Copy, Debug)]
pub enum Clocks {
    Shared,
    /// Each may run up to 2% fast or slow.
    Drifting,
}

impl Clocks {
    /// How far off a worker may be when it measures `time`.
    pub fn error(self, time: Duration) -> Duration {
        match self {
            Self::Shared => Duration::ZERO,
            Self::Drifting => time / 50,
        }
    }
}

struct Checker<'a> {
    clocks: Clocks,
    timeline: &'a Timeline,
    verdict: Verdict,
}

pub fn check(history: &[Record], clocks: Clocks) -> Verdict {
    let mut timeline = Timeline::default();
    history.iter().for_each(|record| timeline.add(record));
    let calls = calls::calls(history);
    let sections = calls::sections(history, &calls);
    let mut checker = Checker { clocks, timeline: &timeline, verdict: Verdict::default() };
    for sections in sections.values() {
        checker.check_overlaps(sections);
        checker.check_tokens(sections);
        checker.check_durations(sections);
    }
    checker.check_resource(history, &sections);
    checker.check_outcomes(&calls, &sections);
    checker.check_reports(history, &calls);
    checker.measure_recoveries(&sections);
    checker.check_lone_primaries(&sections);

    let mut verdict = checker.verdict;
    for section in sections.values().flatten().filter(|section| section.key == section.call.key) {
        *verdict.bodies.entry(section.call.style).or_default() += 1;
    }
    verdict.outcomes = calls.values().filter_map(Call::outcome).collect();
    verdict.faults = timeline.faults.iter().map(|&(_, fault)| fault).collect();
    verdict.evictions = timeline.evictions.len();
    verdict.violations.sort_by_key(|violation| violation.span.until);
    verdict
}

impl Checker<'_> {
    fn found(&mut self, violation: Violation, limit: Option<Limit>) {
        match limit {
            Some(limit) => *self.verdict.limits.entry((limit, violation.anomaly)).or_default() += 1,
            None => self.verdict.violations.push(violation),
        }
    }

    fn found_between(&mut self, anomaly: Anomaly, limit: Option<Limit>, earlier: &Section<'_>, later: &Section<'_>) {
        let span = Span { from: earlier.first.at, until: earlier.last.at.max(later.first.at) };
        let calls = vec![earlier.call.id, later.call.id];
        self.found(Violation { anomaly, key: Some(later.key), calls, span }, limit);
    }

    fn found_in(&mut self, anomaly: Anomaly, limit: Option<Limit>, call: &Call) {
        let span = Span { from: call.called_at, until: call.returned.map_or(call.called_at, |(at, _)| at) };
        self.found(Violation { anomaly, key: Some(call.key), calls: vec![call.id], span }, limit);
    }

    fn found_at(&mut self, anomaly: Anomaly, key: Option<Key>, at: Time) {
        self.found(Violation { anomaly, key, calls: Vec::new(), span: Span { from: at, until: at } }, None);
    }

    fn check_outcomes(&mut self, calls: &Calls, sections: &Sections<'_>) {
        for call in calls.values() {
            let Some((returned_at, outcome)) = call.returned else { continue };
            let did_the_work = |other: &Call| {
                other.key == call.key && other.finished.is_some_and(|(finished_at, _)| finished_at < returned_at)
            };
            let mut same_key = sections.get(&call.key).into_iter().flatten();
            match outcome {
                Outcome::Invalid => self.found_in(Anomaly::WorkerFailed, self.timeline.excuse_refusal(call), call),
                Outcome::AlreadyDone if !same_key.any(|section| did_the_work(section.call)) => {
                    self.found_in(Anomaly::DoneWithoutWork, None, call);
                }
                Outcome::Replayed(other) if !calls.get(&other).is_some_and(did_the_work) => {
                    self.found_in(Anomaly::DoneWithoutWork, None, call);
                }
                _ => {}
            }
        }
    }

    /// What the workers and the stage saw for themselves.
    fn check_reports(&mut self, history: &[Record], calls: &Calls) {
        let owners = calls.values().filter(|call| call.key.pool == Pool::Own);
        let owners: BTreeMap<_, _> = owners.map(|call| (call.key, call)).collect();
        for &Record { at, event } in history {
            match event {
                Event::LeftBehind(key) => match owners.get(&key) {
                    Some(call) => self.found_in(Anomaly::LockLeftBehind, self.timeline.excuse_leftover(call), call),
                    None => self.found_at(Anomaly::LockLeftBehind, Some(key), at),
                },
                Event::SiblingsOverlapped { call } => self.found_in(Anomaly::Overlap, None, &calls[&call]),
                Event::WorkerFailed(_) => self.found_at(Anomaly::WorkerFailed, None, at),
                _ => {}
            }
        }
    }
}
