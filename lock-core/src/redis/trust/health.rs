//! What kind of server this is, and which calls it has to turn away.

use std::time::Duration;

use super::info::Info;
use crate::redis::config::{Deployment, Settings};
use crate::store::{Fault, Moment};

#[derive(Debug, Default)]
pub(crate) struct Health {
    pub has_info: bool,
    /// The INFO sections that show whether it has forgotten a lock.
    pub telling_sections: Vec<&'static str>,
    /// The policy, if the server may evict.
    evicts: Option<String>,
    started_at: Option<Moment>,
}

impl Health {
    /// Fails if no request should be sent to this server at all.
    pub fn of(info: Info<'_>, deployment: &Deployment, now: Moment) -> Result<Self, Fault> {
        let is_clustered = *deployment == Deployment::Cluster;
        match info.field("redis_mode").or_else(|| info.field("server_mode")) {
            Some("sentinel") => {
                return Err(Fault::lasting("this is a Sentinel; use redis+sentinel://host:port/master-name"));
            }
            Some("cluster") if !is_clustered => {
                return Err(Fault::lasting("this is a cluster node; use redis+cluster://"));
            }
            // A cluster's replica redirects by itself.
            _ if info.is_replica() && !is_clustered => {
                return Err(Fault::passing("the server is a read-only replica, not the primary"));
            }
            _ => {}
        }
        let policy = Some(info.field("maxmemory_policy").unwrap_or("unknown")).filter(|policy| *policy != "noeviction");
        // Whatever the policy: it is changed when the server is full, which then evicts at once.
        let stats = info.evictions().map(|_| "stats");
        let is_limited = info.number("maxmemory").is_none_or(|limit| limit > 0);
        // It counts whole seconds of the clock, so it may overstate by one.
        let uptime = info.number("uptime_in_seconds").map(|seconds| Duration::from_secs(seconds.saturating_sub(1)));
        Ok(Self {
            has_info: !info.is_denied(),
            telling_sections: info.history_section().into_iter().chain(stats).collect(),
            evicts: policy.filter(|_| is_limited).map(str::to_owned),
            started_at: uptime.map(|uptime| now - uptime),
        })
    }

    /// Why no new lock may be taken here, if so. Present holders may still renew and release.
    pub fn refusal(&self, settings: &Settings, now: Moment) -> Option<Fault> {
        let grace = settings.restart_grace.filter(|grace| super::rule::DELAY < *grace)?;
        match self.started_at {
            None => Some(Fault::lasting("restart_grace needs the server's uptime, which INFO does not give")),
            Some(started_at) => (now < started_at + grace)
                .then(|| Fault::passing("the server restarted a moment ago, and restart_grace has not passed")),
        }
    }

    /// Why a `once` body may not run here, if so.
    pub fn refusal_of_once(&self, settings: &Settings, evictions: u64) -> Option<Fault> {
        let policy = self.evicts.as_ref().filter(|_| evictions > 0 && !settings.allow_eviction)?;
        Some(Fault::lasting(format!(
            "`once` is refused, since the server has evicted keys and still may (maxmemory-policy {}), so a marker \
             can be gone; set maxmemory-policy noeviction, or accept the risk with allow_eviction=true",
            policy.escape_debug()
        )))
    }
}

/// What the server does not reveal, and what follows from that.
pub(crate) fn blind_spots(info: Info<'_>) -> Option<String> {
    if info.is_denied() {
        return Some("INFO is denied, so evictions and failovers can go unnoticed".to_owned());
    }
    let policy = info.field("maxmemory_policy");
    let gaps = [
        (info.primary().is_none(), "master_replid or run_id, so a failover can go unnoticed"),
        (info.field("role").is_none(), "replication section, so replicas are counted by WAIT"),
        (policy.is_none(), "maxmemory_policy, so the server is taken to evict when it is full"),
        (policy != Some("noeviction") && info.evictions().is_none(), "evicted_keys, so an eviction goes unnoticed"),
    ];
    let missing: Vec<_> = gaps.into_iter().filter_map(|(is_missing, gap)| is_missing.then_some(gap)).collect();
    (!missing.is_empty()).then(|| format!("INFO has no {}", missing.join("; and no ")))
}

#[cfg(test)]
mod tests {
    use super::*;

    const WHOLE: &str = "run_id:a\r\nrole:master\r\nevicted_keys:3\r\nmaxmemory_policy:noeviction\r\n";

    #[test]
    fn a_server_that_does_not_give_its_policy_is_named_and_taken_to_evict() {
        let settings = Settings::from_url("redis://cache").unwrap();
        let refuses_once = |text| {
            let health = Health::of(Info(text), &settings.deployment, Moment(0)).unwrap();
            health.refusal_of_once(&settings, 3).is_some()
        };
        assert_eq!((blind_spots(Info(WHOLE)), refuses_once(WHOLE)), (None, false));

        let without = WHOLE.replace("maxmemory_policy", "other");
        assert!(blind_spots(Info(&without)).unwrap().contains("maxmemory_policy") && refuses_once(&without));
    }
}
