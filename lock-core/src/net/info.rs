//! Reading a server's reply to INFO.

#[derive(Clone, Copy)]
pub(super) struct Info<'a>(pub &'a str);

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

    /// How much a primary has written for its replicas.
    pub fn offset(self) -> u64 {
        self.number("master_repl_offset").unwrap_or(0)
    }

    /// A promotion keeps the former id as the second. So does a start from an RDB file.
    pub fn has_former_id(self) -> bool {
        self.field("master_replid2").is_some_and(|id| id.contains(|digit| digit != '0'))
    }

    /// The highest offset that a replica has acknowledged, if any is online. A client that fetches
    /// a backup is listed like a replica, but listens on no port.
    pub fn acknowledged(self) -> Option<u64> {
        let online = self.0.lines().filter(|line| line.starts_with("slave") && line.contains("state=online"));
        let offset = |line: &str| line.split(',').find_map(|part| part.strip_prefix("offset=")?.parse().ok());
        online.filter(|line| !line.contains(",port=0,")).map(|line| offset(line).unwrap_or(0)).max()
    }

    /// How many replicas have connected to this process, and gone again.
    pub fn departures(self) -> u64 {
        let [full, partial, connected] =
            ["sync_full", "sync_partial_ok", "connected_slaves"].map(|name| self.number(name).unwrap_or(0));
        full.saturating_add(partial).saturating_sub(connected)
    }
}
