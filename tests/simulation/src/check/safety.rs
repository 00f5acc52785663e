//! Exclusion, tokens, `once` and the limits on a hold, by the checker that the fault test uses.

use lock_checker::check::{self, Clocks, Limit, Span, Violation};
use lock_checker::event::Time;

use super::{Breach, Judge};

impl Judge<'_> {
    pub fn check_safety(&self) {
        let verdict = check::check(&self.history.records, Clocks::Drifting);
        for Violation { anomaly, key, calls, span } in verdict.violations {
            self.found(Breach::Safety(anomaly), span, format!("on {key:?}, by the calls {calls:?}"));
        }
        // No write is in flight here, and the server forgets nothing, so its other excuses do not apply.
        for (limit, anomaly) in verdict.limits.into_keys().filter(|(limit, _)| *limit != Limit::MarkerNotWritten) {
            let whole_run = Span { from: Time::ZERO, until: Time::MAX };
            self.found(Breach::Safety(anomaly), whole_run, format!("{limit:?} cannot happen here"));
        }
    }
}
