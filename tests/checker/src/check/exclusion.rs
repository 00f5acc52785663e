//! What must hold among the sections of one key.

use std::collections::HashMap;
use std::time::Duration;

use super::calls::Section;
use super::limits::excuse_write;
use super::{Anomaly, Checker};
use crate::event::{MAX_HOLD, MIN_HOLD, Mode, ONCE_WINDOW, Style};

/// Redis counts whole milliseconds, on the wall clock.
const ROUNDING: Duration = Duration::from_millis(5);

fn mode(section: &Section<'_>) -> Mode {
    section.call.style.mode()
}

impl Checker<'_> {
    pub fn check_overlaps(&mut self, sections: &[Section<'_>]) {
        let mut running: Vec<&Section<'_>> = Vec::new();
        for section in sections {
            running.retain(|earlier| section.first.at < earlier.last.at);
            let is_semaphore = running.iter().chain([&section]).all(|holder| mode(holder) == Mode::Permits);
            let room = if is_semaphore { section.key.permits() as usize } else { 1 };
            let rivals = running.iter().filter(|rival| (mode(rival), mode(section)) != (Mode::Shared, Mode::Shared));
            if rivals.clone().count() >= room {
                let mut excused: Vec<_> = rivals
                    .map(|&rival| {
                        let excuse = |stale: &Section<'_>, newer| excuse_write(stale, stale.last, newer);
                        (excuse(rival, section).or_else(|| excuse(section, rival)), rival)
                    })
                    .collect();
                // Those without an excuse come first: it is a violation if they fill the room.
                excused.sort_by_key(|(limit, _)| *limit);
                let (limit, rival) = excused[room - 1];
                self.found_between(Anomaly::Overlap, limit, rival, section);
            }
            running.push(section);
        }
    }

    /// A token is used once, and is higher than that of every earlier section that it excludes.
    pub fn check_tokens(&mut self, sections: &[Section<'_>]) {
        let (mut highest, mut highest_exclusive) = (None::<&Section<'_>>, None);
        let mut users = HashMap::new();
        for section in sections {
            let is_exclusive = mode(section) == Mode::Exclusive;
            let to_beat = if is_exclusive { highest } else { highest_exclusive };
            if let Some(twin) = users.insert(section.token, section).or(section.token_changed.then_some(section)) {
                self.found_between(Anomaly::TokenOutOfOrder, None, twin, section);
            } else if let Some(earlier) = to_beat.filter(|earlier| section.token < earlier.token) {
                let limit = excuse_write(section, section.first, earlier);
                self.found_between(Anomaly::TokenOutOfOrder, limit, earlier, section);
            }
            highest = highest.filter(|highest| section.token < highest.token).or(Some(section));
            if is_exclusive {
                highest_exclusive = highest_exclusive.filter(|highest| section.token < highest.token).or(Some(section));
            }
        }
    }

    /// `once`, `min_hold` and `max_hold`.
    pub fn check_durations(&mut self, sections: &[Section<'_>]) {
        for (index, section) in sections.iter().enumerate() {
            let (call, later) = (section.call, &sections[index + 1..]);
            let starting_before = |end| later.iter().take_while(move |later| later.first.at + ROUNDING < end);
            if let Some((finished_at, _)) = call.finished {
                let marked_until = finished_at + ONCE_WINDOW - self.clocks.error(ONCE_WINDOW);
                let repeats = |later: &&Section<'_>| later.call.style.is_once() && finished_at < later.first.at;
                for repeat in starting_before(marked_until).filter(repeats) {
                    let forgotten = self.timeline.excuse_forgetting(section, repeat);
                    let limit = forgotten.or_else(|| self.timeline.excuse_missing_marker(call, repeat));
                    self.found_between(Anomaly::RepeatedOnce, limit, section, repeat);
                }
            }
            if call.style == Style::MinHold {
                // It counts from the grant, and a token is the server's time of that in microseconds.
                let free_from = section.token + (MIN_HOLD - ROUNDING).as_micros() as i64;
                for early in starting_before(section.first.at + MIN_HOLD).filter(|later| later.token < free_from) {
                    let limit = self.timeline.excuse_forgetting(section, early);
                    self.found_between(Anomaly::MinHoldCutShort, limit, section, early);
                }
            }
            let held_until = section.first.at + MAX_HOLD + self.clocks.error(MAX_HOLD);
            if call.style == Style::MaxHold && held_until < section.last.checked_after {
                self.found_between(Anomaly::MaxHoldExceeded, None, section, section);
            }
        }
    }
}
