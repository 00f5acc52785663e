//! Judges a run on several servers, from the calls and the mishaps alone.

mod exclusion;
mod progress;

use lock_checker::check::Span;

use super::Judge;
use crate::mishap::Mishap;

/// What no lock on Redis can prevent. It is counted, and is no breach.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Limit {
    /// A paused holder went on after another had had the key: one loss of data took its hold, and a second brought it back.
    RevivedHolder,
    /// A `once` body ran again, after its marker was lost or could not be written.
    LostMarker,
    /// A `min_hold` was lost with the data.
    LostMinHold,
}

impl Judge<'_> {
    pub fn check_deployment(&self) {
        self.check_exclusion();
        self.check_locking_goes_on();
    }

    fn mishaps(&self, counts: impl Fn(Mishap) -> bool) -> impl Iterator<Item = Span> {
        self.history.mishaps.iter().filter(move |(mishap, _)| counts(*mishap)).map(|(_, span)| *span)
    }

    fn met_limit(&self, limit: Limit) {
        self.verdict.borrow_mut().limits.insert(limit);
    }
}
