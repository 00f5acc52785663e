//! Holding back one connection's answers until replicas have the writes behind them.
//!
//! WAIT blocks all that is behind it, so it is sent in short slices, each after a batch. One
//! that succeeds covers every earlier write on its connection.

use std::collections::VecDeque;
use std::time::Duration;

use redis::Pipeline;

use super::health::LOOK_SECTIONS;
use super::job::Job;
use super::replication::Proof;
use crate::store::{Action, Answer};
use crate::timing::Moment;

const FIRST_SLICE: Duration = Duration::from_millis(25);
/// A WAIT asks for the newest write, so slices grow until they cover a distant replica's round trip.
const LONGEST_SLICE: Duration = Duration::from_millis(400);
const TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Acks {
    /// What the latest batch needed.
    pub proof: Proof,
    /// Oldest first, each with the time that it is given up at.
    held_back: VecDeque<(Job, Answer, Moment)>,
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
        Answer::Gone => !matches!(job.request.action, Action::Renew { .. }),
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
            (self.slice, self.backlog_until) = (FIRST_SLICE, None);
        }
    }

    pub fn waits(&self) -> bool {
        matches!(self.proof, Proof::Acks(_))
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
        self.held_back.push_back((job, answer, now + TIMEOUT));
    }

    pub fn note_success(&mut self) {
        self.backlog_until = None;
    }

    pub fn note_miss(&mut self, now: Moment) {
        self.backlog_until = Some(now + self.slice);
        self.slice = (self.slice * 2).min(LONGEST_SLICE);
    }

    /// Takes the answers that are given up by `time`; all of them for `Moment::NEVER`.
    pub fn take(&mut self, time: Moment) -> impl Iterator<Item = (Job, Answer)> {
        let due = self.held_back.partition_point(|(.., give_up_at)| *give_up_at <= time);
        self.held_back.drain(..due).map(|(job, answer, _)| (job, answer))
    }
}
