//! A locker's generation, and the times at which it is to change by itself.
//!
//! Whoever first reads the clock past such a time starts the new generation. So a process that has been
//! frozen polls no body before its watchdog has had a turn.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};

use parking_lot::Mutex;

use crate::store::{Generation, Moment, Source, Stamp};

pub(super) struct Doubts {
    generation: AtomicU64,
    scheduled: Mutex<BTreeMap<Source, Moment>>,
    /// The earliest of them.
    next: AtomicI64,
}

impl Doubts {
    pub fn new() -> Self {
        Self { generation: AtomicU64::new(0), scheduled: Mutex::default(), next: AtomicI64::new(Moment::NEVER.0) }
    }

    pub fn generation(&self) -> Generation {
        Generation(self.generation.load(Ordering::SeqCst))
    }

    pub fn begin(&self) {
        self.generation.fetch_add(1, Ordering::SeqCst);
    }

    pub fn schedule(&self, source: Source, time: Moment) {
        let mut scheduled = self.scheduled.lock();
        scheduled.insert(source, time);
        scheduled.retain(|_, time| *time != Moment::NEVER);
        self.note_next(&scheduled);
    }

    /// Also returns whether a doubt was due.
    pub fn stamp(&self, clock: impl FnOnce() -> Moment) -> (Stamp, bool) {
        // In this order: `next` moves on only after the generation has.
        let next = Moment(self.next.load(Ordering::SeqCst));
        let stamp = Stamp { generation: self.generation(), at: clock() };
        if stamp.at < next {
            return (stamp, false);
        }
        let mut scheduled = self.scheduled.lock();
        let is_due = scheduled.extract_if(.., |_, time| *time <= stamp.at).count() > 0;
        if is_due {
            self.begin();
            self.note_next(&scheduled);
        }
        (Stamp { generation: self.generation(), ..stamp }, is_due)
    }

    fn note_next(&self, scheduled: &BTreeMap<Source, Moment>) {
        self.next.store(scheduled.values().min().unwrap_or(&Moment::NEVER).0, Ordering::SeqCst);
    }
}
