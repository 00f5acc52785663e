//! The keys that workers lock.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Keys fall into this many hash tags, so that moving one slot affects a good share of them.
pub const GROUPS: u8 = 6;

/// What a key is used for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Pool {
    /// A few keys that every worker wants.
    Hot,
    /// Many keys, mostly free.
    Wide,
    /// Held for long enough to be renewed, and to be caught by a fault.
    Slow,
    /// Taken inside another call's body.
    Inner,
    Permits,
    /// A semaphore that takes several round trips to fill.
    ManyPermits,
    Once,
    Replay,
    MinHold,
    /// Used by one call, with a ttl longer than the run, so that a leak is still there at the end.
    Own,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Key {
    pub pool: Pool,
    pub index: u64,
}

impl Key {
    pub fn pick(pool: Pool, random: &mut fastrand::Rng) -> Self {
        let keys_in_each_group = match pool {
            Pool::Hot | Pool::Slow | Pool::Permits | Pool::ManyPermits | Pool::MinHold => 1,
            Pool::Inner | Pool::Once | Pool::Replay => 4,
            Pool::Wide => 512,
            Pool::Own => 1 << 48,
        };
        Self { pool, index: random.u64(..keys_in_each_group * u64::from(GROUPS)) }
    }

    /// The number that every call for a permit of this key names.
    pub fn permits(self) -> u32 {
        if self.pool == Pool::ManyPermits { 6 } else { 2 }
    }

    pub fn group(self) -> u8 {
        (self.index % u64::from(GROUPS)) as u8
    }

    /// The inverse of `Display`.
    pub fn parse(name: &str) -> Option<Self> {
        use Pool::*;
        let index = name.rsplit_once(':')?.1.parse().ok()?;
        let keys =
            [Hot, Wide, Slow, Inner, Permits, ManyPermits, Once, Replay, MinHold, Own].map(|pool| Self { pool, index });
        keys.into_iter().find(|key| key.to_string() == name)
    }
}

/// The hash tag of a group. These six spread evenly over a new cluster's three shards.
pub fn tag(group: u8) -> String {
    format!("{{{}}}", ["b", "c", "a", "f", "g", "d"][usize::from(group)])
}

impl fmt::Display for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{:?}:{}", tag(self.group()), self.pool, self.index)
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}
