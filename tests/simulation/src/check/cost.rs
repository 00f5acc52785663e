//! The library sends no more than its work needs.

use std::time::Duration;

use lock_checker::check::Span;
use lock_checker::event::{Mode, Outcome, Style, Time, Worker};

use super::spans::{any_meets, instant, length};
use super::{Breach, Judge, bounds};
use crate::history::Call;

/// Connecting, a bid or two, and a release or two.
const WRITES_FOR_A_CALL_OR_FAULT: f64 = 20.0;
/// The quickest of the renewals, polls and retries, for each key.
const WRITES_A_SECOND_FOR_A_CALL: f64 = 30.0;
/// Looks at the server's health, and clean-ups.
const WRITES_A_SECOND_FOR_A_PROCESS: f64 = 10.0;

impl Judge<'_> {
    pub fn check_cost(&self) {
        self.workers().for_each(|worker| self.check_traffic(worker));
        let calm_until = self.history.faults.first().map_or(Time::MAX, |fault| fault.span.from);
        let calm_until = self.history.revokes.first().map_or(calm_until, |revoke| revoke.span.from.min(calm_until));
        for call in
            self.calls().filter(|call| call.returned + self.prompt < calm_until && call.outcome == Some(Outcome::Ok))
        {
            self.check_lone_call(call);
            self.check_turn_is_used(call);
        }
    }

    fn check_traffic(&self, worker: Worker) {
        let process = self.process(worker);
        let end = self.history.records.last().map_or(Time::ZERO, |record| record.at);
        let life = Span { until: process.life.until.min(end), ..process.life };
        let for_call = |call: &Call| {
            let each_key = WRITES_FOR_A_CALL_OR_FAULT + WRITES_A_SECOND_FOR_A_CALL * length(call.life()).as_secs_f64();
            each_key * call.plan.keys.len() as f64
        };
        let for_outage = |span| WRITES_FOR_A_CALL_OR_FAULT + WRITES_A_SECOND_FOR_A_CALL * length(span).as_secs_f64();
        let most = self.calls().filter(|call| call.worker == worker).map(for_call).sum::<f64>()
            + self.outages(worker).map(|fault| for_outage(fault.span)).sum::<f64>()
            + WRITES_FOR_A_CALL_OR_FAULT
            + WRITES_A_SECOND_FOR_A_PROCESS * length(life).as_secs_f64();
        let writes = process.writes.len();
        if writes as f64 > most {
            self.found(Breach::Wasteful, life, format!("p{} wrote to its sockets {writes} times", worker.0));
        }
    }

    /// With an open connection and a free key, it takes one round trip to get in and one to leave.
    fn check_lone_call(&self, call: &Call) {
        let Some(key) = call.only_key().filter(|_| !self.scenario.needs_replica(call.worker)) else { return };
        let around = Span { from: call.called.saturating_sub(self.prompt), until: call.returned };
        let others = self.calls().filter(|other| other.id != call.id);
        let is_connected = others.clone().any(|other| other.task == call.task && other.left < call.called);
        let is_alone = others.clone().all(|other| !other.life().meets(around))
            && !any_meets(&self.closed_to(key, Mode::Exclusive), Span { until: call.called, ..around });
        let spent = length(call.waiting()) + (call.returned - call.left);
        // The polls take microseconds, and a third round trip takes more than this.
        if is_connected && is_alone && spent > self.scenario.round_trip * 23 / 10 {
            self.found_in(Breach::Wasteful, call, call.life(), "took more than two round trips");
        }
    }

    /// The first call of a turn passes the key to the next on equal terms with no round trip.
    fn check_turn_is_used(&self, call: &Call) {
        let is_plain = |call: &Call| matches!(call.plan.style, Style::Exclusive | Style::Guard);
        let key = call.plan.keys[0];
        let own = self.calls().filter(|other| other.worker == call.worker && other.uses(key));
        let Some(next) = own.clone().find(|other| call.called < other.called) else { return };
        let Some(hold) = self.holds(key, call.worker).into_iter().find(|hold| hold.meets(instant(call.entered))) else {
            return;
        };
        let is_first = own.clone().all(|other| {
            other.id == call.id || !instant(other.waiting().until).meets(Span { until: call.entered, ..hold })
        });
        let was_counted = next.called + self.prompt < hold.from && call.left < next.waiting().until;
        let has_time_left = call.left + Duration::from_millis(1) < call.entered + bounds::at_least(bounds::TURN);
        if is_plain(call)
            && is_plain(next)
            && call.plan.ttl == next.plan.ttl
            && is_first
            && was_counted
            && has_time_left
            && next.body().is_some_and(|body| call.left + self.scenario.round_trip * 3 / 4 < body.from)
        {
            self.found_in(Breach::Wasteful, call, next.waiting(), &format!("did not pass the key to {:?}", next.id));
        }
    }
}
