//! A server's replicas, how far each has got, and the name of its history. Offsets count writes, not bytes.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::keyspace::Keyspace;

const BUILT_IN_HOST: &str = "127.0.0.1";

/// The state of a built-in replica, for when no second server is wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Replica {
    /// None is connected.
    None,
    /// It acknowledges every write at once.
    Acknowledging,
    /// It is still listed as online, but acknowledges no further write.
    Stopped,
}

/// A point in a history of writes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Position {
    pub(crate) id: String,
    /// How many writes there had been.
    pub writes: u64,
}

/// A server's data at one moment: what a replica is sent, or a restart reads.
#[derive(Clone, Debug)]
pub struct Snapshot {
    pub(crate) keyspace: Keyspace,
    pub(crate) position: Position,
    pub(crate) has_backlog: bool,
}

#[derive(Clone, Copy, Debug)]
enum Progress {
    /// It is not online until its first acknowledgement.
    Syncing,
    Current,
    At {
        writes: u64,
        heard_at: Duration,
    },
}

#[derive(Debug)]
pub(crate) struct Replication {
    pub id: String,
    /// Where the history that it was promoted from ended.
    pub former: Option<Position>,
    pub full_syncs: u64,
    pub partial_syncs: u64,
    /// By host.
    replicas: BTreeMap<String, Progress>,
    /// Redis keeps none, and no offset, until it has had a replica or been one.
    pub has_backlog: bool,
}

impl Replication {
    pub fn new(id: String) -> Self {
        Self { id, former: None, full_syncs: 0, partial_syncs: 0, replicas: BTreeMap::new(), has_backlog: false }
    }

    /// The time tells apart two servers that leave one history.
    fn change_id(&mut self, now: Duration) {
        self.id = sha1_smol::Sha1::from(format!("{} {now:?}", self.id)).digest().to_string();
    }

    pub fn promote(&mut self, writes: u64, now: Duration) {
        self.former = Some(Position { id: self.id.clone(), writes });
        self.change_id(now);
    }

    pub fn attach(&mut self, host: &str, has: Option<&Position>, now: Duration) {
        let is_ours = |has: &Position| {
            has.id == self.id || self.former.as_ref().is_some_and(|end| has.id == end.id && has.writes <= end.writes)
        };
        if has.is_some_and(is_ours) {
            self.partial_syncs += 1;
        } else {
            self.full_syncs += 1;
        }
        // Redis starts a new history with its backlog, though it has forgotten nothing.
        if !self.has_backlog {
            self.has_backlog = true;
            self.former = None;
            self.change_id(now);
        }
        self.replicas.insert(host.to_owned(), Progress::Syncing);
    }

    pub fn acknowledge(&mut self, host: &str, writes: u64, now: Duration) {
        if let Some(progress) = self.replicas.get_mut(host) {
            *progress = Progress::At { writes, heard_at: now };
        }
    }

    pub fn detach(&mut self, host: &str) {
        self.replicas.remove(host);
    }

    pub fn detach_all(&mut self) {
        self.replicas.clear();
    }

    pub fn set_built_in(&mut self, replica: Replica, writes: u64, now: Duration) {
        if replica != Replica::None && !self.replicas.contains_key(BUILT_IN_HOST) {
            self.attach(BUILT_IN_HOST, None, now);
        }
        match (replica, self.replicas.get_mut(BUILT_IN_HOST)) {
            (Replica::None, _) | (_, None) => self.detach(BUILT_IN_HOST),
            (Replica::Acknowledging, Some(progress)) => *progress = Progress::Current,
            (Replica::Stopped, Some(Progress::At { .. })) => {}
            (Replica::Stopped, Some(progress)) => *progress = Progress::At { writes, heard_at: now },
        }
    }

    /// How many replicas have this write.
    pub fn replicas_with(&self, write: u64) -> i64 {
        let has_it = |progress: &&Progress| match progress {
            Progress::Syncing => false,
            Progress::Current => true,
            Progress::At { writes, .. } => write <= *writes,
        };
        self.replicas.values().filter(has_it).count() as i64
    }

    /// What INFO shows for so many writes. A replica that is in step has an offset above 0.
    pub fn offset(&self, writes: u64) -> u64 {
        if self.has_backlog { 1 + writes } else { 0 }
    }

    /// INFO's line for each replica, given all the writes so far.
    pub fn describe_replicas(&self, all_writes: u64, now: Duration) -> Vec<String> {
        let line = |(index, (host, progress)): (usize, (&String, &Progress))| {
            let (state, offset, lag) = match *progress {
                Progress::Syncing => ("wait_bgsave", 0, 0),
                Progress::At { writes, heard_at } if writes < all_writes => {
                    ("online", self.offset(writes), (now - heard_at).as_secs())
                }
                Progress::At { .. } | Progress::Current => ("online", self.offset(all_writes), 0),
            };
            format!("slave{index}:ip={host},port={},state={state},offset={offset},lag={lag}", crate::PORT)
        };
        self.replicas.iter().enumerate().map(line).collect()
    }
}
