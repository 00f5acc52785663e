//! Holding back one connection's answers until replicas have the writes behind them.
//!
//! WAIT blocks all that is behind it, so it is sent in short slices, each after a batch. One
//! that succeeds covers every earlier write on its connection.

use std::collections::VecDeque;
use std::time::Duration;

use redis::Cmd;

use super::job::Job;
use crate::store::{Action, Answer};
use crate::timing::Moment;

const FIRST_SLICE: Duration = Duration::from_millis(25);
/// A WAIT asks for the newest write, so slices grow until they cover a distant replica's round trip.
const LONGEST_SLICE: Duration = Duration::from_millis(400);
const TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Acks {
    /// How many replicas the latest batch needed.
    pub required: u32,
    /// Oldest first, each with the time that it is given up at.
    held_back: VecDeque<(Job, Answer, Moment)>,
    slice: Duration,
    /// While a replica lags, a backlog gets as much time as the waiting does.
    backlog_until: Moment,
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
        Self { required: 0, held_back: VecDeque::new(), slice: FIRST_SLICE, backlog_until: Moment(0) }
    }

    pub fn require(&mut self, replicas: u32) {
        self.required = replicas;
        if replicas == 0 {
            self.slice = FIRST_SLICE;
        }
    }

    pub fn are_awaited(&self) -> bool {
        !self.held_back.is_empty()
    }

    /// The WAIT to end a batch with, if any. `backlog` is whether more work is queued behind it.
    pub fn wait(&self, backlog: bool, now: Moment) -> Option<Cmd> {
        (self.required > 0 && !(backlog && now < self.backlog_until))
            .then(|| redis::cmd("WAIT").arg(self.required).arg(self.slice.as_millis()).take())
    }

    pub fn hold_back(&mut self, job: Job, answer: Answer, now: Moment) {
        self.held_back.push_back((job, answer, now + TIMEOUT));
    }

    pub fn note_miss(&mut self, now: Moment) {
        self.backlog_until = now + self.slice;
        self.slice = (self.slice * 2).min(LONGEST_SLICE);
    }

    /// Takes the answers that are given up by `time`; all of them for `Moment::NEVER`.
    pub fn take(&mut self, time: Moment) -> impl Iterator<Item = (Job, Answer)> {
        let due = self.held_back.partition_point(|(.., give_up_at)| *give_up_at <= time);
        self.held_back.drain(..due).map(|(job, answer, _)| (job, answer))
    }
}
