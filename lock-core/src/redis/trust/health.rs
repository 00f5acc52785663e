//! What a primary has said about itself, and what follows for the locks on it.

use std::time::Duration;

use redis::{Cmd, Value};

use super::info::Info;
use super::replication::{Proof, Replication};
use crate::redis::config::{Deployment, Settings};
use crate::redis::wire::faults;
use crate::store::{Fault, Moment};

/// Without INFO, the first count of the replicas waits this many milliseconds for one.
const FIRST_COUNT_MS: u64 = 250;
/// A fraction of the cost of a whole INFO. Redis 6.2 takes one section at a time.
pub(crate) const LOOK_SECTIONS: [&str; 2] = ["replication", "stats"];

#[derive(Debug, Default)]
pub(crate) struct Health {
    pub replication: Replication,
    is_clustered: bool,
    info_denied: bool,
    /// The policy, if the server may evict.
    evicts: Option<String>,
    run_id: Option<String>,
    /// When the latest INFO that showed that process was asked for.
    identified_at: Option<Moment>,
    started_at: Option<Moment>,
    counted_by_wait: bool,
}

impl Health {
    /// `former` is the primary whose slots it takes, if any.
    pub fn new(deployment: &Deployment, former: Option<&Self>) -> Self {
        let unknown = || Replication::new(*deployment != Deployment::Standalone);
        let replication = former.map_or_else(unknown, |former| former.replication.successor());
        Self { replication, is_clustered: *deployment == Deployment::Cluster, ..Self::default() }
    }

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

    /// Fails if no request should be sent to this server at all.
    pub fn observe(&mut self, reply: Option<Value>, asked_at: Moment, now: Moment) -> Result<(), Fault> {
        if let Some(Value::Int(replicas)) = reply {
            self.counted_by_wait = true;
            if replicas > 0 {
                self.replication.acknowledged();
            }
            return Ok(());
        }
        let Some(text) = self.info_text(reply)? else { return Ok(()) };
        let info = Info(&text);
        match info.field("redis_mode").or_else(|| info.field("server_mode")) {
            Some("sentinel") => {
                return Err(Fault::lasting("this is a Sentinel; use redis+sentinel://host:port/master-name"));
            }
            Some("cluster") if !self.is_clustered => {
                return Err(Fault::lasting("this is a cluster node; use redis+cluster://"));
            }
            _ => {}
        }
        // It counts whole seconds of the clock, so it may overstate by one.
        let started_at =
            info.number("uptime_in_seconds").map(|uptime| now - Duration::from_secs(uptime.saturating_sub(1)));
        // Noted for a replica too: its later promotion is no restart, however young it is.
        let run_id = info.field("run_id").map(str::to_owned);
        let is_another_process = run_id != self.run_id;
        if is_another_process && Some(asked_at) < self.identified_at {
            return Err(Fault::passing("another server has answered at this address meanwhile"));
        }
        self.run_id = run_id;
        self.identified_at = self.identified_at.max(Some(asked_at));
        self.look(info, started_at.filter(|_| is_another_process), asked_at, now)?;
        self.started_at = started_at;
        let limited = info.number("maxmemory").is_none_or(|limit| limit > 0);
        self.evicts =
            info.field("maxmemory_policy").filter(|policy| limited && *policy != "noeviction").map(str::to_owned);
        Ok(())
    }

    /// Like `observe`, for the replies to an INFO of each of the `LOOK_SECTIONS`. Returns their text.
    pub fn observe_replication(
        &mut self,
        replies: Vec<Value>,
        asked_at: Moment,
        now: Moment,
    ) -> Result<Option<String>, Fault> {
        let mut replies = replies.into_iter();
        let Some(mut text) = self.info_text(replies.next())? else { return Ok(None) };
        text.extend(faults::read::<String>(replies.next()));
        self.look(Info(&text), None, asked_at, now)?;
        Ok(Some(text))
    }

    fn info_text(&mut self, reply: Option<Value>) -> Result<Option<String>, Fault> {
        let text = match &reply {
            Some(Value::ServerError(error)) if !faults::is_server_wide(error) => None,
            _ => Some(faults::read(reply)?),
        };
        self.info_denied = text.is_none();
        Ok(text)
    }

    fn look(&mut self, info: Info<'_>, started_at: Option<Moment>, asked_at: Moment, now: Moment) -> Result<(), Fault> {
        // A cluster's replica redirects by itself.
        if info.is_replica() && !self.is_clustered {
            return Err(Fault::passing("the server is a read-only replica, not the primary"));
        }
        self.replication.look(info, started_at, asked_at, now);
        Ok(())
    }

    /// A WAIT has missed. Where there is INFO, that counts only with the offset that it waited for.
    pub fn note_miss(&mut self, offset: Option<u64>, since: Moment) {
        if let Some(offset) = offset.or(self.info_denied.then_some(u64::MAX)) {
            self.replication.missed(offset, since);
        }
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

    pub fn proof(&self, settings: &Settings, now: Moment) -> Proof {
        match settings.replica_acks.map_or_else(|| self.replication.proof(now), Proof::Acks) {
            Proof::Acks(0) => Proof::None,
            Proof::Look if self.info_denied => Proof::None,
            proof => proof,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_reply_from_the_old_primary_does_not_make_a_promotion_look_like_a_restart() {
        let mut health = Health::new(&Deployment::Standalone, None);
        let at = |seconds| Moment(0) + Duration::from_secs(seconds);
        let mut observe = |lines: &str, asked_at| {
            let info = format!("uptime_in_seconds:1\n{}", lines.replace(' ', "\n"));
            health.observe(Some(Value::BulkString(info.into())), at(asked_at), at(9))
        };
        let old = "run_id:old role:master master_replid:a slave0:port=1,state=online";
        observe(old, 1).unwrap();
        observe("run_id:new role:slave", 3).unwrap_err();
        observe(old, 2).unwrap_err();
        observe("run_id:new role:master master_replid:b master_replid2:a repl_backlog_active:1", 4).unwrap();
        assert_eq!(health.replication.proof(at(9)), Proof::Look);
    }
}
