//! Making one call, and recording what it does.

use std::cell::Cell;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::thread;

use fastrand::Rng;
use lock_core::{Lease, Lock, LockError, Locker, OnLost};
use tokio::time::sleep;

use super::Shop;
use super::plan::Plan;
use crate::event::{CallId, Event, MAX_HOLD, MIN_HOLD, ONCE_WINDOW, Outcome, PERMITS, Style, Time};
use crate::history::now;
use crate::key::Key;

thread_local! {
    /// When the running call's poll began. The library checks the lease after that.
    static POLLED_AT: Cell<Time> = const { Cell::new(Time::ZERO) };
}

/// Why a call did not return `Ok`.
pub enum Stop {
    Lock(LockError),
    Body,
}

impl From<LockError> for Stop {
    fn from(error: LockError) -> Self {
        Self::Lock(error)
    }
}

pub struct Call {
    shop: Arc<Shop>,
    id: CallId,
    pub plan: Plan,
}

/// Records the return, also of a call that is dropped with the body around it.
struct Return<'a>(&'a Call, Outcome);

impl Drop for Return<'_> {
    fn drop(&mut self) {
        self.0.shop.recorder.record(Event::Returned { call: self.0.id, outcome: self.1 });
    }
}

fn lease() -> Lease {
    lock_core::current().expect("a body has a lease")
}

fn token(lease: &Lease, key: Key) -> i64 {
    lease.token_for(key.to_string()).expect("the lease covers the call's keys")
}

impl Call {
    pub fn new(shop: &Arc<Shop>, plan: Plan) -> Arc<Self> {
        let id = shop.next_call();
        let Plan { style, ttl, .. } = plan;
        shop.recorder.record(Event::Called { call: id, worker: shop.worker, key: plan.keys[0], style, ttl });
        Arc::new(Self { shop: shop.clone(), id, plan })
    }

    /// Polls the call as often as its plan says, and records how it ended.
    pub async fn drive(&self, call: impl Future<Output = Outcome>) {
        let (mut returned, mut call) = (Return(self, Outcome::Dropped), Box::pin(call));
        // Nothing can stop a blocking body, so its call is never dropped.
        let mut polls = if self.plan.style == Style::Blocking { u32::MAX } else { self.plan.polls };
        returned.1 = poll_fn(|cx| {
            let enclosing = POLLED_AT.replace(now());
            let polled = call.as_mut().poll(cx);
            POLLED_AT.set(enclosing);
            polls -= 1;
            if polled.is_pending() && polls == 0 { Poll::Ready(Outcome::Dropped) } else { polled }
        })
        .await;
    }

    pub async fn make(self: Arc<Self>, locker: &Locker, random: &mut Rng) {
        self.drive(async { self.outcome(self.attempt(locker, random).await) }).await;
    }

    async fn attempt(self: &Arc<Self>, locker: &Locker, random: &mut Rng) -> Result<CallId, Stop> {
        let lock = self.timed(locker.lock(self.plan.keys[0].to_string()));
        match self.plan.style {
            Style::Exclusive => lock.run(self.body()).await,
            Style::Keys => {
                self.timed(locker.lock_all(self.plan.keys.iter().map(Key::to_string))).run(self.body()).await
            }
            Style::Shared => lock.shared().run(self.body()).await,
            Style::Permits => lock.permits(PERMITS).run(self.body()).await,
            Style::Once => lock.once(ONCE_WINDOW).run(self.once_body()).await,
            Style::Replay => lock.once(ONCE_WINDOW).replay().run(self.once_body()).await,
            Style::MinHold => lock.min_hold(MIN_HOLD).run(self.body()).await,
            Style::MaxHold => lock.max_hold(MAX_HOLD).run(self.body()).await,
            Style::Nested => lock.run(self.nested_body(locker, random)).await,
            Style::FinishOnLoss => lock.on_lost(OnLost::Finish).run(async { self.watchful_body(&lease()).await }).await,
            Style::Guard => {
                let guard = lock.acquire().await?;
                let id = self.watchful_body(guard.lease()).await?;
                guard.release().await?;
                Ok(id)
            }
            Style::Blocking => {
                let call = self.clone();
                let blocking = tokio::task::spawn_blocking(move || lock.run_blocking(|| call.blocking_body()));
                blocking.await.expect("a blocking call does not panic")
            }
        }
    }

