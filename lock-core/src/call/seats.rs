//! The seats that a call has taken, from the first that it joins to its last release.

use std::sync::Arc;
use std::task::{Context, Poll, ready};

use smallvec::SmallVec;
use thin_vec::ThinVec;

use super::reentry::Pass;
use crate::driver::Driver;
use crate::machine::{Ending, Found, Patience, Seat, Site};
use crate::store::{Events, Lane, Stamp, Terms};

#[derive(Clone, Copy, Debug)]
enum Progress {
    Acquiring,
    Running,
    Left,
}

/// Dropping them gives each one up.
pub(super) struct Seats {
    pub driver: Arc<Driver>,
    pub seats: SmallVec<Arc<Seat>, 1>,
    /// For the keys that an enclosing call holds.
    pub passes: ThinVec<Pass>,
    progress: Progress,
}

impl Seats {
    pub fn new(driver: Arc<Driver>) -> Self {
        Self { driver, seats: SmallVec::new(), passes: ThinVec::new(), progress: Progress::Acquiring }
    }

    pub fn join(&mut self, key: &Arc<str>, terms: Terms, site: Site, patience: Patience, now: Stamp) {
        let key = self.driver.key(key.clone());
        self.driver.apply(&key, Lane::Caller, now, |state, step| {
            let seat = state.new_seat(terms, site, patience, step);
            state.join(&seat, step);
            self.seats.push(seat);
        });
    }

    pub fn start_body(&mut self) {
        self.progress = Progress::Running;
    }

    /// Gives up the seats from index `first` on, which no body has used.
    pub fn give_back(&self, first: usize, now: Stamp) {
        self.leave_each(&self.seats[first..], &Ending::Unused, Lane::Caller, now);
    }

    pub fn start_over(&mut self, now: Stamp) {
        self.give_back(0, now);
        self.seats.clear();
        self.passes.clear();
    }

    pub fn leave(&mut self, ending: &Ending, lane: Lane, now: Stamp) {
        self.progress = Progress::Left;
        if self.driver.is_forked() {
            // The holds are the parent's to release.
            self.seats.clear();
        }
        self.leave_each(&self.seats, ending, lane, now);
        self.passes.clear();
    }

    /// On the library's lane, since the caller's runtime may be the very thing that is being dropped.
    pub fn leave_if_dropped(&mut self) {
        match self.progress {
            Progress::Acquiring => self.leave(&Ending::Unused, Lane::Library, self.driver.stamp()),
            Progress::Running => self.leave(&Ending::Unfinished, Lane::Library, self.driver.stamp()),
            Progress::Left => {}
        }
    }

    fn leave_each(&self, seats: &[Arc<Seat>], ending: &Ending, lane: Lane, now: Stamp) {
        for seat in seats {
            self.driver.apply(&seat.key, lane, now, |state, step| state.leave(seat, ending, step));
        }
    }

    /// Waits until every release has been answered, telling `on_missing` of any hold that the store did not have.
    pub fn poll_released(&mut self, cx: &mut Context<'_>, mut on_missing: impl FnMut(&Arc<Seat>)) -> Poll<()> {
        while let Some(seat) = self.seats.last() {
            if ready!(seat.poll_released(cx.waker())) == Found::HoldMissing {
                on_missing(seat);
            }
            self.seats.pop();
        }
        Poll::Ready(())
    }
}

impl Drop for Seats {
    fn drop(&mut self) {
        self.leave_if_dropped();
        // Those that remain were not waited for.
        if !self.seats.is_empty() {
            self.driver.release_before_this_thread_ends();
        }
    }
}
