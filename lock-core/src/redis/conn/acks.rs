//! Holding back one connection's answers until replicas have the writes behind them.
//!
//! WAIT blocks all that is behind it, so it is sent in short slices, each after a batch. One
//! that succeeds covers every earlier write on its connection. But it asks for the newest write,
//! which a lagging replica never has, so after a miss the offsets in INFO acknowledge the older ones.

use std::collections::VecDeque;
use std::time::Duration;

use redis::Pipeline;

use crate::redis::trust::health::LOOK_SECTIONS;
use crate::redis::trust::info::Info;
use crate::redis::trust::replication::Proof;
use crate::redis::wire::job::Job;
use crate::store::{Action, Answer, Moment};

const FIRST_SLICE: Duration = Duration::from_millis(25);
const LONGEST_SLICE: Duration = Duration::from_millis(100);
/// Without INFO a slice has to cover a distant replica's whole round trip.
const LONGEST_SLICE_WITHOUT_INFO: Duration = Duration::from_millis(400);
const TIMEOUT: Duration = Duration::from_secs(1);

struct HeldBack {
    job: Job,
    answer: Answer,
    give_up_at: Moment,
    /// The primary's, at the first look after the write.
    offset: Option<u64>,
}

pub(super) struct Acks {
    /// What the latest batch needed.
    proof: Proof,
    /// Oldest first.
    held_back: VecDeque<HeldBack>,
    slice: Duration,
    /// Set while the latest WAIT is one that missed. Until then a backlog gets as much time as the waiting did.
    backlog_until: Option<Moment>,
}

/// What a batch's writes need, and the commands that it ends in for that.
#[derive(Clone, Copy)]
pub(super) struct Checks {
    pub proof: Proof,
    /// An INFO for each of the `LOOK_SECTIONS`.
    pub looks: bool,
    /// A WAIT for this many replicas, after the INFO.
    pub waits_for: Option<u32>,
}

/// Releases count too: one that only a replaced primary saw would leave the key taken for a ttl.
pub(super) fn reports_a_write(job: &Job, answer: &Answer) -> bool {
    match answer {
        Answer::Granted(_) | Answer::Renewed(_) | Answer::Released => true,
        Answer::Gone => !matches!(job.request.action, Action::Renew(_)),
        _ => false,
    }
}

impl Acks {
    pub fn new() -> Self {
        Self { proof: Proof::None, held_back: VecDeque::new(), slice: FIRST_SLICE, backlog_until: None }
    }

    pub fn require(&mut self, proof: Proof) {
        self.proof = proof;
        if !self.waits() {
            self.slice = FIRST_SLICE;
            self.backlog_until = None;
        }
    }

    pub fn waits(&self) -> bool {
        matches!(self.proof, Proof::Acks(_))
    }

    /// How long a WAIT may keep a healthy server silent. The server looks at its timers only ten times a second.
    pub fn longest_silence(&self) -> Duration {
        if self.waits() { self.slice + Duration::from_millis(200) } else { Duration::ZERO }
    }

    pub fn are_awaited(&self) -> bool {
        !self.held_back.is_empty()
    }

    /// Ends a batch. `backlog` is whether more work is queued behind it.
    pub fn add_checks(&self, commands: &mut Pipeline, has_info: bool, backlog: bool, now: Moment) -> Checks {
        let (looks, waits_for) = match (self.proof, self.backlog_until) {
            (Proof::None, _) => (false, None),
            (Proof::Look, _) => (true, None),
            (Proof::Acks(_), Some(until)) if backlog && now < until => (false, None),
            // The WAIT asks the replicas for the offset that the INFO shows, so one that is well soon has it.
            (Proof::Acks(replicas), missed) => (has_info && missed.is_some(), Some(replicas)),
        };
        for section in LOOK_SECTIONS.iter().filter(|_| looks) {
            commands.cmd("INFO").arg(section);
        }
        if let Some(replicas) = waits_for {
            commands.cmd("WAIT").arg(replicas).arg(self.slice.as_millis());
        }
        Checks { proof: self.proof, looks, waits_for }
    }

    pub fn hold_back(&mut self, job: Job, answer: Answer, now: Moment) {
        self.held_back.push_back(HeldBack { job, answer, give_up_at: now + TIMEOUT, offset: None });
    }

    pub fn note_success(&mut self) {
        self.backlog_until = None;
    }

    pub fn note_miss(&mut self, has_info: bool, now: Moment) {
        self.backlog_until = Some(now + self.slice);
        self.slice = (self.slice * 2).min(if has_info { LONGEST_SLICE } else { LONGEST_SLICE_WITHOUT_INFO });
    }

    /// Takes the answers that are given up by `time`; all of them for `Moment::NEVER`.
    pub fn take(&mut self, time: Moment) -> impl Iterator<Item = (Job, Answer)> {
        self.take_while(move |held| held.give_up_at <= time)
    }

    /// Takes the answers whose writes this many replicas have, by an INFO that followed them all.
    pub fn take_acknowledged(&mut self, info: Info<'_>, replicas: u32) -> impl Iterator<Item = (Job, Answer)> {
        let offset = info.offset();
        let acknowledged = info.acknowledged_by(replicas).filter(|_| !info.is_replica());
        for held in self.held_back.iter_mut().rev().take_while(|held| held.offset.is_none()) {
            held.offset = Some(offset);
        }
        self.take_while(move |held| held.offset <= acknowledged)
    }

    fn take_while(&mut self, is_due: impl Fn(&HeldBack) -> bool) -> impl Iterator<Item = (Job, Answer)> {
        let due = self.held_back.partition_point(is_due);
        self.held_back.drain(..due).map(|held| (held.job, held.answer))
    }
}
