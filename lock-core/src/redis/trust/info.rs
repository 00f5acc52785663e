//! Reading a server's reply to INFO.

#[derive(Clone, Copy)]
pub(crate) struct Info<'a>(pub &'a str);

impl<'a> Info<'a> {
    pub fn field(self, name: &str) -> Option<&'a str> {
        self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
    }

    pub fn number(self, name: &str) -> Option<u64> {
        self.field(name)?.parse().ok()
    }

    pub fn is_replica(self) -> bool {
        self.field("role").is_some_and(|role| role != "master")
    }

    /// How much a primary has written for its replicas. If it does not say, no replica has as much.
    pub fn offset(self) -> u64 {
        // Until a first replica connects, writes leave it at 0, which is also that of one that has nothing.
        self.number("master_repl_offset").unwrap_or(u64::MAX).max(1)
    }

    /// A promotion keeps the former id as the second. So does a start from an RDB file.
    pub fn former_id(self) -> Option<&'a str> {
        self.field("master_replid2").filter(|id| id.contains(|digit| digit != '0'))
    }

    /// The highest offset that this many replicas have acknowledged, if as many are online. A client
    /// that fetches a backup is listed like a replica, but listens on no port.
    pub fn acknowledged_by(self, replicas: u32) -> Option<u64> {
        let online = self.0.lines().filter(|line| line.starts_with("slave") && line.contains("state=online"));
        let offset = |line: &str| line.split(',').find_map(|part| part.strip_prefix("offset=")?.parse().ok());
        let mut offsets: Vec<u64> =
            online.filter(|line| !line.contains(",port=0,")).map(|line| offset(line).unwrap_or(0)).collect();
        offsets.sort_unstable();
        offsets.into_iter().nth_back(usize::try_from(replicas).ok()?.checked_sub(1)?)
    }

    /// Counts the replicas that have connected to this process and gone again. CONFIG RESETSTAT
    /// resets the connections that it starts from, so only a change means anything.
    pub fn departures(self) -> Option<u64> {
        let connections = self.number("sync_full")?.wrapping_add(self.number("sync_partial_ok").unwrap_or(0));
        Some(connections.wrapping_sub(self.number("connected_slaves").unwrap_or(0)))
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
}
