//! That calls succeed again soon after a promotion, and go on succeeding without replicas.

use std::time::Duration;

use super::calls::Sections;
use super::timeline::Span;
use super::{Anomaly, Checker};
use crate::event::{FRESH, Fault, Outcome, REPLICAS_STOPPED_FOR, ServerFault, Shard, Time};

/// Twice the time that is aimed for, since the test also runs on busy machines.
const LONGEST_RECOVERY: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub struct Recovery {
    /// From the earliest that the authority can have named the new primary to the next success on it.
    pub time: Duration,
    /// The fault that was in force on the shard.
    pub cause: Option<ServerFault>,
    pub aftermath: Aftermath,
}

/// What befell a shard between a promotion and its next success.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aftermath {
    Calm,
    /// A fault, or another promotion.
    AnotherFault,
}

impl Checker<'_> {
    pub fn measure_recoveries(&mut self, sections: &Sections<'_>) {
        let timeline = self.timeline;
        for &(promotion, shard) in &timeline.promotions {
            // Until then it may be the old primary that serves a call.
            let Some(succeeded_at) = self.next_success(sections, shard, promotion.until + FRESH) else { continue };
            let mut causes = timeline.of_shard(shard).filter(|(span, _)| span.meets(promotion));
            let setbacks = self.setbacks(shard, Span { from: promotion.until, until: succeeded_at });
            self.verdict.recoveries.push(Recovery {
                time: succeeded_at - promotion.from,
                cause: causes.next().map(|(_, fault)| fault),
                aftermath: if setbacks.is_empty() { Aftermath::Calm } else { Aftermath::AnotherFault },
            });
            // Each setback that comes in time allows as long again from its end.
            let due = setbacks.iter().fold(promotion.from + LONGEST_RECOVERY, |due, setback| {
                if setback.from <= due { due.max(setback.extended(LONGEST_RECOVERY).until) } else { due }
            });
            if due < succeeded_at {
                self.found_at(Anomaly::NoRecovery, None, promotion.until);
            }
        }
    }

    pub fn check_lone_primaries(&mut self, sections: &Sections<'_>) {
        for &(span, fault) in &self.timeline.faults {
            let Fault::Server(shard, ServerFault::StopReplicas) = fault else { continue };
            // By then a process that needed them would have stopped.
            let success = self.next_success(sections, shard, span.from + FRESH);
            if success.is_some_and(|succeeded_at| span.from + REPLICAS_STOPPED_FOR < succeeded_at) {
                self.found_at(Anomaly::NeedsReplica, None, span.from);
            }
        }
    }

    /// When a body on the shard that began at `from` or later first returned `Ok`: `Time::MAX` if
    /// none did, and `None` if all its slots had been moved away.
    fn next_success(&self, sections: &Sections<'_>, shard: Shard, from: Time) -> Option<Time> {
        let on_shard = sections.iter().filter(|(key, _)| self.timeline.shard(**key, from) == shard);
        let successes = on_shard.map(|(_, sections)| {
            let later = &sections[sections.partition_point(|section| section.first.at < from)..];
            let success =
                later.iter().find(|it| from <= it.first.checked_after && it.call.outcome() == Some(Outcome::Ok));
            success.and_then(|section| section.call.returned).map_or(Time::MAX, |(at, _)| at)
        });
        successes.min()
    }

    /// The shard's faults and promotions that began during `recovery`, in order.
    fn setbacks(&self, shard: Shard, recovery: Span) -> Vec<Span> {
        let during = |at| recovery.from < at && at < recovery.until;
        let faults = self.timeline.of_shard(shard).map(|(span, _)| span).filter(|span| during(span.from));
        let promotions = self.timeline.promotions.iter().filter(|&&(span, of)| of == shard && during(span.until));
        let mut setbacks: Vec<_> = faults.chain(promotions.map(|&(span, _)| span)).collect();
        setbacks.sort_unstable_by_key(|setback| setback.from);
        setbacks
    }
}
