//! Holding back one connection's answers until replicas have the writes behind them.
//!
//! WAIT blocks all that is behind it, so it is sent in short slices, each after a batch. One
//! that succeeds covers every earlier write on its connection. But it asks for the newest write,
//! which a lagging replica never has, so after a miss the offsets in INFO acknowledge the older ones.

use std::collections::VecDeque;
use std::time::Duration;

use redis::Pipeline;

use super::gate::Answered;
use crate::redis::trust::info::Info;
use crate::store::{Action, Answer, Moment};

const FIRST_SLICE: Duration = Duration::from_millis(25);
const LONGEST_SLICE: Duration = Duration::from_millis(100);
/// Without INFO a slice has to cover a distant replica's whole round trip.
const LONGEST_SLICE_WITHOUT_INFO: Duration = Duration::from_millis(400);
const TIMEOUT: Duration = Duration::from_secs(1);

struct HeldBack {
    answered: Answered,
    /// The primary's, at the first look after the write.
    offset: Option<u64>,
}

/// Which writes wait for replicas.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Need {
    Nothing,
    /// `once` markers, for one replica.
    Markers,
    /// All, for this many.
    Writes(u32),
}

impl Need {
    fn replicas(self) -> Option<u32> {
        match self {
            Self::Nothing => None,
            Self::Markers => Some(1),
            Self::Writes(replicas) => Some(replicas),
        }
    }

    /// Releases count too: one that only a replaced primary saw would leave the key taken for a ttl.
    pub fn covers(self, Answered { job, answer, .. }: &Answered) -> bool {
        let reports_a_write = match answer {
            Answer::Granted(_) | Answer::Renewed(_) | Answer::Released => true,
            Answer::Gone => !matches!(job.request.action, Action::Renew(_)),
            _ => false,
        };
        match self {
            Self::Nothing => false,
            Self::Markers => reports_a_write && job.writes_marker(),
            Self::Writes(_) => reports_a_write,
        }
    }
}

pub(super) struct Acks {
    /// That of the latest batch.
    need: Need,
    /// Oldest first.
    held_back: VecDeque<HeldBack>,
    slice: Duration,
    /// Set while the latest WAIT is one that missed. Until then a backlog gets as much time as the waiting did.
    backlog_until: Option<Moment>,
}

/// What a batch's writes need, and the commands that it ends in for that.
#[derive(Clone, Copy)]
pub(super) struct Checks {
    pub need: Need,
    /// An INFO, for the replicas' offsets.
    pub looks: bool,
    /// A WAIT for this many replicas, after the INFO.
    pub waits_for: Option<u32>,
}

impl Acks {
    pub fn new() -> Self {
        Self { need: Need::Nothing, held_back: VecDeque::new(), slice: FIRST_SLICE, backlog_until: None }
    }

    pub fn require(&mut self, need: Need) {
        self.need = need;
        if !self.waits() {
            self.slice = FIRST_SLICE;
            self.backlog_until = None;
        }
    }

    pub fn waits(&self) -> bool {
        self.need != Need::Nothing
    }

    /// How long the latest WAIT may block the connection.
    pub fn blocks_for(&self) -> Duration {
        if self.waits() { self.slice } else { Duration::ZERO }
    }

    pub fn are_awaited(&self) -> bool {
        !self.held_back.is_empty()
    }

    /// Ends a batch. `backlog` is whether more work is queued behind it.
    pub fn add_checks(&self, commands: &mut Pipeline, has_info: bool, backlog: bool, now: Moment) -> Checks {
        let (looks, waits_for) = match (self.need.replicas(), self.backlog_until) {
            (None, _) => (false, None),
            (Some(_), Some(until)) if backlog && now < until => (false, None),
            // The WAIT asks the replicas for the offset that the INFO shows, so one that is well soon has it.
            (Some(replicas), missed) => (has_info && missed.is_some(), Some(replicas)),
        };
        if looks {
            commands.cmd("INFO").arg("replication");
        }
        if let Some(replicas) = waits_for {
            commands.cmd("WAIT").arg(replicas).arg(self.slice.as_millis());
        }
        Checks { need: self.need, looks, waits_for }
    }

    pub fn hold_back(&mut self, answered: Answered) {
        self.held_back.push_back(HeldBack { answered, offset: None });
    }

    pub fn note_success(&mut self) {
        self.backlog_until = None;
    }

    pub fn note_miss(&mut self, has_info: bool, now: Moment) {
        self.backlog_until = Some(now + self.slice);
        self.slice = (self.slice * 2).min(if has_info { LONGEST_SLICE } else { LONGEST_SLICE_WITHOUT_INFO });
    }

    /// Takes the answers that are given up by `time`; all of them for `Moment::NEVER`.
    pub fn take(&mut self, time: Moment) -> impl Iterator<Item = Answered> {
        self.take_while(move |held| held.answered.at + TIMEOUT <= time)
    }

    /// Takes the answers whose writes this many replicas have, by an INFO that followed them all.
    pub fn take_acknowledged(&mut self, info: Info<'_>, replicas: u32) -> impl Iterator<Item = Answered> {
        let offset = info.offset();
        let acknowledged = info.acknowledged_by(replicas).filter(|_| !info.is_replica());
        for held in self.held_back.iter_mut().rev().take_while(|held| held.offset.is_none()) {
            held.offset = Some(offset);
        }
        self.take_while(move |held| held.offset <= acknowledged)
    }

    fn take_while(&mut self, is_due: impl Fn(&HeldBack) -> bool) -> impl Iterator<Item = Answered> {
        let due = self.held_back.partition_point(is_due);
        self.held_back.drain(..due).map(|held| held.answered)
    }
}
