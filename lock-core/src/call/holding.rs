//! A call that has its lock: running its body, and ending.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::frame::Frame;
use super::seats::Seats;
use super::watcher::Watcher;
use crate::driver::report::{self, CallSpan, Outcome};
use crate::machine::{Ending, LeaseState, Loss, Seat, Site};
use crate::store::{Events, Lane, Moment, OnLost};

/// The lease ended while the body ran.
pub(crate) struct Lost {
    pub key: Arc<str>,
    pub loss: Loss,
    /// Whether the body ran to its end.
    pub finished: bool,
}

pub(crate) struct Holding {
    watcher: Watcher,
    seats: Seats,
    site: Site,
    span: CallSpan,
    on_lost: OnLost,
    started_at: Moment,
    ended_at: Option<Moment>,
    outcome: Outcome,
    lost_seat: Option<Arc<Seat>>,
}

impl Holding {
    pub(super) fn new(
        frame: Arc<Frame>,
        mut seats: Seats,
        site: Site,
        span: CallSpan,
        on_lost: OnLost,
        started_at: Moment,
    ) -> Self {
        seats.start_body();
        Self {
            watcher: Watcher::new(frame),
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

    pub fn frame(&self) -> &Arc<Frame> {
        &self.watcher.frame
    }

    /// Runs code as the body: it sees the lease, and its nested calls re-enter.
    pub fn enter<R>(&self, body: impl FnOnce() -> R) -> R {
        self.span.in_scope(|| self.frame().enter(body))
    }

    /// Polls the body if the lease allows. Ready when the body is, or when it must be dropped.
    pub fn poll_body(&mut self, cx: &mut Context<'_>, body: &mut dyn FnMut(&mut Context<'_>) -> Poll<()>) -> Poll<()> {
        if self.on_lost == OnLost::Finish {
            return self.enter(|| body(cx));
        }
        loop {
            // The span is entered first, since a slow subscriber must not come between the check and the body.
            let polled = self.enter(|| self.is_held().then(|| body(cx)));
            if polled == Some(Poll::Ready(())) {
                return Poll::Ready(());
            }
            match self.watcher.poll(cx) {
                LeaseState::Lost(_) => return Poll::Ready(()),
                // Confirmed since the check above, so no wake-up is coming.
                LeaseState::Held { .. } if polled.is_none() => {}
                LeaseState::Held { .. } | LeaseState::InDoubt { .. } => return Poll::Pending,
            }
        }
    }

    fn is_held(&self) -> bool {
        matches!(self.frame().state(self.seats.driver.stamp()), LeaseState::Held { .. })
    }

    /// Gives up the lock. `ending` is `None` if the body was dropped because of a loss.
    pub fn end(&mut self, ending: Option<Ending>) {
        let now = self.seats.driver.stamp();
        let (state, seat) = self.watcher.frame.worst_state(now, None);
        self.outcome = match (state, &ending) {
            (LeaseState::Lost(loss), _) => {
                self.lost_seat = Some(seat.clone());
                Outcome::Lost(loss)
            }
            // A renewal was answered just as its deadline was seen to pass.
            (_, None) => Outcome::Lost(Loss::Expired),
            (_, Some(Ending::Succeeded(_))) => Outcome::Succeeded,
            (_, Some(_)) => Outcome::Failed,
        };
        self.end_lease(now.at);
        self.seats.leave(&ending.unwrap_or(Ending::Unfinished), Lane::Caller, now);
    }

    fn end_lease(&mut self, now: Moment) -> Moment {
        self.watcher.stop();
        self.frame().end();
        *self.ended_at.insert(now)
    }

    pub fn poll_released(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        // The store is not answering and the key is about to expire: waiting would only delay the news.
        if matches!(self.outcome, Outcome::Lost(Loss::Expired)) {
            return Poll::Ready(());
        }
        self.seats.poll_released(cx, |seat| {
            if !matches!(self.outcome, Outcome::Lost(_)) {
                self.outcome = Outcome::Lost(Loss::Gone);
                self.lost_seat = Some(seat.clone());
            }
        })
    }

    pub async fn release(&mut self, ending: Ending) {
        self.end(Some(ending));
        poll_fn(|cx| self.poll_released(cx)).await;
    }

    /// What the call returns, given what the body did. A loss replaces a success, but never the body's own error.
    pub fn result<R>(&self, output: Option<R>, succeeded: fn(&R) -> bool) -> Result<R, Lost> {
        let lost = |loss, finished| Lost { key: self.subject().clone(), loss, finished };
        match (output, self.outcome) {
            (Some(output), Outcome::Lost(loss)) if self.on_lost == OnLost::Cancel && succeeded(&output) => {
                Err(lost(loss, true))
            }
            (Some(output), _) => Ok(output),
            (None, Outcome::Lost(loss)) => Err(lost(loss, false)),
            // It was polled again after it had returned.
            (None, _) => Err(lost(Loss::Ended, true)),
        }
    }

    /// The key that errors and reports name.
    fn subject(&self) -> &Arc<str> {
        &self.lost_seat.as_ref().unwrap_or(self.frame().first_seat()).key.text
    }
}

impl Drop for Holding {
    fn drop(&mut self) {
        let ended_at = self.ended_at.unwrap_or_else(|| self.end_lease(self.seats.driver.platform.now()));
        // First, so that a slow subscriber does not keep the key taken.
        self.seats.leave_if_dropped();
        report::ended(self.site, self.subject(), self.outcome, ended_at - self.started_at);
    }
}
