//! A call's hold on its keys, from the first seat that it takes to its last release.

use std::sync::Arc;
use std::task::{Context, Poll};

use smallvec::SmallVec;
use thin_vec::ThinVec;
use tracing::Span;

use super::reentry::Pass;
use crate::engine::Engine;
use crate::lease::{Lease, Watcher};
use crate::observe::{Outcome, Site};
use crate::store::{Lane, Stamp};
use crate::table::{Ending, Loss, Seat, Standing};
use crate::timing::Moment;
use crate::{LockError, OnLost, context};

#[derive(Clone, Copy, Debug)]
enum Progress {
    Acquiring,
    Running,
    Left,
}

/// The seats that a call has taken. Dropping them gives each one up.
pub(super) struct Seats {
    pub engine: Arc<Engine>,
    pub seats: SmallVec<[Arc<Seat>; 1]>,
    /// For the keys that an enclosing call holds.
    pub passes: ThinVec<Pass>,
    progress: Progress,
}

impl Seats {
    pub fn new(engine: Arc<Engine>) -> Self {
        Self { engine, seats: SmallVec::new(), passes: ThinVec::new(), progress: Progress::Acquiring }
    }

    pub fn leave_from(&self, first: usize, ending: &Ending, lane: Lane, time: Stamp) {
        for seat in self.seats.iter().skip(first) {
            self.engine.apply(&seat.key, lane, time, |entry, step| entry.leave(seat, ending, step));
        }
    }

    pub fn leave(&mut self, ending: &Ending, lane: Lane, time: Stamp) {
        self.progress = Progress::Left;
        self.leave_from(0, ending, lane, time);
        self.passes.clear();
    }

    /// Waits until every release has been answered, telling `on_gone` of any hold that was missing.
    pub fn poll_released(&mut self, cx: &mut Context<'_>, mut on_gone: impl FnMut(&Arc<Seat>)) -> Poll<()> {
        while let Some(seat) = self.seats.last() {
            match seat.poll_released(cx.waker()) {
                None => return Poll::Pending,
                Some(true) => on_gone(seat),
                Some(false) => {}
            }
            self.seats.pop();
        }
        Poll::Ready(())
    }
}

impl Drop for Seats {
    fn drop(&mut self) {
        let ending = match self.progress {
            Progress::Acquiring => Ending::Unused,
            Progress::Running => Ending::Unfinished,
            Progress::Left => return,
        };
        // The caller's runtime may be the very thing that is being dropped.
        self.leave(&ending, Lane::Home, self.engine.stamp());
    }
}

/// A call that has its lock.
pub(crate) struct Holding {
    watcher: Watcher,
    seats: Seats,
    site: Site,
    /// `None` unless a subscriber wants it.
    span: Option<Box<Span>>,
    on_lost: OnLost,
    started_at: Moment,
    ended_at: Option<Moment>,
    outcome: Outcome,
    lost_seat: Option<Arc<Seat>>,
}

impl Holding {
    pub(super) fn new(
        lease: Lease,
        mut seats: Seats,
        site: Site,
        span: Span,
        on_lost: OnLost,
        started_at: Moment,
    ) -> Self {
        seats.progress = Progress::Running;
        let (watcher, span) = (Watcher::new(lease), (!span.is_disabled()).then(|| Box::new(span)));
        Self {
            watcher,
            seats,
            site,
            span,
            on_lost,
            started_at,
            ended_at: None,
            outcome: Outcome::Dropped,
            lost_seat: None,
        }
    }

    pub fn lease(&self) -> &Lease {
        &self.watcher.lease
    }

    /// Runs code as the body: it sees the lease, and its nested calls re-enter.
    pub fn enter<R>(&self, body: impl FnOnce() -> R) -> R {
        let _span = self.span.as_deref().map(Span::enter);
        context::with_lease(self.lease(), body)
    }

    /// Polls the body if the lease allows. Ready when the body is, or when it must be dropped.
    pub fn poll_body(&mut self, cx: &mut Context<'_>, body: &mut dyn FnMut(&mut Context<'_>) -> Poll<()>) -> Poll<()> {
        if self.on_lost == OnLost::Finish {
            return self.enter(|| body(cx));
        }
        loop {
            let may_run = matches!(self.lease().standing(self.seats.engine.stamp()).0, Standing::Held { .. });
            if may_run && self.enter(|| body(cx)).is_ready() {
                return Poll::Ready(());
            }
            match self.watcher.poll(cx) {
                Standing::Lost(_) => return Poll::Ready(()),
                // Confirmed since the check above, so no wake-up is coming.
                Standing::Held { .. } if !may_run => {}
                _ => return Poll::Pending,
            }
        }
    }

    /// Gives up the lock. `ending` is `None` if the body was dropped because of a loss.
    pub fn end(&mut self, ending: Option<Ending>) {
        let time = self.seats.engine.stamp();
        self.outcome = match (&ending, self.lease().standing(time)) {
            (_, (Standing::Lost(loss), seat)) => {
                self.lost_seat = Some(seat.clone());
                Outcome::Lost(loss)
            }
            (None, _) => Outcome::Lost(Loss::Expired),
            (Some(Ending::Succeeded(_)), _) => Outcome::Succeeded,
            (Some(_), _) => Outcome::Failed,
        };
        if matches!(ending, Some(Ending::Unfinished)) {
            // The body's own error always passes through.
            self.on_lost = OnLost::Finish;
        }
        self.ended_at = Some(time.at);
        self.watcher.end_lease();
        self.seats.leave(&ending.unwrap_or(Ending::Unfinished), Lane::Caller, time);
    }

    pub fn poll_released(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        // Redis is not answering and the key is about to expire: waiting would only delay the news.
        if matches!(self.outcome, Outcome::Lost(Loss::Expired)) {
            return Poll::Ready(());
        }
        self.seats.poll_released(cx, |seat| {
            if !matches!(self.outcome, Outcome::Lost(_)) {
                (self.outcome, self.lost_seat) = (Outcome::Lost(Loss::Gone), Some(seat.clone()));
            }
        })
    }

    pub async fn release(&mut self, ending: Ending) {
        self.end(Some(ending));
        std::future::poll_fn(|cx| self.poll_released(cx)).await;
    }

    /// What the call returns, given what the body did.
    pub fn verdict<R>(&self, output: Option<R>) -> Result<R, LockError> {
        match (output, self.outcome) {
            (Some(_), Outcome::Lost(loss)) if self.on_lost == OnLost::Cancel => Err(self.lost(loss, true)),
            (Some(output), _) => Ok(output),
            (None, Outcome::Lost(loss)) => Err(self.lost(loss, false)),
            (None, _) => Err(self.lost(Loss::Ended, true)),
        }
    }

    fn lost(&self, loss: Loss, finished: bool) -> LockError {
        LockError::Lost { key: self.subject().to_owned(), finished, cause: loss.to_string() }
    }

    fn subject(&self) -> &str {
        &self.lost_seat.as_ref().unwrap_or(self.lease().first_seat()).key.text
    }
}

impl Drop for Holding {
    fn drop(&mut self) {
        let ended_at = self.ended_at.unwrap_or_else(|| {
            self.watcher.end_lease();
            self.seats.engine.clock.now()
        });
        self.site.ended(self.subject(), self.outcome, ended_at - self.started_at);
    }
}
