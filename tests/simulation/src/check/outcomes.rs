//! Every error has a cause.

use lock_checker::check::Span;
use lock_checker::event::{MAX_HOLD, Outcome, Style, Time};

use super::occupancy::lease;
use super::spans::{any_meets, common, instant, length, merged};
use super::{Breach, Judge, bounds};
use crate::fault::{Fault, FaultKind};
use crate::history::Call;

impl Judge<'_> {
    pub fn check_outcomes(&self) {
        for call in self.calls() {
            match call.outcome {
                Some(Outcome::Lost) if !self.may_be_lost(call, call.returned) => {
                    self.found_in(Breach::NeedlessLoss, call, call.life(), "lost its lease");
                }
                Some(refusal @ (Outcome::Busy | Outcome::Unavailable | Outcome::ShuttingDown))
                    if !self.may_be_refused(call, refusal) =>
                {
                    self.found_in(Breach::NeedlessRefusal, call, call.life(), &format!("returned {refusal:?}"));
                }
                _ => {}
            }
            if let Some(at) = call.found_unheld
                && !any_meets(&self.out_of_touch(call.worker), instant(at))
                && !self.first_pulse(call).is_some_and(|pulse| pulse.meets(instant(at)))
                && !self.may_be_lost(call, at)
            {
                self.found_in(Breach::NeedlessLoss, call, instant(at), "was told that its lease is not held");
            }
        }
    }

    pub fn may_be_lost(&self, call: &Call, by: Time) -> bool {
        let is_over_max_hold =
            call.plan.style == Style::MaxHold && self.taken_up(call).saturating_add(bounds::at_least(MAX_HOLD)) <= by;
        // A call that waits for its other keys holds its first.
        let since = if call.only_key().is_some() { call.entered.min(by) } else { call.called };
        let leased = Span { from: since.saturating_sub(lease(call)), until: by };
        is_over_max_hold
            || self.shutdown(call.worker).1.from <= by
            || self.is_revoked(call, by)
            || self
                .silences(call)
                .into_iter()
                .filter_map(|it| common(it, leased))
                .any(|it| length(it) >= bounds::survivable(lease(call)))
    }

    /// When a call took its lock. That is when its body started, unless it lost the processor in between.
    fn taken_up(&self, call: &Call) -> Time {
        let holds = self.holds(call.plan.keys[0], call.worker).into_iter();
        let granted = holds.filter(|hold| hold.meets(instant(call.waiting().until))).map(|hold| hold.from).min();
        let pauses = self.descheduled(call).into_iter();
        let since_grant = pauses.map(|it| it.from).filter(|&at| granted.is_some_and(|from| from < at));
        since_grant.fold(call.entered, Time::min)
    }

    /// When no renewal could be answered. After a broken connection that includes the pauses before a retry.
    fn silences(&self, call: &Call) -> Vec<Span> {
        let with_recovery = |fault: &Fault| {
            let is_stall = matches!(fault.kind, FaultKind::Silence | FaultKind::StallServer | FaultKind::FreezeProcess);
            let pauses = bounds::RECONNECT_PAUSE + bounds::RETRY_PAUSE.min(lease(call) / 10);
            let span = fault.span.extended(self.prompt);
            if is_stall && length(span) < bounds::SILENCE { span } else { span.extended(pauses) }
        };
        merged(self.outages(call.worker).map(with_recovery))
    }

    fn may_be_refused(&self, call: &Call, refusal: Outcome) -> bool {
        let (shutdown, grace_ends) = self.shutdown(call.worker);
        if refusal == Outcome::ShuttingDown {
            return shutdown <= call.returned;
        }
        // An answer is as old as its way back, and is given to every call that has waited for it.
        let asked = Span { from: call.called.saturating_sub(self.prompt), until: call.returned };
        let was_out_of_touch = any_meets(&self.out_of_touch(call.worker), call.life())
            || any_meets(&self.frozen_runtime(call.worker), asked);
        // A call nested in it may be the one that was refused.
        let has_waited = call.body().is_some()
            || call.plan.wait.is_some_and(|wait| call.called + bounds::at_least(wait) <= call.returned);
        if refusal == Outcome::Unavailable {
            let was_stopped = self.is_revoked(call, call.returned) || grace_ends.from <= call.returned;
            return has_waited && (was_out_of_touch || was_stopped);
        }

        let was_taken = call.plan.keys.iter().any(|&key| {
            let is_ahead = |other: &Call| other.id != call.id && other.worker == call.worker && other.uses(key);
            any_meets(&self.closed_to(key, call.mode()), asked)
                || self.calls().any(|other| is_ahead(other) && other.waiting().meets(asked))
        });
        has_waited && (was_taken || was_out_of_touch)
    }
}
