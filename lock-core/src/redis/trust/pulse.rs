//! The two ways of looking at a primary: a pulse twice a second, and a glance at the end of a batch.

use std::collections::BTreeSet;
use std::time::Duration;

use redis::{Cmd, Pipeline, Value};

use super::digest;
use super::info::{HistoryId, Info, Subject};
use super::record::{Birth, Record, ServerTime};
pub(crate) use super::slots::Claim;
use crate::redis::wire::faults;
use crate::store::{Fault, Moment};

/// How long a reign record outlasts its last pulse.
const RECORD_LIFE: Duration = Duration::from_hours(30 * 24);

/// A reign record to write, unless the stored one has changed.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Amendment {
    pub(super) expected: String,
    pub(super) record: Record,
}

/// Reads the reign record, and is the write that replicas acknowledge.
pub(crate) fn script(record_key: &str, amendment: Option<&Amendment>) -> Cmd {
    let mut command = redis::cmd("EVAL");
    command.arg(lock_lua::PULSE).arg(1).arg(record_key).arg(RECORD_LIFE.as_millis());
    if let Some(Amendment { expected, record }) = amendment {
        command.arg(expected).arg(&record.arguments());
    }
    command
}

/// The reply of the [`script`].
#[derive(Debug, Default)]
pub(crate) struct Stored {
    pub(super) text: String,
    pub(super) server_time: ServerTime,
}

impl Stored {
    pub fn read(reply: Option<Value>) -> Result<Self, Fault> {
        let (text, server_time): (Vec<u8>, _) = faults::read(reply)?;
        Ok(Self { text: String::from_utf8_lossy(&text).into_owned(), server_time })
    }
}

/// What a pulse has shown.
#[derive(Debug)]
pub(crate) struct Pulse {
    pub(super) sent_at: Moment,
    pub(super) subject: Subject,
    pub(super) history: Option<HistoryId>,
    pub(super) is_unpromoted: bool,
    pub(super) evictions: u64,
    pub(super) birth: Option<Birth>,
    pub(super) stored: Stored,
    pub(super) record: Option<Record>,
    /// Digests of the addresses of the replicas that are online. `None` if INFO does not list replicas.
    pub(super) replicas: Option<BTreeSet<u64>>,
    pub(super) has_responsive_replica: bool,
    /// A primary keeps one from its promotion or a replica's first request, and for an hour after the last has left.
    pub(super) has_backlog: bool,
    /// How many replicas acknowledged it.
    pub(super) acks: u32,
    pub(super) claim: Option<Claim>,
}

impl Pulse {
    pub fn new(sent_at: Moment, stored: Stored, info: Info<'_>, claim: Option<Claim>, acks: u32) -> Self {
        let mut replicas = BTreeSet::new();
        for replica in info.replicas() {
            // Behind a proxy several may show one address.
            let mut digest = digest(&replica.address());
            while !replicas.insert(digest) {
                digest = digest.wrapping_add(1);
            }
        }
        Self {
            sent_at,
            subject: info.subject(),
            history: info.history(),
            is_unpromoted: info.is_unpromoted(),
            evictions: info.evictions().unwrap_or(0),
            birth: Birth::of(&stored.text),
            record: Record::parse(&stored.text),
            stored,
            replicas: info.field("role").map(|_| replicas),
            has_responsive_replica: acks > 0 || info.replicas().any(|replica| replica.is_responsive()),
            has_backlog: info.number("repl_backlog_active") == Some(1),
            acks,
            claim,
        }
    }

    /// Whether the server has forgotten nothing between this pulse and the glance.
    pub(super) fn agrees_with(&self, glance: &Glance) -> bool {
        self.history == glance.history && self.birth == glance.birth && self.evictions == glance.evictions
    }

    /// Whether it has lost no key between the two, if it is the same primary.
    pub(super) fn has_keys_of(&self, earlier: &Self) -> bool {
        self.birth == earlier.birth && self.evictions == earlier.evictions
    }
}

/// What a server showed straight after a batch.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Glance {
    pub(super) history: Option<HistoryId>,
    pub(super) birth: Option<Birth>,
    pub evictions: u64,
}

impl Glance {
    /// Returns how many commands it has added.
    pub fn ask(commands: &mut Pipeline, record_key: Option<&str>, sections: &[&str]) -> usize {
        if let Some(key) = record_key {
            commands.cmd("GET").arg(key);
        }
        // Redis 6.2 takes one section at a time.
        for section in sections {
            commands.cmd("INFO").arg(section);
        }
        usize::from(record_key.is_some()) + sections.len()
    }

    pub fn read(replies: &[Value]) -> Self {
        let mut glance = Self::default();
        for text in replies.iter().filter_map(faults::as_text) {
            match Birth::of(text) {
                Some(birth) => glance.birth = Some(birth),
                None if glance.history.is_none()
                    && let Some(history) = Info(text).history() =>
                {
                    glance.history = Some(history);
                }
                None => glance.evictions = Info(text).evictions().unwrap_or(0),
            }
        }
        glance
    }
}
