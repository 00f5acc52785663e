//! An order to stop is obeyed, and a revoke finds the hold that has its token.

use lock_checker::check::Span;
use lock_checker::event::{MAX_HOLD, Mode, Style, Time};

use super::occupancy::lease;
use super::spans::{any_meets, instant};
use super::{Breach, Judge, bounds};
use crate::history::{Call, Revoke};

impl Judge<'_> {
    pub fn check_orders_to_stop(&self) {
        for call in self.calls() {
            self.check_stopped(call, self.shutdown(call.worker).1.until, "the grace period");
        }
        self.history.revokes.iter().for_each(|revoke| self.check_revoke(revoke));
    }

    /// Whether a revoke may have hit its hold. Shared calls that went in together are one hold.
    pub fn is_revoked(&self, call: &Call, by: Time) -> bool {
        let revokes = self.history.revokes.iter().filter(|it| it.found != Some(false) && it.span.from < by);
        revokes.map(|revoke| self.target(revoke)).any(|target| target.id == call.id || self.may_share(call, target))
    }

    /// Whether a call was there to be offered the grant that `holder` went in on.
    fn may_share(&self, call: &Call, holder: &Call) -> bool {
        let holds = self.holds(holder.plan.keys[0], holder.worker);
        let mut its_holds = holds.iter().filter(|hold| hold.meets(instant(holder.entered)));
        call.worker == holder.worker
            && call.plan.keys[0] == holder.plan.keys[0]
            && (call.mode(), holder.mode()) == (Mode::Shared, Mode::Shared)
            && match (call.token, holder.token) {
                (Some(one), Some(other)) => one.abs_diff(other) < bounds::TURN_CALLS as u64,
                _ => its_holds.any(|hold| hold.meets(call.waiting())),
            }
    }

    fn target(&self, revoke: &Revoke) -> &Call {
        &self.history.calls[revoke.target.serial as usize]
    }

    fn check_revoke(&self, revoke: &Revoke) {
        let target = self.target(revoke);
        let key = target.plan.keys[0];
        let was_held = revoke.span.until < target.left.min(target.returned)
            && (target.plan.style != Style::MaxHold || revoke.span.until < target.entered + bounds::at_least(MAX_HOLD))
            && self.holds(key, target.worker).iter().any(|it| it.from < target.entered && revoke.span.until < it.until)
            && !self.may_be_lost(target, revoke.span.until);
        // Only a holder can tell the server its token.
        let is_mute =
            |worker| any_meets(&self.holds(key, worker), revoke.span) && self.is_disturbed(worker, revoke.span);
        // Until it is asked for another, a hold that shared calls have together answers to one of their tokens.
        let is_deaf = !self.scenario.has_pub_sub() || self.is_disturbed(target.worker, revoke.span);
        let has_other_name = is_deaf && self.calls().any(|call| call.id != target.id && self.may_share(call, target));
        match revoke.found {
            Some(true) => {
                let delay = match (self.scenario.has_pub_sub(), target.plan.style) {
                    (true, _) => Time::ZERO,
                    // Its last lease is not renewed.
                    (false, Style::MaxHold) => lease(target),
                    (false, _) => lease(target) / 3,
                };
                self.check_stopped(target, revoke.span.until + bounds::at_most(delay), "its revoke");
            }
            Some(false) if was_held && !has_other_name => {
                self.found_in(Breach::NotStopped, target, revoke.span, "could not be revoked")
            }
            None if !self.is_disturbed(revoke.by, revoke.span) && !self.workers().any(is_mute) => {
                self.found_in(Breach::NeedlessRefusal, target, revoke.span, "had a revoke that failed");
            }
            _ => {}
        }
    }

    fn check_stopped(&self, call: &Call, by: Time, order: &str) {
        let Some(&last) = call.writes.last().filter(|last| by.saturating_add(self.prompt) < **last) else { return };
        let span = Span { from: by, until: last };
        let frozen = self.history.faults.iter().filter(|fault| fault.worker == call.worker && fault.frozen.is_some());
        let deaf = frozen.map(|fault| fault.span).chain(self.out_of_touch(call.worker));
        if !any_meets(&deaf.collect::<Vec<_>>(), span) {
            self.found_in(Breach::NotStopped, call, span, &format!("wrote after {order}"));
        }
    }
}
