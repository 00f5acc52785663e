//! Calls, and processes, go in by order of arrival unless something disturbs them.

use lock_checker::check::Span;
use lock_checker::event::{Mode, Time, Worker};
use lock_checker::key::Key;

use super::spans::length;
use super::{Breach, Judge, bounds};
use crate::history::Call;

impl Judge<'_> {
    pub fn check_order(&self) {
        for call in self.calls() {
            let Some(key) = call.only_key().filter(|_| !self.is_disturbed(call.worker, call.waiting())) else {
                continue;
            };
            let (own, others): (Vec<_>, Vec<_>) =
                self.calls().filter(|other| other.uses(key)).partition(|other| other.worker == call.worker);
            self.check_not_overtaken(call, &own);

            // Its process asks for it only when those ahead of it are done.
            let ahead = own.iter().filter(|other| other.called < call.called || other.only_key().is_none());
            let first_from = ahead.map(|other| other.returned).fold(call.called, Time::max);
            let queued = Span { from: first_from.saturating_add(self.prompt), ..call.waiting() };
            let gives_up = call.plan.wait.map_or(Time::MAX, |wait| call.called + bounds::at_least(wait));
            let queued = Span { until: queued.until.min(gives_up), ..queued };
            for rival in self.workers().filter(|&rival| rival != call.worker && !length(queued).is_zero()) {
                self.check_one_turn(call, key, queued, rival, &others);
            }
        }
    }

    fn check_not_overtaken(&self, call: &Call, own: &[&Call]) {
        for later in own.iter().filter(|other| call.called < other.called && other.body().is_some()) {
            // Calls that are let in together are polled in any order.
            let together = call.mode() != Mode::Exclusive && call.mode() == later.mode();
            let slack = if together { bounds::ROUNDING } else { Time::ZERO };
            if later.entered + slack < call.entered && call.body().is_some() {
                self.found_in(Breach::CallsOutOfOrder, call, call.waiting(), &format!("went in after {:?}", later.id));
            }
        }
    }

    /// While a call is queued, a process that was ahead of it gets one turn, and any other gets none.
    fn check_one_turn(&self, call: &Call, key: Key, queued: Span, rival: Worker, others: &[&Call]) {
        if self.is_disturbed(rival, queued) {
            return;
        }
        let turn = bounds::at_most(bounds::TURN) + self.prompt;
        // Without a push, the call hears late that it has been let in, and others may have joined it by then.
        let deaf = if self.scenario.has_pub_sub() { self.prompt } else { self.prompt + bounds::POLL_WITHOUT_PUSH };
        let watched = Span { from: queued.from + turn, until: queued.until.saturating_sub(deaf) };
        let theirs = others.iter().filter(|other| other.worker == rival);
        let was_ahead = theirs.clone().any(|other| other.called < queued.from && queued.from < other.waiting().until);
        let entries = theirs.filter(|other| other.only_key().is_some()).map(|other| other.entered);
        let entries: Vec<_> = entries.filter(|&at| watched.from < at && at < watched.until).collect();
        let (Some(&first), Some(&last)) = (entries.iter().min(), entries.iter().max()) else { return };
        if !was_ahead || last - first > turn || entries.len() > bounds::TURN_CALLS {
            let text = format!("was queued for {key} while p{} went in {} times", rival.0, entries.len());
            self.found_in(Breach::ProcessesOutOfOrder, call, Span { until: last, ..queued }, &text);
        }
    }
}
