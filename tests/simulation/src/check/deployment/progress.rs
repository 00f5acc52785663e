//! Locking goes on whenever a primary can be reached. Neither a missing replica nor the eviction of other keys is an obstacle.

use std::time::Duration;

use lock_checker::check::{Anomaly, Span};
use lock_checker::event::{Outcome, Time, Worker};
use lock_checker::key::Pool;

use crate::check::spans::{any_meets, gaps, instant, length};
use crate::check::{Breach, Judge, bounds};
use crate::history::Call;
use crate::mishap::Mishap;
use crate::scenario::Incident;

fn is_hindered(call: &Call, obstacles: &[Span]) -> bool {
    obstacles.iter().any(|obstacle| obstacle.extended(bounds::RECOVERY).meets(call.life()))
}

impl Judge<'_> {
    pub(super) fn check_locking_goes_on(&self) {
        for call in self.calls() {
            let obstacles = self.obstacles(call.worker);
            if call.plan.keys[0].pool == Pool::Own {
                self.check_probe(call, &obstacles);
            }
            self.check_holder(call, &obstacles);
            if call.outcome == Some(Outcome::Invalid) {
                self.found_in(Breach::Safety(Anomaly::WorkerFailed), call, call.life(), "returned Invalid");
            }
        }
        if self.scenario.has_moving_url() {
            self.workers().for_each(|worker| self.check_idle_silence(worker));
        }
    }

    /// All that was in a process's way, including instants at which data was lost.
    pub(super) fn obstacles(&self, worker: Worker) -> Vec<Span> {
        let own = self.history.faults.iter().filter(|fault| fault.worker == worker).map(|fault| fault.span);
        let silences = self.mishaps(|mishap| mishap == Mishap::Outage || mishap == Mishap::Isolation(worker));
        let others = self.mishaps(|mishap| !matches!(mishap, Mishap::Outage | Mishap::Isolation(_)));
        // Nothing announces the end of a silence. A process finds out when it gives up on a connection, or retries one.
        silences.chain(own).map(|span| span.extended(bounds::SILENCE)).chain(others).collect()
    }

    /// A call for a free key is delayed, but not for long, and is refused only for want of a server.
    fn check_probe(&self, call: &Call, obstacles: &[Span]) {
        let has_only_replica_trouble = self.history.incidents.iter().all(|(it, _)| *it == Incident::ReplicaTrouble);
        let is_calm = has_only_replica_trouble && obstacles.is_empty();
        let longest = if is_calm { bounds::REPLICA_DELAY } else { bounds::RECOVERY };
        // A bid with an unanswered request cannot show that its hold has lasted, so the first eviction restarts its delay.
        let evictions = self.history.incidents.iter().filter(|(incident, _)| *incident == Incident::MemoryPressure);
        let restarts = evictions.filter(|_| any_meets(obstacles, call.waiting())).map(|&(_, began)| instant(began));
        for gap in gaps(call.waiting(), obstacles.iter().copied().chain(restarts))
            .into_iter()
            .filter(|gap| length(*gap) > longest)
        {
            self.found_in(Breach::SlowRecovery, call, gap, "waited for a free key");
        }
        let is_excused = is_hindered(call, obstacles);
        match call.outcome {
            Some(Outcome::Unavailable) if is_excused => {}
            Some(refusal @ (Outcome::Busy | Outcome::Unavailable)) => {
                self.found_in(Breach::NeedlessRefusal, call, call.life(), &format!("returned {refusal:?}"));
            }
            _ => {}
        }
    }

    fn check_holder(&self, call: &Call, obstacles: &[Span]) {
        let Some(body) = call.body() else { return };
        let is_excused = is_hindered(call, obstacles);
        if call.outcome == Some(Outcome::Lost) && !is_excused {
            self.found_in(Breach::NeedlessLoss, call, body, "lost its lease");
        }
        let pauses = call.writes.iter().map(|&at| instant(at).extended(bounds::at_most(call.plan.pause)));
        let longest = if is_excused { bounds::RECOVERY } else { bounds::REPLICA_DELAY };
        for gap in gaps(body, pauses.chain(obstacles.iter().copied())).into_iter().filter(|gap| length(*gap) > longest)
        {
            self.found_in(Breach::BodyStalled, call, gap, "was not polled");
        }
    }

    fn check_idle_silence(&self, worker: Worker) {
        let process = self.process(worker);
        let obstacles = self.obstacles(worker);
        // It connects when it starts, and again when it has lost its server.
        let connecting = obstacles.iter().copied().chain([instant(process.life.from)]);
        let mut busy: Vec<_> = connecting.map(|span| span.extended(bounds::RECOVERY)).collect();
        let calls = self.calls().filter(|call| call.worker == worker);
        busy.extend(calls.map(|call| Span { from: call.called, until: self.cleaned_up(call, &obstacles) }));
        let is_needless = |at: &&Time| !any_meets(&busy, instant(**at));
        if let Some(&at) = process.writes.iter().find(is_needless) {
            self.found(Breach::Wasteful, instant(at), format!("p{} wrote to a socket while it was idle", worker.0));
        }
    }

    /// When a process has nothing more to send on account of a call.
    fn cleaned_up(&self, call: &Call, obstacles: &[Span]) -> Time {
        let settled = call.returned + bounds::SETTLING;
        let mut incidents = self.history.incidents.iter().filter(|(incident, _)| *incident != Incident::MemoryPressure);
        let may_lack_replica = incidents.any(|&(_, began)| began < settled);
        let watch = if may_lack_replica { bounds::UNACKNOWLEDGED_RELEASE } else { Duration::ZERO };
        // An unanswered request has its release repeated for one lease. Its connection may have died long before.
        let earlier = obstacles.iter().filter(|obstacle| obstacle.from < settled + watch);
        let repeats_until =
            earlier.map(|obstacle| settled.max(obstacle.until + bounds::SETTLING) + call.plan.ttl).max();
        repeats_until.unwrap_or(settled) + watch
    }
}
