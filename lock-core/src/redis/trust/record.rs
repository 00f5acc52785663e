//! The reign record, by which processes share what they know of a primary. docs/architecture.md has the format.

use super::info::{PrimaryId, Subject};
use super::roster::Roster;

/// The server's time, in microseconds.
pub(super) type ServerTime = u64;

/// When a record was first written. Another one means that the server has lost its keys in between.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Birth(ServerTime);

impl Birth {
    pub fn of(text: &str) -> Option<Self> {
        text.strip_prefix("reign1 ")?.split(' ').next()?.parse().ok().map(Self)
    }
}

/// What a fresh process has written down.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Record {
    /// `None` in a record to write, for a reign that begins when it is written.
    pub start: Option<ServerTime>,
    /// What the authority last named.
    pub subject: Subject,
    pub epoch: u64,
    pub evictions: u64,
    /// A digest of a cluster node's slots, once it has had them all for the delay. Otherwise 0.
    pub slots: u64,
    /// Since when a replica of the roster has been missing, else 0.
    pub incomplete_since: ServerTime,
    pub roster: Roster,
}

impl Record {
    /// `None` if it has only a birth.
    pub fn parse(text: &str) -> Option<Self> {
        let numbers: Vec<u64> = text.split(' ').skip(2).map(|number| number.parse().ok()).collect::<Option<_>>()?;
        let [start, primary, syncs, epoch, evictions, slots, incomplete_since, edition, least, ref replicas @ ..] =
            numbers[..]
        else {
            return None;
        };
        let subject = Subject { primary: Some(PrimaryId(primary)), syncs };
        let roster = Roster { edition, least: least.try_into().ok()?, replicas: replicas.iter().copied().collect() };
        Some(Self { start: Some(start), subject, epoch, evictions, slots, incomplete_since, roster })
    }

    /// The start and all that follows it, as `pulse.lua` takes them.
    pub fn arguments(&self) -> [String; 2] {
        let Self { start, subject, epoch, evictions, slots, incomplete_since, roster } = self;
        let primary = subject.primary.map_or(0, |id| id.0);
        let head = [
            primary,
            subject.syncs,
            *epoch,
            *evictions,
            *slots,
            *incomplete_since,
            roster.edition,
            roster.least.into(),
        ];
        let numbers: Vec<_> = head.iter().chain(&roster.replicas).map(u64::to_string).collect();
        [start.map(|start| start.to_string()).unwrap_or_default(), numbers.join(" ")]
    }
}
