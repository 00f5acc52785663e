//! A body's view of the lock that it runs under.

use std::fmt;
use std::future::poll_fn;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU32, AtomicU64, Ordering};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use smallvec::SmallVec;

use crate::call::Gate;
use crate::clock::Timer;
use crate::engine::Engine;
use crate::store::Stamp;
use crate::table::{Loss, Seat, Standing, WatcherId};
use crate::terms::Mode;
use crate::timing::Moment;

/// A call's hold on one key.
#[derive(Debug)]
pub(crate) struct Part {
    /// For a nested call, the seat of the outermost call on this key.
    seat: Arc<Seat>,
    token: i64,
    pub mode: Mode,
    pub gate: Gate,
}

impl Part {
    pub fn new(seat: Arc<Seat>, mode: Mode, token: i64) -> Self {
        Self { seat, token, mode, gate: Gate::default() }
    }

    pub fn nested(&self, mode: Mode) -> Self {
        Self::new(self.seat.clone(), mode, self.token)
    }
}

struct Frame {
    engine: Arc<Engine>,
    /// Sorted by key; never empty.
    parts: SmallVec<[Part; 1]>,
    first: u16,
    enclosing: Option<Lease>,
    /// The end of `max_hold`.
    ends_at: AtomicI64,
    ended: AtomicBool,
    watchers: AtomicU32,
}

/// The lock that a call holds: its fencing tokens, and whether it is still held.
///
/// A body gets its lease from [`current`](crate::current), and a guard's owner from
/// [`Guard::lease`](crate::Guard::lease). A clone can go to another task or thread; it does
/// not keep the lock.
#[derive(Clone)]
pub struct Lease(Arc<Frame>);

impl Lease {
    /// The fencing token of the first key written. It is higher than that of every earlier
    /// holder that this one excludes, is below 2^53, and fits an SQL `BIGINT`.
    pub fn token(&self) -> i64 {
        self.0.parts[usize::from(self.0.first)].token
    }

    /// The fencing token of any key, without the prefix, of this call or an enclosing one.
    pub fn token_for(&self, key: impl AsRef<str>) -> Option<i64> {
        self.part(key.as_ref(), None).map(|part| part.token)
    }

    /// Whether every key is held right now. False for good after a loss, and for a moment
    /// after a broken connection, until Redis confirms the lease.
    pub fn is_held(&self) -> bool {
        matches!(self.standing(self.0.engine.stamp()).0, Standing::Held { .. })
    }

    /// How long the lease lasts if it is not renewed again; zero once it is lost.
    pub fn remaining(&self) -> Duration {
        let time = self.0.engine.stamp();
        match self.standing(time).0 {
            Standing::Held { until } | Standing::InDoubt { until } => {
                (until - time.at).min(self.first_seat().terms.ttl.get())
            }
            Standing::Lost(_) => Duration::ZERO,
        }
    }

    /// Resolves once the lease is lost, or its call has ended.
    pub async fn lost(&self) {
        let mut watcher = Watcher::new(self.clone());
        poll_fn(|cx| if matches!(watcher.poll(cx), Standing::Lost(_)) { Poll::Ready(()) } else { Poll::Pending }).await;
    }

    /// Resolves once [`Locker::shutdown`](crate::Locker::shutdown) has been called, so that a
    /// long-running body can finish within the grace period.
    pub async fn stopping(&self) {
        self.0.engine.stopped().await;
    }

    pub(crate) fn new(engine: Arc<Engine>, parts: SmallVec<[Part; 1]>, first: u16, enclosing: Option<Self>) -> Self {
        let (ends_at, ended, watchers) = (AtomicI64::new(Moment::NEVER.0), AtomicBool::new(false), AtomicU32::new(0));
        Self(Arc::new(Frame { engine, parts, first, enclosing, ends_at, ended, watchers }))
    }

    pub(crate) fn first_seat(&self) -> &Arc<Seat> {
        &self.0.parts[usize::from(self.0.first)].seat
    }

