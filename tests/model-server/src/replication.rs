//! The one replica that there may be, and how far it has got. Offsets count writes, not bytes.

/// The state of the server's replica.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Replica {
    /// None is connected.
    None,
    /// It acknowledges every write at once.
    Acknowledging,
    /// It is still listed as online, but acknowledges no further write.
    Stopped,
}

#[derive(Clone, Copy, Debug, Default)]
enum Link {
    #[default]
    Absent,
    Current,
    StoppedAt(u64),
}

#[derive(Debug, Default)]
pub(crate) struct Replication {
    link: Link,
    /// How often a replica has connected.
    pub syncs: u64,
    /// How many writes there had been when the first one did. Redis keeps no offset before that.
    backlog_start: Option<u64>,
}

impl Replication {
    pub fn set(&mut self, replica: Replica, writes: u64) {
        if matches!(self.link, Link::Absent) && replica != Replica::None {
            self.syncs += 1;
            self.backlog_start.get_or_insert(writes);
        }
        self.link = match replica {
            Replica::None => Link::Absent,
            Replica::Acknowledging => Link::Current,
            Replica::Stopped => Link::StoppedAt(self.acknowledged(writes).unwrap_or(writes)),
        };
    }

    /// How many of the `writes` so far the replica has, if one is connected.
    pub fn acknowledged(&self, writes: u64) -> Option<u64> {
        match self.link {
            Link::Absent => None,
            Link::Current => Some(writes),
            Link::StoppedAt(acknowledged) => Some(acknowledged),
        }
    }

    /// How many replicas have this write.
    pub fn replicas_with(&self, write: u64) -> i64 {
        self.acknowledged(write).is_some_and(|acknowledged| acknowledged >= write).into()
    }

    pub fn has_backlog(&self) -> bool {
        self.backlog_start.is_some()
    }

    /// What INFO shows for so many writes. A replica that is in step has an offset above 0.
    pub fn offset(&self, writes: u64) -> u64 {
        self.backlog_start.map_or(0, |start| 1 + writes - start)
    }
}
