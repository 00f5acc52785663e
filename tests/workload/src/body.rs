//! What calls do while they have their lock.

use std::thread;

use fastrand::Rng;
use lock_checker::event::{CallId, Event, Time};
use lock_checker::key::Key;
use lock_core::{Guard, Lease, Locker};

use crate::call::POLLED_AT;
use crate::{Call, Host, Plan, Step, Stop};

fn lease() -> Lease {
    lock_core::current().expect("a body has a lease")
}

fn token(lease: &Lease, key: Key) -> i64 {
    lease.token_for(key.to_string()).expect("the lease covers the call's keys")
}

/// Notes the end of a body, also of one that is dropped.
struct Exit<'a, H: Host>(&'a Call<H>);

impl<H: Host> Drop for Exit<'_, H> {
    fn drop(&mut self) {
        self.0.host.note(self.0.id, Step::Left);
    }
}

impl<H: Host> Call<H> {
    /// Notes when `body` starts and ends.
    pub(crate) async fn inside<T>(&self, body: impl Future<Output = T>) -> T {
        self.host.note(self.id, Step::Entered);
        let _exit = Exit(self);
        body.await
    }

    fn write(&self, token_for: impl Fn(Key) -> i64, checked_after: Time) {
        for &key in &self.plan.keys {
            self.host.record(Event::Wrote { call: self.id, key, token: token_for(key), checked_after });
        }
    }

    fn result(&self) -> Result<CallId, Stop> {
        if self.plan.fails { Err(Stop::Body) } else { Ok(self.id) }
    }

    /// Writes whenever it is polled, trusting the lock to stop it.
    pub async fn trusting_body(&self, token_for: impl Fn(Key) -> i64) -> Result<CallId, Stop> {
        self.write(&token_for, POLLED_AT.get());
        if let Some(delay) = self.plan.late_write {
            let host = self.host.clone();
            let event = Event::WroteLate { call: self.id, key: self.plan.keys[0] };
            self.host.spawn(async move {
                host.sleep(delay).await;
                host.record(event);
            });
        }
        for _ in 1..self.plan.writes {
            self.host.sleep(self.plan.pause).await;
            self.write(&token_for, POLLED_AT.get());
        }
        self.result()
    }

    pub(crate) async fn body(&self) -> Result<CallId, Stop> {
        self.trusting_body(|key| token(&lease(), key)).await
    }

    pub(crate) async fn once_body(&self) -> Result<CallId, Stop> {
        let id = self.body().await?;
        self.host.record(Event::Finished { call: id, lease_left: lease().remaining() });
        Ok(id)
    }

    /// Two siblings re-enter its key, and then a call takes another.
    pub(crate) async fn nested_body(&self, locker: &Locker, random: &mut Rng) -> Result<CallId, Stop> {
        self.write(|key| token(&lease(), key), POLLED_AT.get());
        let inside = tokio::sync::Mutex::new(());
        let sibling = || {
            locker.lock(self.plan.keys[0].to_string()).run(async {
                let alone = inside.try_lock();
                if alone.is_err() {
                    self.host.record(Event::SiblingsOverlapped { call: self.id });
                }
                self.body().await
            })
        };
        let (first, second) = tokio::join!(sibling(), sibling());
        first.and(second)?;
        let inner = Self::new(&self.host, Plan::inner(random));
        let lock = inner.timed(locker.lock(inner.plan.keys[0].to_string()));
        inner.drive(async { inner.outcome(lock.run(inner.inside(inner.body())).await) }).await;
        self.write(|key| token(&lease(), key), POLLED_AT.get());
        Ok(self.id)
    }

    pub(crate) async fn unstoppable_body(&self) -> Result<CallId, Stop> {
        self.watchful_body(&lease()).await
    }

    /// Works under a guard, and then releases it. An error drops it instead.
    pub(crate) async fn guarded(&self, guard: Guard) -> Result<CallId, Stop> {
        let work = async {
            let result = self.watchful_body(guard.lease()).await;
            if let Some(overstay) = self.plan.overstay {
                self.host.sleep(overstay).await;
            }
            result
        };
        let id = self.inside(work).await?;
        guard.release().await?;
        Ok(id)
    }

    /// For code that the library cannot stop: it asks the lease before each write.
    async fn watchful_body(&self, lease: &Lease) -> Result<CallId, Stop> {
        for write in 0..self.plan.writes {
            if write > 0 {
                self.host.sleep(self.plan.pause).await;
            }
            self.write(|key| token(lease, key), self.check(lease)?);
        }
        self.result()
    }

    /// Pauses between asking and writing, as a write to a real resource does.
    pub(crate) fn blocking_body(&self) -> Result<CallId, Stop> {
        let lease = lease();
        for _ in 0..self.plan.writes {
            let checked_after = self.check(&lease)?;
            thread::sleep(self.plan.pause);
            self.write(|key| token(&lease, key), checked_after);
        }
        self.result()
    }

    fn check(&self, lease: &Lease) -> Result<Time, Stop> {
        let before = self.host.now();
        if lease.is_held() {
            return Ok(before);
        }
        self.host.note(self.id, Step::FoundUnheld);
        Err(Stop::Body)
    }
}