    /// The nearest hold on `key` in this call or an enclosing one, through `engine` if given.
    pub(crate) fn part(&self, key: &str, engine: Option<&Arc<Engine>>) -> Option<&Part> {
        std::iter::successors(Some(self), |lease| lease.0.enclosing.as_ref())
            .filter(|lease| engine.is_none_or(|engine| Arc::ptr_eq(engine, &lease.0.engine)))
            .find_map(|lease| {
                let parts = &lease.0.parts;
                parts.binary_search_by(|part| (*part.seat.key.text).cmp(key)).ok().map(|index| &parts[index])
            })
    }

    fn ends_at(&self) -> Moment {
        Moment(self.0.ends_at.load(Ordering::Relaxed))
    }

    pub(crate) fn end_at(&self, time: Moment) {
        self.0.ends_at.store(time.0, Ordering::Relaxed);
    }

    fn end(&self) {
        self.0.ended.store(true, Ordering::SeqCst);
        // A nested call leaves no seat, so nothing else would wake those who watch it.
        if self.0.enclosing.is_some() && self.0.watchers.load(Ordering::SeqCst) > 0 {
            self.0.parts.iter().for_each(|part| part.seat.wake_watchers());
        }
    }

    /// The worst standing among its keys, and the seat that has it.
    pub(crate) fn standing(&self, time: Stamp) -> (Standing, &Arc<Seat>) {
        self.survey(time, None)
    }

    fn survey(&self, time: Stamp, watcher: Option<(WatcherId, &Waker)>) -> (Standing, &Arc<Seat>) {
        let mut earliest = self.ends_at();
        if earliest <= time.at {
            return (Standing::Lost(Loss::MaxHold), self.first_seat());
        }
        let mut doubted = None;
        for Part { seat, .. } in &self.0.parts {
            match seat.standing(time.at, time.epoch, watcher) {
                Standing::Held { until } => earliest = earliest.min(until),
                Standing::InDoubt { until } => (earliest, doubted) = (earliest.min(until), Some(seat)),
                lost => return (lost, seat),
            }
        }
        match doubted {
            _ if self.0.ended.load(Ordering::SeqCst) => (Standing::Lost(Loss::Ended), self.first_seat()),
            Some(seat) => (Standing::InDoubt { until: earliest }, seat),
            None => (Standing::Held { until: earliest }, self.first_seat()),
        }
    }
}

impl fmt::Debug for Lease {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Lease")
            .field("key", &self.first_seat().key.text)
            .field("token", &self.token())
            .finish_non_exhaustive()
    }
}

/// Has a task woken when a lease is lost, or confirmed after a doubt.
pub(crate) struct Watcher {
    pub lease: Lease,
    id: Option<WatcherId>,
    max_hold: Timer,
}

impl Watcher {
    pub fn new(lease: Lease) -> Self {
        Self { lease, id: None, max_hold: Timer::default() }
    }

    /// For the call's own watcher: the lease is over for whoever else has it.
    pub fn end_lease(&mut self) {
        self.stop();
        self.lease.end();
    }

    fn stop(&mut self) {
        if let Some(id) = self.id.take() {
            self.lease.0.watchers.fetch_sub(1, Ordering::SeqCst);
            self.lease.0.parts.iter().for_each(|part| part.seat.unwatch(id));
        }
    }

    pub fn poll(&mut self, cx: &mut Context<'_>) -> Standing {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let frame = &self.lease.0;
        let id = *self.id.get_or_insert_with(|| {
            frame.watchers.fetch_add(1, Ordering::SeqCst);
            WatcherId(NonZeroU64::MIN.saturating_add(NEXT_ID.fetch_add(1, Ordering::Relaxed)))
        });
        if self.max_hold.poll(frame.engine.clock, self.lease.ends_at(), cx).is_ready() {
            return Standing::Lost(Loss::MaxHold);
        }
        self.lease.survey(frame.engine.stamp(), Some((id, cx.waker()))).0
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.stop();
    }
}
