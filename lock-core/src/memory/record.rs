//! What the in-memory store has for one key.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, SystemTime};

use smallvec::SmallVec;

use crate::store::{
    Acquire, Answer, Confirmation, Foreign, Granted, HashedKey, Holder, HolderState, Identity, IfBusy, LockInfo,
    Marker, Mode, Moment, Owner, Renew, Stamp, Stored, Waiter,
};

#[derive(Debug)]
struct Hold {
    owner: Owner,
    mode: Mode,
    tokens: Range<i64>,
    state: HolderState,
    since: Moment,
    lease: Duration,
    min_hold_ends: Moment,
    expires: Moment,
}

#[derive(Debug)]
pub(super) struct Record {
    pub key: HashedKey,
    holds: SmallVec<Hold, 1>,
    queue: VecDeque<(Owner, Mode)>,
    marker: Option<(Moment, Stored)>,
    /// How many test guards make it look held by another process.
    pub held_elsewhere: usize,
}

impl Record {
    pub fn new(key: HashedKey) -> Self {
        Self { key, holds: SmallVec::new(), queue: VecDeque::new(), marker: None, held_elsewhere: 0 }
    }

    pub fn drop_expired(&mut self, now: Moment) {
        self.holds.retain(|hold| now < hold.expires);
        self.marker.take_if(|(expires, _)| *expires <= now);
    }

    pub fn is_empty(&self) -> bool {
        self.holds.is_empty() && self.queue.is_empty() && self.marker.is_none() && self.held_elsewhere == 0
    }

    pub fn first_waiter(&self) -> Option<Owner> {
        self.queue.front().map(|(owner, _)| *owner)
    }

    fn hold(&mut self, owner: Owner) -> Option<&mut Hold> {
        self.holds.iter_mut().find(|hold| hold.owner == owner)
    }

    fn leave_queue(&mut self, owner: Owner) {
        self.queue.retain(|(waiter, _)| *waiter != owner);
    }

    pub fn acquire(&mut self, owner: Owner, acquire: &Acquire, next_token: &mut i64, now: Stamp) -> Answer {
        let held = self.holds.first().map_or(acquire.mode, |hold| hold.mode);
        let has_room = self.held_elsewhere == 0 && acquire.mode.fits_beside(held, self.holds.len());
        let is_next = self.first_waiter().is_none_or(|first| first == owner);
        let answer = if let Some((_, value)) = self.marker.as_ref().filter(|_| acquire.once) {
            Answer::Done(value.clone())
        } else if let Some(theirs) = acquire.mode.disagrees_with(held) {
            Answer::OtherPermits(theirs)
        } else if has_room && is_next {
            self.grant(owner, acquire, next_token, now)
        } else {
            let queued = acquire.if_busy == IfBusy::Queue;
            Answer::Busy { queued, retry_in: self.until_next_expiry(now.at) }
        };
        if !matches!(answer, Answer::Busy { queued: true, .. }) {
            self.leave_queue(owner);
        } else if let Some((_, mode)) = self.queue.iter_mut().find(|(waiter, _)| *waiter == owner) {
            *mode = acquire.mode;
        } else {
            self.queue.push_back((owner, acquire.mode));
        }
        answer
    }

    fn until_next_expiry(&self, now: Moment) -> Duration {
        match self.holds.iter().map(|hold| hold.expires).min() {
            None | Some(Moment::NEVER) => Duration::MAX,
            Some(expires) => expires - now,
        }
    }

    fn grant(&mut self, owner: Owner, acquire: &Acquire, next_token: &mut i64, now: Stamp) -> Answer {
        // With no round trip to save, a hold is for one call, whose token `inspect` can then show.
        let count = if acquire.mode == Mode::Shared { acquire.tokens as i64 } else { 1 };
        let tokens = *next_token..*next_token + count;
        *next_token = tokens.end;
        self.holds.push(Hold {
            owner,
            mode: acquire.mode,
            tokens: tokens.clone(),
            state: HolderState::Held,
            since: now.at,
            lease: acquire.lease,
            min_hold_ends: now.at + acquire.min_hold.unwrap_or_default(),
            expires: Moment::NEVER,
        });
        let confirmation = Confirmation::until(now, Moment::NEVER);
        Answer::Granted(Granted::new(confirmation, tokens.clone(), tokens.start))
    }

    pub fn renew(&mut self, owner: Owner, renew: &Renew, now: Stamp) -> Answer {
        match self.hold(owner) {
            None => Answer::Gone,
            Some(hold) if hold.state == HolderState::Revoked => Answer::Revoked,
            Some(hold) => {
                hold.expires = renew.until.max(hold.min_hold_ends);
                Answer::Renewed(Confirmation::until(now, renew.until))
            }
        }
    }

    pub fn release(&mut self, owner: Owner) -> Answer {
        self.leave_queue(owner);
        let Some(index) = self.holds.iter().position(|hold| hold.owner == owner) else { return Answer::Gone };
        self.holds.remove(index);
        Answer::Released
    }

    pub fn finish(&mut self, owner: Owner, marker: Option<&Marker>, now: Moment) -> Answer {
        if let Some(marker) = marker {
            let (expires, _) = self.marker.get_or_insert_with(|| (now, marker.value.clone()));
            *expires = (now + marker.life).max(*expires);
        }
        let Some(hold) = self.hold(owner) else { return Answer::Gone };
        hold.state = HolderState::MinHold;
        hold.expires = hold.min_hold_ends;
        Answer::Released
    }

    pub fn revoke(&mut self, token: i64, now: Moment) -> Option<Owner> {
        let hold = self.holds.iter_mut().find(|hold| hold.tokens.contains(&token))?;
        if hold.state == HolderState::MinHold {
            hold.expires = now;
        } else {
            hold.state = HolderState::Revoked;
            hold.min_hold_ends = now;
            hold.expires = hold.expires.min(now + hold.lease);
        }
        Some(hold.owner)
    }

    /// Returns their owners.
    pub fn delete_holds(&mut self) -> Vec<Owner> {
        self.holds.drain(..).map(|hold| hold.owner).collect()
    }

    pub fn forget(&mut self) -> bool {
        self.marker.take().is_some()
    }

    pub fn describe(&self, process: &Identity, now: Moment) -> LockInfo {
        let holder = |hold: &Hold| Holder {
            host: process.host.clone(),
            pid: process.pid,
            mode: hold.mode,
            state: hold.state,
            token: Some(hold.tokens.start),
            since: SystemTime::now().checked_sub(now - hold.since),
            lease_left: (hold.expires - now).min(hold.lease).max(hold.min_hold_ends - now),
        };
        let waiter = |&(_, mode): &(Owner, Mode)| Waiter { host: process.host.clone(), pid: process.pid, mode };
        LockInfo {
            key: self.key.text.to_string(),
            holders: self.holds.iter().map(holder).collect(),
            waiters: self.queue.iter().map(waiter).collect(),
            foreign: (self.held_elsewhere > 0).then_some(Foreign { expires_in: None }),
            done_for: self.marker.as_ref().map(|(expires, _)| *expires - now),
        }
    }
}
