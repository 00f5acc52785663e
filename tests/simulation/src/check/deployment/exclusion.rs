//! Exclusion, tokens, `once` and `min_hold`. A single loss of data excuses neither of the first two.

use std::collections::BTreeSet;
use std::time::Duration;

use lock_checker::check::{Anomaly, Span};
use lock_checker::event::{MIN_HOLD, Mode, ONCE_WINDOW, Outcome, Style, Time};
use lock_checker::key::Key;

use super::Limit;
use crate::check::spans::{any_meets, length};
use crate::check::{Breach, Judge, bounds};
use crate::history::Call;
use crate::mishap::Mishap;
use crate::world::START;

/// A stretch of a body, from one write to a later one.
type Section<'a> = (&'a Call, Span);

fn whole(call: &Call) -> Section<'_> {
    (call, Span { from: call.writes[0], until: call.writes[call.writes.len() - 1] })
}

/// A token is the server's time in microseconds.
fn granted(call: &Call) -> Time {
    Duration::from_micros(call.token.unwrap_or_default().unsigned_abs()).saturating_sub(START)
}

/// The first section that found no room, with one that was in its way.
fn first_overlap<'a>(key: Key, mut sections: Vec<Section<'a>>) -> Option<(Section<'a>, Section<'a>)> {
    sections.sort_by_key(|(_, span)| span.from);
    sections.iter().enumerate().find_map(|(index, &(call, span))| {
        let running: Vec<_> = sections[..index].iter().filter(|(_, earlier)| span.from < earlier.until).collect();
        let room = match call.mode() {
            Mode::Exclusive => 1,
            Mode::Shared => usize::MAX,
            Mode::Permits => key.permits() as usize,
        };
        let rival = running.iter().find(|(other, _)| other.mode() != call.mode()).or(running.get(room - 1));
        rival.map(|&&rival| (rival, (call, span)))
    })
}

impl Judge<'_> {
    pub(super) fn check_exclusion(&self) {
        let keys: BTreeSet<_> = self.calls().flat_map(|call| &call.plan.keys).collect();
        for &key in keys {
            let mut calls: Vec<_> = self.calls().filter(|call| call.uses(key) && !call.writes.is_empty()).collect();
            calls.sort_by_key(|call| call.writes[0]);
            self.check_overlaps(key, &calls);
            calls.retain(|call| call.plan.keys[0] == key);
            for (index, later) in calls.iter().enumerate() {
                for earlier in &calls[..index] {
                    self.check_tokens(earlier, later);
                    self.check_once(earlier, later);
                    self.check_min_hold(earlier, later);
                }
            }
        }
    }

    fn check_overlaps(&self, key: Key, calls: &[&Call]) {
        if first_overlap(key, calls.iter().map(|call| whole(call)).collect()).is_none() {
            return;
        }
        // A revived holder must still wait until its rival has stopped for good.
        let pieces = calls.iter().flat_map(|&call| {
            let pieces = call.writes.chunk_by(|&from, &until| !self.may_be_revived(call, Span { from, until }));
            pieces.map(move |writes| (call, Span { from: writes[0], until: writes[writes.len() - 1] }))
        });
        match first_overlap(key, pieces.collect()) {
            None => self.met_limit(Limit::RevivedHolder),
            Some(((earlier, first), (later, second))) => {
                let span = Span { from: second.from, until: first.until };
                let text = format!("on {key}, by the calls {:?} and {:?}", earlier.id, later.id);
                self.found(Breach::Safety(Anomaly::Overlap), span, text);
            }
        }
    }

    /// Whether a call was paused for all of `gap`, while one loss of data took its hold and a second brought it back.
    fn may_be_revived(&self, call: &Call, gap: Span) -> bool {
        let mut losses = self.mishaps(Mishap::loses_data).filter(|loss| loss.extended(bounds::FRESH).meets(gap));
        let is_undone = |first: Span| {
            self.mishaps(Mishap::brings_back_data)
                .any(|second| first.from < second.until && first.from != second.from && second.from < gap.until)
        };
        length(gap) > bounds::at_most(call.plan.pause) + self.prompt && losses.any(is_undone)
    }

    fn check_tokens(&self, earlier: &Call, later: &Call) {
        let may_share = earlier.mode() != Mode::Exclusive && later.mode() != Mode::Exclusive;
        if earlier.token < later.token || may_share && earlier.token != later.token {
            return;
        }
        let unused = Span { from: granted(later), until: later.writes[0] };
        if earlier.token != later.token && self.may_be_revived(later, unused) {
            return self.met_limit(Limit::RevivedHolder);
        }
        let text = format!("has a token no higher than that of {:?}", earlier.id);
        self.found_in(Breach::Safety(Anomaly::TokenOutOfOrder), later, unused, &text);
    }

    fn check_once(&self, earlier: &Call, later: &Call) {
        let are_once = earlier.plan.style.is_once() && later.plan.style.is_once();
        let marked_until = earlier.left.saturating_add(bounds::at_least(ONCE_WINDOW));
        if !are_once || earlier.outcome != Some(Outcome::Ok) || marked_until < later.entered {
            return;
        }
        let span = Span { from: earlier.called, until: later.entered };
        let marking = Span { from: earlier.left, until: earlier.returned };
        if self.may_be_forgotten(span) || any_meets(&self.obstacles(earlier.worker), marking) {
            return self.met_limit(Limit::LostMarker);
        }
        self.found_in(Breach::Safety(Anomaly::RepeatedOnce), later, span, &format!("repeats {:?}", earlier.id));
    }

    fn check_min_hold(&self, earlier: &Call, later: &Call) {
        if earlier.plan.style != Style::MinHold || granted(earlier) + MIN_HOLD <= later.entered + bounds::ROUNDING {
            return;
        }
        let span = Span { from: granted(earlier), until: later.entered };
        if self.may_be_forgotten(span) {
            return self.met_limit(Limit::LostMinHold);
        }
        self.found_in(Breach::Safety(Anomaly::MinHoldCutShort), later, span, &format!("follows {:?}", earlier.id));
    }

    /// An old primary may be used for as long as a process is fresh.
    fn may_be_forgotten(&self, span: Span) -> bool {
        self.mishaps(Mishap::loses_data).any(|loss| loss.extended(bounds::FRESH).meets(span))
    }
}
