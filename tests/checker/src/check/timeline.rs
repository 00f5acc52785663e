//! When each fault was in force, and where each key lived.

use std::time::Duration;

use crate::event::{Event, Fault, Record, ServerFault, Shard, Time, Worker, WorkerFault};
use crate::key::Key;

#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub from: Time,
    pub until: Time,
}

impl Span {
    pub fn meets(self, other: Self) -> bool {
        self.from <= other.until && other.from <= self.until
    }

    pub fn extended(self, by: Duration) -> Self {
        Self { until: self.until.saturating_add(by), ..self }
    }
}

/// A shard went back to an earlier state, through a promotion, a restart or a flush.
#[derive(Clone, Copy)]
pub struct Loss {
    pub shard: Shard,
    /// It happened at some moment of this.
    pub span: Span,
    /// What was written before this has survived. `None` if nothing has.
    pub kept_until: Option<Time>,
}

#[derive(Default)]
pub struct Timeline {
    /// In the order in which they began.
    pub faults: Vec<(Span, Fault)>,
    /// When the authority named a new primary: at some moment of the span.
    pub promotions: Vec<(Span, Shard)>,
    pub losses: Vec<Loss>,
    pub evictions: Vec<(Span, Key)>,
    placements: Vec<(Time, u8, Shard)>,
    strandings: Vec<(Time, Worker)>,
}

impl Timeline {
    pub fn add(&mut self, &Record { at, event }: &Record) {
        match event {
            Event::FaultBegan(fault) => self.faults.push((Span { from: at, until: Time::MAX }, fault)),
            Event::FaultEnded(ended) => {
                let open = self.faults.iter_mut().rfind(|(span, fault)| *fault == ended && span.until == Time::MAX);
                open.expect("a fault begins before it ends").0.until = at;
            }
            Event::Promoted { shard, after, .. } => self.promotions.push((Span { from: after, until: at }, shard)),
            Event::Forgot { shard, kept_until, after } => {
                self.losses.push(Loss { shard, span: Span { from: after, until: at }, kept_until });
            }
            Event::Evicted { key, after } => self.evictions.push((Span { from: after, until: at }, key)),
            Event::Placed { group, shard } => self.placements.push((at, group, shard)),
            Event::Stranded(worker) => self.strandings.push((at, worker)),
            _ => {}
        }
    }

    pub fn shard(&self, key: Key, time: Time) -> Shard {
        let placed = self.placements.iter().rfind(|&&(at, group, _)| group == key.group() && at <= time);
        placed.map_or_else(Shard::default, |&(.., shard)| shard)
    }

    /// The faults of the shard that had `key` when they began.
    pub fn of_key(&self, key: Key) -> impl Iterator<Item = (Span, ServerFault)> {
        self.faults.iter().filter_map(move |&(span, fault)| match fault {
            Fault::Server(shard, kind) if shard == self.shard(key, span.from) => Some((span, kind)),
            _ => None,
        })
    }

    pub fn of_shard(&self, shard: Shard) -> impl Iterator<Item = (Span, ServerFault)> {
        self.faults.iter().filter_map(move |&(span, fault)| match fault {
            Fault::Server(struck, kind) if struck == shard => Some((span, kind)),
            _ => None,
        })
    }

    /// The losses of the shard that had `key` at the time.
    pub fn losses_of(&self, key: Key) -> impl Iterator<Item = &Loss> {
        self.losses.iter().filter(move |loss| loss.shard == self.shard(key, loss.span.from))
    }

    pub fn of_worker(&self, worker: Worker) -> impl Iterator<Item = (Span, WorkerFault)> {
        self.faults.iter().filter_map(move |&(span, fault)| match fault {
            Fault::Worker(victim, kind) if victim == worker => Some((span, kind)),
            _ => None,
        })
    }

    /// The faults that stood between a worker and a key.
    pub fn between(&self, worker: Worker, key: Key) -> impl Iterator<Item = Span> {
        let own = self.of_worker(worker).map(|(span, _)| span).chain(self.stranded(worker));
        own.chain(self.of_key(key).map(|(span, _)| span))
    }

    fn stranded(&self, worker: Worker) -> impl Iterator<Item = Span> {
        self.strandings.iter().filter(move |(_, stranded)| *stranded == worker).filter_map(|&(at, _)| {
            let is_its_cause = |(span, fault): &&(Span, Fault)| {
                matches!(fault, Fault::Server(_, ServerFault::Partition | ServerFault::PromoteLaggard))
                    && span.from <= at
            };
            self.faults.iter().rfind(is_its_cause).map(|&(span, _)| span)
        })
    }
}
