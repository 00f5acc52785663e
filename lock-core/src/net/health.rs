//! What a primary has said about itself, and what follows for the locks on it: whether it
//! may grant any, and how many replicas must acknowledge them.

use std::time::Duration;

use redis::{Cmd, Value};

use super::faults;
use crate::settings::{Deployment, Settings};
use crate::store::Fault;
use crate::timing::Moment;

/// A replica that is merely far away acknowledges sooner than this.
const REPLICA_PATIENCE: Duration = Duration::from_millis(400);
/// Without INFO, the first count of the replicas waits this many milliseconds for one.
const FIRST_COUNT_MS: u64 = 250;

/// Replicas have stopped acknowledging.
#[derive(Debug)]
struct Trouble {
    since: Moment,
    /// The primary's offset when first seen after that. A replica that reaches it is back.
    offset: Option<u64>,
    /// Until then the Sentinels or the cluster stand for this still being the primary.
    vouched_until: Option<Moment>,
}

#[derive(Debug, Default)]
pub(super) struct Health {
    info_denied: bool,
    /// The policy, if the server may evict.
    evicts: Option<String>,
    started_at: Option<Moment>,
    /// Changes with a promotion, a restart, or an hour without replicas.
    replication_id: Option<String>,
    /// It has had a replica since its promotion. A partitioned primary reports none, so this stays.
    replicated: bool,
    counted_by_wait: bool,
    trouble: Option<Trouble>,
}

fn field<'a>(info: &'a str, name: &str) -> Option<&'a str> {
    info.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
}

fn number(info: &str, name: &str) -> Option<u64> {
    field(info, name)?.parse().ok()
}

/// The acknowledged offset of each replica that is online.
fn replica_offsets(info: &str) -> impl Iterator<Item = u64> {
    let online = info.lines().filter(|line| line.starts_with("slave") && line.contains("state=online"));
    online.map(|line| line.split(',').find_map(|part| part.strip_prefix("offset=")?.parse().ok()).unwrap_or(0))
}

impl Health {
    pub fn is_info_denied(&self) -> bool {
        self.info_denied
    }

    /// The command whose reply `observe` reads. Without INFO, WAIT counts replicas, but only
    /// those that are up to date. It blocks the connection, so it waits for them only once.
    pub fn probe(&self) -> Cmd {
        if self.info_denied {
            redis::cmd("WAIT").arg(u8::from(!self.counted_by_wait)).arg(FIRST_COUNT_MS).take()
        } else {
            redis::cmd("INFO")
        }
    }

    /// Others know of replicas, which the primary may have been cut off from already.
    pub fn expect_replicas(&mut self) {
        self.replicated = true;
    }

    /// Fails if no request should be sent to this server at all.
    pub fn observe(&mut self, reply: Option<Value>, deployment: &Deployment, now: Moment) -> Result<(), Fault> {
        match reply {
            Some(Value::ServerError(error)) if faults::is_server_wide(&error) => {
                return Err(faults::from_server(&error));
            }
            Some(Value::ServerError(_)) => self.info_denied = true,
            Some(Value::Int(replicas)) => {
                self.counted_by_wait = true;
                if replicas > 0 {
                    (self.replicated, self.trouble) = (true, None);
                }
            }
            reply => self.read_info(&faults::read::<String>(reply)?, deployment, now)?,
        }
        Ok(())
    }

    fn read_info(&mut self, info: &str, deployment: &Deployment, now: Moment) -> Result<(), Fault> {
        self.info_denied = false;
        match field(info, "redis_mode").or_else(|| field(info, "server_mode")) {
            Some("sentinel") => {
                return Err(Fault::lasting("this is a Sentinel; use redis+sentinel://host:port/master-name"));
            }
            Some("cluster") if *deployment != Deployment::Cluster => {
                return Err(Fault::lasting("this is a cluster node; use redis+cluster://"));
            }
            _ => {}
        }
        // A cluster's replica redirects by itself.
        if field(info, "role").is_some_and(|role| role != "master") && *deployment != Deployment::Cluster {
            return Err(Fault::passing("the server is a read-only replica, not the primary"));
        }
        let limited = number(info, "maxmemory").is_none_or(|limit| limit > 0);
        self.evicts =
            field(info, "maxmemory_policy").filter(|policy| limited && *policy != "noeviction").map(str::to_owned);
        // It counts whole seconds of the clock, so it may overstate by one.
        self.started_at =
            number(info, "uptime_in_seconds").map(|uptime| now - Duration::from_secs(uptime.saturating_sub(1)));
        let replication_id = field(info, "master_replid").unwrap_or_default();
        if self.replication_id.replace(replication_id.to_owned()).is_some_and(|former| former != replication_id) {
            // Only a promotion keeps the former id as the second.
            let was_promoted = field(info, "master_replid2").is_some_and(|id| id.contains(|digit| digit != '0'));
            (self.replicated, self.trouble) = (self.replicated && !was_promoted, None);
        }
        self.see_replicas(replica_offsets(info), number(info, "master_repl_offset").unwrap_or(0), now);
        Ok(())
    }

