//! The keys, their values and when they expire. Times here are Unix milliseconds.

use std::collections::BTreeMap;
use std::time::Duration;

/// A live key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// Its name, with any bytes that are not UTF-8 replaced.
    pub key: String,
    /// Its value.
    pub value: Vec<u8>,
    /// The start of the last millisecond in which it is alive, in Unix time.
    pub expires_at: Option<Duration>,
}

#[derive(Clone, Debug)]
pub(crate) struct Stored {
    pub value: Vec<u8>,
    pub expires_at: Option<i64>,
    /// Its place in a scan, which stays the same while other keys come and go.
    position: u64,
}

impl Stored {
    fn is_alive(&self, now: i64) -> bool {
        self.expires_at.is_none_or(|expires_at| now <= expires_at)
    }
}

/// An expired key is only hidden, until it is written again.
#[derive(Clone, Debug, Default)]
pub(crate) struct Keyspace {
    keys: BTreeMap<Vec<u8>, Stored>,
    last_position: u64,
}

impl Keyspace {
    pub fn get(&self, key: &[u8], now: i64) -> Option<&Stored> {
        self.keys.get(key).filter(|stored| stored.is_alive(now))
    }

    pub fn get_mut(&mut self, key: &[u8], now: i64) -> Option<&mut Stored> {
        self.keys.get_mut(key).filter(|stored| stored.is_alive(now))
    }

    pub fn set(&mut self, key: &[u8], value: &[u8], expires_at: Option<i64>) {
        if let Some(stored) = self.keys.get_mut(key) {
            value.clone_into(&mut stored.value);
            stored.expires_at = expires_at;
        } else {
            self.last_position += 1;
            self.keys.insert(key.to_vec(), Stored { value: value.to_vec(), expires_at, position: self.last_position });
        }
    }

    /// Returns whether the key was alive.
    pub fn remove(&mut self, key: &[u8], now: i64) -> bool {
        self.keys.remove(key).is_some_and(|stored| stored.is_alive(now))
    }

    fn live(&self, now: i64) -> impl Iterator<Item = (&[u8], &Stored)> {
        self.keys.iter().filter(move |(_, stored)| stored.is_alive(now)).map(|(key, stored)| (&key[..], stored))
    }

    /// The next cursor, which is 0 at the end, and up to `count` keys from `cursor` on.
    pub fn scan(&self, cursor: u64, count: usize, now: i64) -> (u64, Vec<&[u8]>) {
        let positions = self.live(now).map(|(key, stored)| (stored.position, key));
        let mut ahead: Vec<_> = positions.filter(|(position, _)| *position >= cursor).collect();
        ahead.sort_unstable();
        let next = ahead.get(count).map_or(0, |(position, _)| *position);
        (next, ahead.into_iter().take(count).map(|(_, key)| key).collect())
    }

    pub fn entries(&self, now: i64) -> Vec<Entry> {
        let entry = |(key, stored): (&[u8], &Stored)| Entry {
            key: String::from_utf8_lossy(key).into_owned(),
            value: stored.value.clone(),
            expires_at: stored.expires_at.map(|millis| Duration::from_millis(millis.unsigned_abs())),
        };
        self.live(now).map(entry).collect()
    }
}

pub(crate) fn millis(time: Duration) -> i64 {
    i64::try_from(time.as_millis()).unwrap_or(i64::MAX)
}
