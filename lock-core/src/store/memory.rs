//! The store behind `Locker::in_memory`: holders, markers and a token counter.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use hashbrown::HashTable;
use smallvec::SmallVec;

use super::{Acquire, Action, Answer, Fault, Granted, Owner, Reach, Request, Stamp, Stored};
use crate::inspect::{Foreign, Holder, HolderState, LockInfo};
use crate::table::TableKey;
use crate::terms::Mode;
use crate::timing::Moment;

#[derive(Debug)]
struct Hold {
    owner: Owner,
    mode: Mode,
    token: i64,
    state: HolderState,
    since: Moment,
    lease: Duration,
    /// The end of its `min_hold`.
    floor: Moment,
    /// Nothing crashes here, so only `min_hold` and `max_hold` end a hold by time.
    expires: Moment,
}

#[derive(Debug)]
struct Record {
    key: TableKey,
    holds: SmallVec<[Hold; 1]>,
    marker: Option<(Moment, Stored)>,
}

impl Record {
    /// Drops what has expired, and says whether anything is left.
    fn prune(&mut self, now: Moment) -> bool {
        self.holds.retain(|hold| now < hold.expires);
        self.marker.take_if(|(expires, _)| *expires <= now);
        !self.holds.is_empty() || self.marker.is_some()
    }
}

#[derive(Debug, Default)]
pub(crate) struct MemoryStore {
    records: HashTable<Record>,
    last_token: i64,
    /// Expired records of keys that nobody asks for again are swept at this size.
    sweep_at: usize,
    /// How many test guards hold each key.
    pub held_elsewhere: HashMap<Arc<str>, usize>,
    /// How many test guards make the store unavailable.
    pub outages: usize,
}

impl MemoryStore {
    pub fn execute(&mut self, request: &Request, stamp: Stamp) -> Answer {
        let Request { key, owner, action } = request;
        let now = stamp.at;
        match action {
            Action::Acquire(acquire) => self.acquire(key, *owner, acquire, stamp),
            Action::Renew { lease, .. } => {
                self.edit(key, now, |record| match record.holds.iter_mut().find(|hold| hold.owner == *owner) {
                    Some(hold) if hold.state == HolderState::Revoked => Answer::Revoked,
                    Some(hold) => {
                        hold.expires = hold.floor.max(now + *lease);
                        Answer::Renewed(stamp)
                    }
                    None => Answer::Gone,
                })
            }
            Action::Release { .. } | Action::Finish { .. } => self.edit(key, now, |record| {
                if let Action::Finish { marker: Some(marker) } = action {
                    let (expires, _) = record.marker.get_or_insert_with(|| (now, marker.value.clone()));
                    *expires = (now + marker.life).max(*expires);
                }
                let Some(hold) = record.holds.iter_mut().find(|hold| hold.owner == *owner) else {
                    return Answer::Gone;
                };
                hold.state = HolderState::MinHold;
                hold.expires = if matches!(action, Action::Finish { .. }) { hold.floor } else { now };
                Answer::Released
            }),
        }
    }

    fn acquire(&mut self, key: &TableKey, owner: Owner, acquire: &Acquire, stamp: Stamp) -> Answer {
        if self.outages > 0 {
            return Answer::Failed(Fault::passing("the in-memory store is in a simulated outage"), Reach::Unsent);
        }
        let now = stamp.at;
        let elsewhere = self.held_elsewhere.contains_key(&key.text);
        let tokens = self.last_token + 1..self.last_token + 1 + acquire.tokens as i64;
        let answer = self.edit(key, now, |record| {
            let held = record.holds.first().map_or(acquire.mode, |hold| hold.mode);
            if let Some((_, value)) = record.marker.as_ref().filter(|_| acquire.once) {
                return Answer::Done(value.clone());
            }
            if let Some(theirs) = acquire.mode.disagrees_with(held) {
                return Answer::OtherPermits(theirs);
            }
            if elsewhere || !acquire.mode.fits_beside(held, record.holds.len()) {
                let free_at = record.holds.iter().map(|hold| hold.expires).min().filter(|at| *at != Moment::NEVER);
                return Answer::Busy { stamp, queued: false, retry_in: free_at.map_or(Duration::MAX, |at| at - now) };
            }
            record.holds.push(Hold {
                owner,
                mode: acquire.mode,
                token: tokens.start,
                state: HolderState::Held,
                since: now,
                lease: acquire.lease,
                floor: now + acquire.min_hold.unwrap_or_default(),
                expires: Moment::NEVER,
            });
            Answer::Granted(Granted { stamp, recorded: tokens.start, tokens })
        });
        if let Answer::Granted(granted) = &answer {
            self.last_token = granted.tokens.end - 1;
        }
        answer
    }

    fn edit<R>(&mut self, key: &TableKey, now: Moment, change: impl FnOnce(&mut Record) -> R) -> R {
        if self.records.len() > self.sweep_at {
            self.records.retain(|record| record.prune(now));
            self.sweep_at = self.records.len() * 2 + 1024;
        }
        let mut slot = self
            .records
            .entry(key.hash, |record| record.key == *key, |record| record.key.hash)
            .or_insert_with(|| Record { key: key.clone(), holds: SmallVec::new(), marker: None });
        slot.get_mut().prune(now);
        let result = change(slot.get_mut());
        if !slot.get_mut().prune(now) {
            slot.remove();
        }
        result
    }

    pub fn delete_holds(&mut self, key: &TableKey, now: Moment) {
        self.edit(key, now, |record| record.holds.clear());
    }

    pub fn forget(&mut self, key: &TableKey, now: Moment) -> bool {
        self.edit(key, now, |record| record.marker.take().is_some())
    }

    pub fn revoke(&mut self, key: &TableKey, token: i64, now: Moment) -> Option<Owner> {
        self.edit(key, now, |record| {
            let hold = record.holds.iter_mut().find(|hold| hold.token == token)?;
            match hold.state {
                HolderState::MinHold => hold.expires = now,
                _ => (hold.state, hold.floor) = (HolderState::Revoked, now),
            }
            Some(hold.owner)
        })
    }

    /// Every key that something is, or lately was, stored for.
    pub fn keys(&self) -> impl Iterator<Item = &Arc<str>> {
        self.records.iter().map(|record| &record.key.text).chain(self.held_elsewhere.keys())
    }

    pub fn inspect(&mut self, key: &TableKey, now: Moment) -> LockInfo {
        let mut info = LockInfo::free(&key.text);
        info.foreign = self.held_elsewhere.get(&key.text).map(|_| Foreign { expires_in: None });
        self.edit(key, now, |record| {
            info.done_for = record.marker.as_ref().map(|(expires, _)| *expires - now);
            info.holders.extend(record.holds.iter().map(|hold| Holder {
                host: crate::inspect::this_host().to_owned(),
                pid: std::process::id(),
                mode: hold.mode,
                state: hold.state,
                token: Some(hold.token),
                since: SystemTime::now().checked_sub(now - hold.since),
                lease_left: (hold.expires - now).min(hold.lease).max(hold.floor - now),
            }));
        });
        info
    }
}