    fn see_replicas(&mut self, offsets: impl Iterator<Item = u64>, primary_offset: u64, now: Moment) {
        let Some(furthest) = offsets.max() else { return self.missed_ack(now) };
        self.replicated = true;
        self.trouble.take_if(|trouble| furthest >= *trouble.offset.get_or_insert(primary_offset));
    }

    /// Why no new lock may be taken here, if so. Present holders may still renew and release.
    pub fn refusal(&self, settings: &Settings, now: Moment) -> Option<Fault> {
        if let Some(policy) = self.evicts.as_ref().filter(|_| !settings.allow_eviction) {
            return Some(Fault::lasting(format!(
                "the server may evict held locks (maxmemory-policy {}); set maxmemory-policy noeviction, \
                 or accept the risk with allow_eviction=true",
                policy.escape_debug()
            )));
        }
        match self.started_at {
            _ if settings.restart_grace.is_zero() => None,
            None => Some(Fault::lasting("restart_grace needs the server's uptime, but INFO is denied")),
            Some(started_at) => (now < started_at + settings.restart_grace)
                .then(|| Fault::passing("the server restarted a moment ago, and restart_grace has not passed")),
        }
    }

    pub fn required_acks(&self, settings: &Settings, now: Moment) -> u32 {
        let waived = self.trouble.as_ref().and_then(|trouble| trouble.vouched_until).is_some_and(|until| now < until);
        settings.replica_acks.unwrap_or(u32::from(self.replicated && !waived))
    }

    pub fn got_ack(&mut self) {
        self.trouble = None;
    }

    pub fn missed_ack(&mut self, now: Moment) {
        if self.replicated {
            self.trouble.get_or_insert(Trouble { since: now, offset: None, vouched_until: None });
        }
    }

    /// When the replicas fell silent, once that is long enough ago to doubt them.
    pub fn troubled_since(&self, now: Moment) -> Option<Moment> {
        self.trouble.as_ref().map(|trouble| trouble.since).filter(|since| *since + REPLICA_PATIENCE <= now)
    }

    pub fn vouch(&mut self, until: Option<Moment>) {
        if let Some(trouble) = &mut self.trouble {
            trouble.vouched_until = until;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ONLINE: &str = "slave0:ip=10.0.0.2,port=1,state=online,offset=100,lag=0\r\n";

    fn at(millis: u64) -> Moment {
        Moment(0) + Duration::from_millis(millis)
    }

    fn see(health: &mut Health, id: &str, offset: u64, replicas: &str, now: Moment) {
        let info = format!("role:master\r\n{replicas}master_replid:{id}\r\nmaster_repl_offset:{offset}\r\n");
        health.observe(Some(Value::BulkString(info.into())), &Deployment::Standalone, now).unwrap();
    }

    #[test]
    fn the_need_for_an_acknowledgement_outlives_the_replica_and_a_restart_but_not_a_promotion() {
        let (mut health, settings) = (Health::default(), Settings::from_url("redis://primary").unwrap());
        see(&mut health, "a", 100, "", at(0));
        assert_eq!(health.required_acks(&settings, at(0)), 0);
        see(&mut health, "a", 100, ONLINE, at(1));
        see(&mut health, "a", 100, "", at(2));
        assert_eq!(health.required_acks(&settings, at(60_000)), 1);
        see(&mut health, "b", 0, "master_replid2:0000\r\n", at(3));
        assert_eq!(health.required_acks(&settings, at(3)), 1);
        see(&mut health, "c", 0, "master_replid2:b\r\n", at(4));
        assert_eq!(health.required_acks(&settings, at(4)), 0);
    }

    #[test]
    fn vouching_waives_it_only_for_a_while_and_only_until_a_replica_catches_up() {
        let (mut health, settings) = (Health::default(), Settings::from_url("redis://primary").unwrap());
        see(&mut health, "a", 100, ONLINE, at(0));
        health.missed_ack(at(10));
        assert_eq!((health.troubled_since(at(20)), health.troubled_since(at(500))), (None, Some(at(10))));
        health.vouch(Some(at(2000)));
        see(&mut health, "a", 150, ONLINE, at(600));
        assert_eq!((health.required_acks(&settings, at(600)), health.required_acks(&settings, at(2000))), (0, 1));
        see(&mut health, "a", 900, &ONLINE.replace("100", "150"), at(700));
        assert_eq!(health.required_acks(&settings, at(700)), 1);
    }
}
