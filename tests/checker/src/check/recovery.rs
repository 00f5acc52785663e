//! How soon after a promotion calls succeed again.

use std::time::Duration;

use super::calls::Sections;
use super::{Anomaly, Checker};
use crate::event::{Fault, Outcome, ServerFault, Time};

/// Far above the second that is aimed for, since the test also runs on busy machines.
const LONGEST_RECOVERY: Duration = Duration::from_secs(5);

/// The time until the next successful call on the shard returned. It counts from the earliest
/// that an event can have been, and only bodies that began after the latest, so it errs long.
#[derive(Clone, Copy)]
pub struct Recovery {
    pub since_promotion: Duration,
    /// Since the first Sentinel named the new primary, before which no client can know of it.
    pub since_announcement: Option<Duration>,
    /// The fault that was in force on the shard.
    pub cause: Option<ServerFault>,
}

impl Checker<'_> {
    pub fn measure_recoveries(&mut self, sections: &Sections<'_>) {
        let timeline = self.timeline;
        for &(promotion, shard) in &timeline.promotions {
            let on_shard = sections.iter().filter(|(key, _)| timeline.shard(**key, promotion.until) == shard);
            let successes = on_shard.map(|(_, sections)| {
                let later = &sections[sections.partition_point(|section| section.first.at < promotion.until)..];
                let success = later.iter().find(|section| section.call.outcome() == Some(Outcome::Ok));
                success.and_then(|section| section.call.returned).map_or(Time::MAX, |(at, _)| at)
            });
            // Its slots may all have been moved away.
            let Some(succeeded_at) = successes.min() else { continue };
            let announcement = timeline.announcements.iter().find(|(announced, _)| promotion.from < announced.until);
            let cause = timeline.faults.iter().find_map(|&(span, fault)| match fault {
                Fault::Server(struck, kind) if struck == shard && span.meets(promotion) => Some(kind),
                _ => None,
            });
            let recovery = Recovery {
                cause,
                since_promotion: succeeded_at - promotion.from,
                since_announcement: announcement.map(|(announced, _)| succeeded_at.saturating_sub(announced.from)),
            };
            self.verdict.recoveries.push(recovery);
            if recovery.since_promotion > LONGEST_RECOVERY {
                self.found_at(Anomaly::NoRecovery, None, promotion.until);
            }
        }
    }
}
