//! Making one call, and recording what it does.

use std::cell::Cell;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use fastrand::Rng;
use lock_checker::event::{CallId, Event, MAX_HOLD, MIN_HOLD, ONCE_WINDOW, Outcome, Style, Time};
use lock_checker::key::Key;
use lock_core::{Lock, LockError, Locker, OnLost};

use crate::{Host, Plan, Step};

thread_local! {
    /// When the running call's poll began. The library checks the lease after that.
    pub(crate) static POLLED_AT: Cell<Time> = const { Cell::new(Time::ZERO) };
}

/// Why a call did not return `Ok`.
pub enum Stop {
    /// The library's error.
    Lock(LockError),
    /// The body's own.
    Body,
}

impl From<LockError> for Stop {
    fn from(error: LockError) -> Self {
        Self::Lock(error)
    }
}

/// One call, from its plan to its outcome.
pub struct Call<H> {
    pub(crate) host: Arc<H>,
    pub(crate) id: CallId,
    /// What it is to do.
    pub plan: Plan,
}

/// Records the return, also of a call that is dropped with the body around it.
struct Return<'a, H: Host>(&'a Call<H>, Outcome);

impl<H: Host> Drop for Return<'_, H> {
    fn drop(&mut self) {
        self.0.host.record(Event::Returned { call: self.0.id, outcome: self.1 });
    }
}

impl<H: Host> Call<H> {
    /// Records that the call is being made.
    pub fn new(host: &Arc<H>, plan: Plan) -> Arc<Self> {
        let id = host.next_call();
        let Plan { style, ttl, .. } = plan;
        host.record(Event::Called { call: id, worker: host.worker(), key: plan.keys[0], style, ttl });
        host.note(id, Step::Planned(&plan));
        Arc::new(Self { host: host.clone(), id, plan })
    }

    /// Polls the call as often as its plan says, and records how it ended.
    pub async fn drive(&self, call: impl Future<Output = Outcome>) {
        let (mut returned, mut call) = (Return(self, Outcome::Dropped), Box::pin(call));
        // Nothing can stop a blocking body, so its call is never dropped.
        let mut polls = if self.plan.style == Style::Blocking { u32::MAX } else { self.plan.polls };
        returned.1 = poll_fn(|cx| {
            let enclosing = POLLED_AT.replace(self.host.now());
            let polled = call.as_mut().poll(cx);
            POLLED_AT.set(enclosing);
            polls -= 1;
            if polled.is_pending() && polls == 0 { Poll::Ready(Outcome::Dropped) } else { polled }
        })
        .await;
    }

    /// Takes the lock in the planned style, and runs the body that goes with it.
    pub async fn make(self: Arc<Self>, locker: &Locker, random: &mut Rng) {
        self.drive(async { self.outcome(self.attempt(locker, random).await) }).await;
    }

    async fn attempt(self: &Arc<Self>, locker: &Locker, random: &mut Rng) -> Result<CallId, Stop> {
        let lock = self.timed(locker.lock(self.plan.keys[0].to_string()));
        match self.plan.style {
            Style::Exclusive => lock.run(self.inside(self.body())).await,
            Style::Keys => {
                self.timed(locker.lock_all(self.plan.keys.iter().map(Key::to_string)))
                    .run(self.inside(self.body()))
                    .await
            }
            Style::Shared => lock.shared().run(self.inside(self.body())).await,
            Style::Permits => lock.permits(self.plan.keys[0].permits()).run(self.inside(self.body())).await,
            Style::Once => lock.once(ONCE_WINDOW).run(self.inside(self.once_body())).await,
            Style::Replay => lock.once(ONCE_WINDOW).replay().run(self.inside(self.once_body())).await,
            Style::MinHold => lock.min_hold(MIN_HOLD).run(self.inside(self.body())).await,
            Style::MaxHold if self.plan.overstay.is_some() => {
                self.guarded(lock.max_hold(MAX_HOLD).acquire().await?).await
            }
            Style::MaxHold => lock.max_hold(MAX_HOLD).run(self.inside(self.body())).await,
            Style::Nested => lock.run(self.inside(self.nested_body(locker, random))).await,
            Style::FinishOnLoss => lock.on_lost(OnLost::Finish).run(self.inside(self.unstoppable_body())).await,
            Style::Guard => self.guarded(lock.acquire().await?).await,
            Style::Blocking => {
                let call = self.clone();
                let blocking = tokio::task::spawn_blocking(move || lock.run_blocking(|| call.blocking_body()));
                blocking.await.expect("a blocking call does not panic")
            }
        }
    }

    pub(crate) fn timed<K>(&self, lock: Lock<K>) -> Lock<K> {
        let lock = lock.ttl(self.plan.ttl);
        match self.plan.wait {
            Some(wait) => lock.wait(wait),
            None => lock.wait_forever(),
        }
    }

    pub(crate) fn outcome(&self, result: Result<CallId, Stop>) -> Outcome {
        if let Err(Stop::Lock(error)) = &result {
            self.host.note(self.id, Step::Failed(error));
        }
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
                // A server that evicts refuses thousands of `once` calls, which the checker expects.
                if !(self.plan.style.is_once() && error.to_string().contains("evict")) {
                    eprintln!("call {:?}: {error}", self.id);
                }
                Outcome::Invalid
            }
        }
    }
}
