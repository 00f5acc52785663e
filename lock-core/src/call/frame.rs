//! What is behind a `Lease`: a call's keys, and the call that it is nested in.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU32, Ordering};
use std::task::Waker;

use smallvec::SmallVec;

use super::ambient::Ambient;
use super::reentry::Gate;
use crate::driver::Driver;
use crate::machine::{LeaseState, Loss, Seat, WatcherId};
use crate::store::{Mode, Moment, Stamp};

thread_local! { static CURRENT: Ambient<Arc<Frame>> = const { Ambient::unset() }; }

/// One of a call's keys.
#[derive(Debug)]
pub(super) struct HeldKey {
    /// For a nested call, the seat of the outermost call on this key.
    seat: Arc<Seat>,
    token: i64,
    pub mode: Mode,
    pub gate: Gate,
}

impl HeldKey {
    pub fn new(seat: Arc<Seat>, mode: Mode, token: i64) -> Self {
        Self { seat, token, mode, gate: Gate::default() }
    }

    pub fn nested(&self, mode: Mode) -> Self {
        Self::new(self.seat.clone(), mode, self.token)
    }
}

pub(crate) struct Frame {
    pub driver: Arc<Driver>,
    /// Sorted; never empty.
    keys: SmallVec<HeldKey, 1>,
    /// Where in `keys` the first key written is.
    first: u16,
    enclosing: Option<Arc<Self>>,
    max_hold_ends: AtomicI64,
    has_ended: AtomicBool,
    watchers: AtomicU32,
}

impl Frame {
    pub(super) fn new(
        driver: Arc<Driver>,
        keys: SmallVec<HeldKey, 1>,
        first: u16,
        enclosing: Option<Arc<Self>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            driver,
            keys,
            first,
            enclosing,
            max_hold_ends: AtomicI64::new(Moment::NEVER.0),
            has_ended: AtomicBool::new(false),
            watchers: AtomicU32::new(0),
        })
    }

    /// That of the innermost body that is running this code.
    pub fn current() -> Option<Arc<Self>> {
        Ambient::get(&CURRENT)
    }

    pub(super) fn enter<R>(self: &Arc<Self>, body: impl FnOnce() -> R) -> R {
        Ambient::with(&CURRENT, self.clone(), body)
    }

    pub fn first_seat(&self) -> &Arc<Seat> {
        &self.keys[usize::from(self.first)].seat
    }

    pub fn token(&self) -> i64 {
        self.keys[usize::from(self.first)].token
    }

    pub fn token_for(&self, key: &str) -> Option<i64> {
        self.outward().find_map(|frame| frame.own(key)).map(|held| held.token)
    }

    /// The nearest hold on `key` through `driver`, in this call or an enclosing one.
    pub(super) fn find(&self, key: &str, driver: &Arc<Driver>) -> Option<&HeldKey> {
        self.outward().filter(|frame| Arc::ptr_eq(driver, &frame.driver)).find_map(|frame| frame.own(key))
    }

    fn outward(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |frame| frame.enclosing.as_deref())
    }

    fn own(&self, key: &str) -> Option<&HeldKey> {
        let index = self.keys.binary_search_by(|held| (*held.seat.key.text).cmp(key)).ok()?;
        Some(&self.keys[index])
    }

    pub(super) fn max_hold_ends(&self) -> Moment {
        Moment(self.max_hold_ends.load(Ordering::Relaxed))
    }

    pub(super) fn limit_hold(&self, ends_at: Moment) {
        self.max_hold_ends.store(ends_at.0, Ordering::Relaxed);
    }

    pub(super) fn add_watcher(&self) {
        self.watchers.fetch_add(1, Ordering::SeqCst);
    }

    pub(super) fn remove_watcher(&self, id: WatcherId) {
        self.watchers.fetch_sub(1, Ordering::SeqCst);
        self.keys.iter().for_each(|held| held.seat.unwatch(id));
    }

    /// The call is over, for whoever else has its lease.
    pub(super) fn end(&self) {
        self.has_ended.store(true, Ordering::SeqCst);
        // A nested call leaves no seat, so nothing else would wake those who watch it.
        if self.enclosing.is_some() && self.watchers.load(Ordering::SeqCst) > 0 {
            self.keys.iter().for_each(|held| held.seat.wake_watchers());
        }
    }

    pub fn state(&self, now: Stamp) -> LeaseState {
        self.worst_state(now, None).0
    }

    /// The worst state among its keys, and the seat that is in it. A watcher is woken when that changes.
    pub(super) fn worst_state(&self, now: Stamp, watcher: Option<(WatcherId, &Waker)>) -> (LeaseState, &Arc<Seat>) {
        let lost = |loss| (LeaseState::Lost(loss), self.first_seat());
        if self.driver.is_forked() {
            return lost(Loss::Forked);
        }
        let mut earliest = self.max_hold_ends();
        if earliest <= now.at {
            return lost(Loss::MaxHold);
        }
        let mut in_doubt = None;
        for HeldKey { seat, .. } in &self.keys {
            match seat.lease_state(now, watcher) {
                LeaseState::Held { until } => earliest = earliest.min(until),
                LeaseState::InDoubt { until } => {
                    earliest = earliest.min(until);
                    in_doubt = Some(seat);
                }
                state @ LeaseState::Lost(_) => return (state, seat),
            }
        }
        if self.has_ended.load(Ordering::SeqCst) {
            return lost(Loss::Ended);
        }
        match in_doubt {
            Some(seat) => (LeaseState::InDoubt { until: earliest }, seat),
            None => (LeaseState::Held { until: earliest }, self.first_seat()),
        }
    }
}
