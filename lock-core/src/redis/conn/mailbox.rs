//! The work that waits for a link's task.

use std::collections::VecDeque;
use std::mem::take;
use std::sync::atomic::{AtomicBool, AtomicU32};

use parking_lot::{Mutex, MutexGuard};

use super::shared::Shared;
use crate::redis::wire::job::{Job, Query};
use crate::store::{Fault, Lane, Reach};

/// What a queue shrinks back to after a burst.
const KEPT_CAPACITY: usize = 4096;
const MAX_BATCH_BYTES: usize = 256 << 10;

#[derive(Default)]
pub(super) struct Inbox {
    /// These go first: a backlog of other work must not cost a lease.
    pub renewals: VecDeque<Job>,
    pub jobs: VecDeque<Job>,
    pub queries: VecDeque<Query>,
    /// The task could take more work now, and wants waking for it.
    pub listening: bool,
    /// The task has sent work that is not answered yet.
    pub in_flight: bool,
    pub closed: bool,
}

impl Inbox {
    pub fn len(&self) -> usize {
        self.renewals.len() + self.jobs.len() + self.queries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn take_batch(&mut self, most: usize) -> Vec<Job> {
        let mut batch = Vec::with_capacity(most.min(self.len()));
        let mut bytes = 0;
        while batch.len() < most
            && bytes < MAX_BATCH_BYTES
            && let Some(job) = self.renewals.pop_front().or_else(|| self.jobs.pop_front())
        {
            bytes += job.weight();
            batch.push(job);
        }
        for queue in [&mut self.renewals, &mut self.jobs].into_iter().filter(|queue| queue.is_empty()) {
            queue.shrink_to(KEPT_CAPACITY);
        }
        batch
    }
}

/// The part of a link that its task sees.
#[derive(Default)]
pub(super) struct Mailbox {
    inbox: Mutex<Inbox>,
    /// Counts the beats during which there was work. Unlike a clock, it stands still while
    /// the process does.
    pub beats: AtomicU32,
    /// Set by the task to be polled again once the runtime's other ready tasks have been.
    pub yields: AtomicBool,
}

impl Mailbox {
    pub fn inbox(&self) -> MutexGuard<'_, Inbox> {
        self.inbox.lock()
    }

    pub fn fail_all(&self, fault: &Fault, shared: &Shared, lane: Lane) {
        let mut inbox = self.inbox();
        let jobs = take(&mut inbox.renewals).into_iter().chain(take(&mut inbox.jobs));
        let queries = take(&mut inbox.queries);
        drop(inbox);
        shared.fail(jobs, fault, Reach::Unsent, lane);
        queries.into_iter().for_each(|query| drop(query.reply.send(Err(fault.clone()))));
    }
}
