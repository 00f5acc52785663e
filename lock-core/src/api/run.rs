//! Running a user's body under a lock: acquire, poll while it is held, drop, release.

use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;

use super::kind::Accepts;
use super::plan::{NotAcquired, Plan};
use crate::LockError;
use crate::call::{Holding, Reentry};
use crate::driver::block_on;
use crate::machine::Ending;

/// The part of a call that does not depend on its body's type, and so is compiled once.
/// Acquiring is boxed to keep the caller's future, and a long hold, small.
#[allow(clippy::large_enum_variant, reason = "boxing the hold would cost every call an allocation")]
enum Stage {
    Acquiring(Pin<Box<dyn Future<Output = Result<Holding, NotAcquired>> + Send + Sync>>),
    Held(Holding),
}

impl Stage {
    fn new(plan: Plan) -> Self {
        Self::Acquiring(Box::pin(plan.acquire(Reentry::Allowed)))
    }
}

pin_project! {
    /// The future of a call. It holds the body inline and only once.
    #[must_use = "futures do nothing unless polled"]
    pub struct Run<F: Future, K> {
        // First, so that it is dropped before the lock is given up.
        #[pin]
        body: Option<F>,
        output: Option<F::Output>,
        stage: Stage,
        succeeded: fn(&F::Output) -> bool,
        kind: PhantomData<fn() -> K>,
    }
}

impl<F: Future, K> Run<F, K> {
    pub(super) fn new(plan: Plan, body: F, succeeded: fn(&F::Output) -> bool) -> Self {
        Self { body: Some(body), output: None, stage: Stage::new(plan), succeeded, kind: PhantomData }
    }
}

impl<F: Future, K: Accepts<F::Output>> Future for Run<F, K> {
    type Output = Result<F::Output, LockError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        loop {
            match this.stage {
                Stage::Acquiring(acquiring) => match ready!(acquiring.as_mut().poll(cx)) {
                    Ok(holding) => *this.stage = Stage::Held(holding),
                    Err(refused) => {
                        this.body.set(None);
                        return Poll::Ready(replay::<_, K>(refused));
                    }
                },
                Stage::Held(holding) if this.body.is_some() => {
                    ready!(holding.poll_body(cx, &mut |cx| {
                        if let Some(body) = this.body.as_mut().as_pin_mut() {
                            *this.output = Some(ready!(body.poll(cx)));
                        }
                        Poll::Ready(())
                    }));
                    this.body.set(None);
                    holding.end(this.output.as_ref().map(|output| ending::<_, K>(output, *this.succeeded)));
                }
                Stage::Held(holding) => {
                    ready!(holding.poll_released(cx));
                    return Poll::Ready(holding.result(this.output.take(), *this.succeeded).map_err(LockError::lost));
                }
            }
        }
    }
}

pub(super) fn run_blocking<R, K: Accepts<R>>(
    plan: Plan,
    body: impl FnOnce() -> R,
    succeeded: fn(&R) -> bool,
) -> Result<R, LockError> {
    let mut holding = match block_on(plan.acquire(Reentry::Allowed)) {
        Ok(holding) => holding,
        Err(refused) => return replay::<R, K>(refused),
    };
    let output = holding.enter(body);
    let ending = ending::<R, K>(&output, succeeded);
    block_on(holding.release(ending));
    holding.result(Some(output), succeeded).map_err(LockError::lost)
}

fn ending<R, K: Accepts<R>>(output: &R, succeeded: fn(&R) -> bool) -> Ending {
    if succeeded(output) { Ending::Succeeded(K::encode(output).map(Into::into)) } else { Ending::Unfinished }
}

fn replay<R, K: Accepts<R>>(refused: NotAcquired) -> Result<R, LockError> {
    refused.stored.and_then(|stored| K::decode(&stored)).ok_or(refused.error)
}
