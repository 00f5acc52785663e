//! Reading a server's reply to INFO.

use redis::Value;

use super::digest;
use crate::redis::wire::faults;
use crate::store::Fault;

/// Empty if the server denies INFO.
#[derive(Clone, Copy)]
pub(crate) struct Info<'a>(pub &'a str);

/// Changes when a server restarts or is promoted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PrimaryId(pub u64);

/// Changes then too, and also when a primary gains its first replica or drops its backlog. It is cheaper to ask for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct HistoryId(u64);

/// A primary, and how often a replica has attached to it. The authority's word holds for one of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Subject {
    /// `None` if the server does not say.
    pub primary: Option<PrimaryId>,
    pub syncs: u64,
}

/// One `slave<n>:` line.
#[derive(Clone, Copy)]
pub(crate) struct Replica<'a>(&'a str);

impl<'a> Replica<'a> {
    fn field(self, name: &str) -> Option<&'a str> {
        self.0.split(',').find_map(|part| part.strip_prefix(name)?.strip_prefix('='))
    }

    fn number(self, name: &str) -> Option<u64> {
        self.field(name)?.parse().ok()
    }

    pub fn address(self) -> String {
        format!("{}:{}", self.field("ip").unwrap_or_default(), self.field("port").unwrap_or_default())
    }

    /// A replica that is running acknowledges once a second.
    pub fn is_responsive(self) -> bool {
        self.number("lag").is_none_or(|seconds| seconds <= 1)
    }
}

impl<'a> Info<'a> {
    /// Fails only if the server cannot answer anything just now.
    pub fn read(reply: Option<&'a Value>) -> Result<Self, Fault> {
        match reply {
            Some(Value::ServerError(error)) if faults::is_server_wide(error) => Err(faults::from_server(error)),
            Some(Value::ServerError(_)) => Ok(Self("")),
            reply => reply.and_then(faults::as_text).map(Self).ok_or_else(faults::unexpected_reply),
        }
    }

    pub fn is_denied(self) -> bool {
        self.0.is_empty()
    }

    pub fn field(self, name: &str) -> Option<&'a str> {
        // Searching is several times quicker than splitting into lines, and each batch needs two fields.
        let mut starts = memchr::memmem::find_iter(self.0.as_bytes(), name);
        starts.find_map(|start| {
            let (before, line) = self.0.split_at_checked(start)?;
            let value = line.strip_prefix(name)?.strip_prefix(':').filter(|_| start == 0 || before.ends_with('\n'))?;
            Some(value.lines().next().unwrap_or_default())
        })
    }

    pub fn number(self, name: &str) -> Option<u64> {
        self.field(name)?.parse().ok()
    }

    pub fn is_kvrocks(self) -> bool {
        self.field("kvrocks_mode").is_some()
    }

    pub fn is_replica(self) -> bool {
        self.field("role").is_some_and(|role| role != "master")
    }

    /// A promotion keeps the former replication id as the second.
    pub fn is_unpromoted(self) -> bool {
        !self.is_replica() && self.field("master_replid2").is_some_and(|id| id.bytes().all(|digit| digit == b'0'))
    }

    pub fn primary(self) -> Option<PrimaryId> {
        let process = self.field("run_id").filter(|_| self.is_unpromoted());
        process.map(digest).or_else(|| Some(self.history()?.0)).map(PrimaryId)
    }

    pub fn history(self) -> Option<HistoryId> {
        self.field("master_replid").or_else(|| self.field("run_id")).map(|id| HistoryId(digest(id)))
    }

    /// The section that [`history`](Self::history) reads.
    pub fn history_section(self) -> Option<&'static str> {
        self.field("master_replid").map(|_| "replication").or_else(|| self.field("run_id").map(|_| "server"))
    }

    pub fn subject(self) -> Subject {
        let count = |name| self.number(name).unwrap_or(0);
        Subject { primary: self.primary(), syncs: count("sync_full").wrapping_add(count("sync_partial_ok")) }
    }

    pub fn evictions(self) -> Option<u64> {
        self.number("evicted_keys")
    }

    /// The replicas that have loaded the primary's data. Some servers give no state.
    pub fn replicas(self) -> impl Iterator<Item = Replica<'a>> {
        let lines = self.0.lines().filter_map(|line| line.strip_prefix("slave")?.split_once(':'));
        let replicas = lines.filter(|(index, _)| index.parse::<u32>().is_ok()).map(|(_, fields)| Replica(fields));
        replicas.filter(|replica| replica.field("state").is_none_or(|state| state == "online"))
    }

    /// How much a primary has written for its replicas. If it does not say, no replica has as much.
    pub fn offset(self) -> u64 {
        // Until a first replica connects, writes leave it at 0, which is also that of one that has nothing.
        self.number("master_repl_offset").unwrap_or(u64::MAX).max(1)
    }

    /// The highest offset that this many replicas have acknowledged, if there are as many.
    pub fn acknowledged_by(self, replicas: u32) -> Option<u64> {
        let mut offsets: Vec<u64> = self.replicas().map(|replica| replica.number("offset").unwrap_or(0)).collect();
        offsets.sort_unstable();
        offsets.into_iter().nth_back(usize::try_from(replicas).ok()?.checked_sub(1)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_first_replica_that_has_nothing_has_not_reached_the_primary() {
        let info = Info("slave0:ip=10.0.0.2,port=1,state=online,offset=0,lag=0\r\nmaster_repl_offset:0\r\n");
        assert!(info.acknowledged_by(1) < Some(info.offset()));
    }

    #[test]
    fn a_replica_needs_no_port_and_no_state_but_must_have_loaded_its_data() {
        let info = Info(
            "slave0:ip=a,port=0,state=online,offset=5\r\nslave1:ip=b,port=2,offset=7\r\n\
             slave2:ip=c,port=3,state=wait_bgsave,offset=0\r\nslave_expires_tracked_keys:0\r\n",
        );
        assert_eq!(info.replicas().map(Replica::address).collect::<Vec<_>>(), ["a:0", "b:2"]);
    }
}
