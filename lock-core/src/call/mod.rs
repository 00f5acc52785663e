//! Running a body under a lease: acquire, poll while it is held, drop, release.

mod acquire;
mod holding;
mod reentry;
mod turn;

use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use pin_project_lite::pin_project;
use smallvec::SmallVec;

pub(crate) use self::acquire::{Denial, Reentry, acquire};
pub(crate) use self::holding::Holding;
pub(crate) use self::reentry::Gate;
use crate::kind::Accepts;
use crate::table::Ending;
use crate::terms::Terms;
use crate::{Key, LockError, Locker, OnLost, home};

/// All that a call asks for.
#[derive(Debug)]
pub(crate) struct Plan {
    /// `None` for whichever locker is current when the call starts.
    pub locker: Option<Locker>,
    pub keys: SmallVec<[Key; 1]>,
    pub terms: Terms,
    pub wait: Duration,
    pub on_lost: OnLost,
    pub function: &'static str,
}

impl Plan {
    pub fn new(locker: Option<Locker>, keys: SmallVec<[Key; 1]>) -> Self {
        let (wait, function) = (Duration::from_secs(3), "(explicit)");
        Self { locker, keys, terms: Terms::default(), wait, on_lost: OnLost::Cancel, function }
    }
}

/// The part of a call that does not depend on its body's type, and so is compiled once.
/// Acquiring is boxed to keep the caller's future, and a long hold, small.
#[allow(clippy::large_enum_variant, reason = "boxing the hold would cost every call an allocation")]
enum Stage {
    Acquiring(Pin<Box<dyn Future<Output = Result<Holding, Denial>> + Send + Sync>>),
    Held(Holding),
}

impl Stage {
    fn new(plan: Plan) -> Self {
        Self::Acquiring(Box::pin(acquire(plan, Reentry::Allowed)))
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
    pub(crate) fn new(plan: Plan, body: F, succeeded: fn(&F::Output) -> bool) -> Self {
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
                    Err(denial) => {
                        this.body.set(None);
                        return Poll::Ready(replay::<_, K>(denial));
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
                    return holding.poll_released(cx).map(|()| holding.verdict(this.output.take()));
                }
            }
        }
    }
}

pub(crate) fn run_blocking<R, K: Accepts<R>>(
    plan: Plan,
    body: impl FnOnce() -> R,
    succeeded: fn(&R) -> bool,
) -> Result<R, LockError> {
    let mut holding = match home::block_on(acquire(plan, Reentry::Allowed))? {
        Ok(holding) => holding,
        Err(denial) => return replay::<R, K>(denial),
    };
    let output = holding.enter(body);
    let ending = ending::<R, K>(&output, succeeded);
    home::block_on(holding.release(ending))?;
    holding.verdict(Some(output))
}

fn ending<R, K: Accepts<R>>(output: &R, succeeded: fn(&R) -> bool) -> Ending {
    if succeeded(output) { Ending::Succeeded(K::encode(output).map(Into::into)) } else { Ending::Unfinished }
}

fn replay<R, K: Accepts<R>>(denial: Denial) -> Result<R, LockError> {
    denial.stored.and_then(|stored| K::decode(&stored)).ok_or(denial.error)
}
