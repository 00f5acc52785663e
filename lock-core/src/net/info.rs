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

    /// A client that fetches a backup is listed like a replica, but listens on no port.
    fn online_replicas(self) -> impl Iterator<Item = &'a str> {
        self.0
            .lines()
            .filter(|line| line.starts_with("slave") && line.contains("state=online") && !line.contains(",port=0,"))
    }

    /// Whether a replica has been heard from in the last second or two.
    pub fn hears_a_replica(self) -> bool {
        self.online_replicas().any(|line| property(line, "lag=").is_some_and(|seconds| seconds <= 1))
    }

    /// The highest offset that a replica has acknowledged, if any is online.
    pub fn acknowledged(self) -> Option<u64> {
        self.online_replicas().map(|line| property(line, "offset=").unwrap_or(0)).max()
    }
}

fn property(line: &str, name: &str) -> Option<u64> {
    line.split(',').find_map(|part| part.strip_prefix(name)?.parse().ok())
}
