//! What goes into the machine with an event, and what comes out.

use std::task::Waker;

use smallvec::SmallVec;

use super::{HoldNews, Notice, Seat};
use crate::store::{Action, Generation, HashedKey, Moment, Owner, Request};

/// The circumstances of one event.
pub(crate) struct Step<'a> {
    pub now: Moment,
    pub generation: Generation,
    pub admission: Admission,
    pub ids: &'a mut Ids,
    pub effects: &'a mut Effects,
}

impl Step<'_> {
    pub(super) fn send(&mut self, key: &HashedKey, owner: Owner, action: Action) {
        self.effects.requests.push(Request { key: key.clone(), owner, action });
    }

    pub(super) fn report(&mut self, seat: &Seat, news: HoldNews) {
        self.effects.notices.push(Notice { key: seat.key.text.clone(), site: seat.site, news });
    }

    pub(super) fn new_owner(&mut self) -> Owner {
        Owner(self.ids.next())
    }
}

/// Whether new calls may join a queue.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Admission {
    Open {
        max_waiters: usize,
    },
    /// The locker is shutting down.
    Closed,
}

/// What the driver is to do once the key is unlocked.
#[derive(Debug, Default)]
pub(crate) struct Effects {
    pub requests: SmallVec<Request, 2>,
    pub wakers: SmallVec<Waker, 2>,
    pub notices: Vec<Notice>,
}

/// Rising numbers above 0, for owners and tickets.
#[derive(Debug)]
pub(crate) struct Ids {
    last: u64,
    stride: u64,
}

impl Ids {
    /// One of `count` sources, no two of which give the same number.
    pub fn new(index: u64, count: u64) -> Self {
        Self { last: index, stride: count }
    }

    pub fn next(&mut self) -> u64 {
        self.last += self.stride;
        self.last
    }
}