    fn timed<K>(&self, lock: Lock<K>) -> Lock<K> {
        let lock = lock.ttl(self.plan.ttl);
        match self.plan.wait {
            Some(wait) => lock.wait(wait),
            None => lock.wait_forever(),
        }
    }

    fn outcome(&self, result: Result<CallId, Stop>) -> Outcome {
        match result {
            Ok(other) if other != self.id => Outcome::Replayed(other),
            Ok(_) if self.plan.style != Style::FinishOnLoss => Outcome::Ok,
            Ok(_) | Err(Stop::Body) => Outcome::PassedThrough,
            Err(Stop::Lock(LockError::Busy { .. })) => Outcome::Busy,
            Err(Stop::Lock(LockError::Unavailable { .. })) => Outcome::Unavailable,
            Err(Stop::Lock(LockError::Lost { .. })) => Outcome::Lost,
            Err(Stop::Lock(LockError::AlreadyDone { .. })) => Outcome::AlreadyDone,
            Err(Stop::Lock(LockError::ShuttingDown)) => Outcome::ShuttingDown,
            Err(Stop::Lock(error)) => {
                eprintln!("call {:?}: {error}", self.id);
                Outcome::Invalid
            }
        }
    }

    fn write(&self, token_for: impl Fn(Key) -> i64, checked_after: Time) {
        for &key in &self.plan.keys {
            self.shop.recorder.record(Event::Wrote { call: self.id, key, token: token_for(key), checked_after });
        }
    }

    fn result(&self) -> Result<CallId, Stop> {
        if self.plan.fails { Err(Stop::Body) } else { Ok(self.id) }
    }

    /// Writes whenever it is polled, trusting the lock to stop it.
    pub async fn trusting_body(&self, token_for: impl Fn(Key) -> i64) -> Result<CallId, Stop> {
        self.write(&token_for, POLLED_AT.get());
        if let Some(delay) = self.plan.late_write {
            let (shop, event) = (self.shop.clone(), Event::WroteLate { call: self.id, key: self.plan.keys[0] });
            tokio::spawn(async move {
                sleep(delay).await;
                shop.recorder.record(event);
            });
        }
        for _ in 1..self.plan.writes {
            sleep(self.plan.pause).await;
            self.write(&token_for, POLLED_AT.get());
        }
        self.result()
    }

    async fn body(&self) -> Result<CallId, Stop> {
        self.trusting_body(|key| token(&lease(), key)).await
    }

    async fn once_body(&self) -> Result<CallId, Stop> {
        let id = self.body().await?;
        self.shop.recorder.record(Event::Finished { call: id, lease_left: lease().remaining() });
        Ok(id)
    }

    /// Two siblings re-enter its key, and then a call takes another.
    async fn nested_body(&self, locker: &Locker, random: &mut Rng) -> Result<CallId, Stop> {
        self.write(|key| token(&lease(), key), POLLED_AT.get());
        let inside = tokio::sync::Mutex::new(());
        let sibling = || {
            locker.lock(self.plan.keys[0].to_string()).run(async {
                let alone = inside.try_lock();
                if alone.is_err() {
                    self.shop.recorder.record(Event::SiblingsOverlapped { call: self.id });
                }
                self.body().await
            })
        };
        let (first, second) = tokio::join!(sibling(), sibling());
        first.and(second)?;
        let inner = Self::new(&self.shop, Plan::inner(random));
        let lock = inner.timed(locker.lock(inner.plan.keys[0].to_string()));
        inner.drive(async { inner.outcome(lock.run(inner.body()).await) }).await;
        self.write(|key| token(&lease(), key), POLLED_AT.get());
        Ok(self.id)
    }

    /// For code that the library cannot stop: it asks the lease before each write.
    async fn watchful_body(&self, lease: &Lease) -> Result<CallId, Stop> {
        for write in 0..self.plan.writes {
            if write > 0 {
                sleep(self.plan.pause).await;
            }
            self.write(|key| token(lease, key), check(lease)?);
        }
        self.result()
    }

    /// Pauses between asking and writing, as a write to a real resource does.
    fn blocking_body(&self) -> Result<CallId, Stop> {
        let lease = lease();
        for _ in 0..self.plan.writes {
            let checked_after = check(&lease)?;
            thread::sleep(self.plan.pause);
            self.write(|key| token(&lease, key), checked_after);
        }
        self.result()
    }
}

fn check(lease: &Lease) -> Result<Time, Stop> {
    let before = now();
    lease.is_held().then_some(before).ok_or(Stop::Body)
}
