//! Getting all of a call's keys, in sorted order, within its `wait`.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_util::future::{Either, select};
use smallvec::SmallVec;

use super::frame::{Frame, HeldKey};
use super::holding::Holding;
use super::reentry;
use super::seats::Seats;
use super::wait::wait;
use super::watcher::Watcher;
use crate::driver::{Driver, Timer, report};
use crate::machine::{Ending, LeaseState, Patience, Refusal, Site};
use crate::store::{Events, Fault, Lane, Moment, OnLost, SILENCE, Stamp, Terms};

pub(crate) const MAX_KEYS: usize = 1024;
/// While keys turn out to be free, each round trip tries this many times more of them.
const WINDOW_GROWTH: usize = 8;

/// All that a call asks for, checked.
pub(crate) struct Order {
    /// Sorted and distinct: from 1 to `MAX_KEYS`.
    pub keys: SmallVec<Arc<str>, 1>,
    /// Where in `keys` the first key written is.
    pub first: usize,
    pub terms: Terms,
    pub wait: Duration,
    pub on_lost: OnLost,
    pub reentry: Reentry,
    pub site: Site,
}

/// Whether a call may go in on a key that an enclosing call holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reentry {
    Allowed,
    Never,
}

/// Why the body will not start.
pub(crate) struct Denial {
    pub key: Arc<str>,
    pub refusal: Refusal,
    pub waited: Duration,
}

pub(crate) async fn acquire(driver: Arc<Driver>, order: &Order) -> Result<Holding, Denial> {
    let first_key = &order.keys[order.first];
    if let Err(fault) = driver.refuse_if_forked() {
        return Err(Denial { key: first_key.clone(), refusal: Refusal::Failed(fault), waited: Duration::ZERO });
    }
    if let Some(starting) = driver.store.starting() {
        starting.await;
    }
    let began = driver.stamp();
    let mut attempt = Attempt {
        order,
        began_at: began.at,
        now: began,
        enclosing: Frame::current().filter(|_| order.reentry == Reentry::Allowed),
        seats: Seats::new(driver),
    };
    let result = {
        let span = report::waiting(order.site, first_key);
        let mut lease = pin!(attempt.get_lease());
        poll_fn(|cx| span.in_scope(|| lease.as_mut().poll(cx))).await
    };
    match result {
        Ok(frame) => {
            let span = report::acquired(order.site, first_key, frame.token(), attempt.now.at - began.at);
            attempt.start_max_hold(&frame);
            Ok(Holding::new(frame, attempt.seats, order.site, span, order.on_lost, attempt.now.at))
        }
        Err(denial) => {
            let now = attempt.seats.driver.stamp();
            attempt.seats.leave(&Ending::Unused, Lane::Caller, now);
            let is_unreachable = matches!(denial.refusal, Refusal::Failed(Fault::Passing(_) | Fault::Rerouted));
            if !is_unreachable {
                poll_fn(|cx| attempt.seats.poll_released(cx, |_| {})).await;
            }
            Err(denial)
        }
    }
}

struct Attempt<'a> {
    order: &'a Order,
    began_at: Moment,
    /// Read anew after each wait. The check before the body is polled reads the clock itself.
    now: Stamp,
    enclosing: Option<Arc<Frame>>,
    seats: Seats,
}

impl Attempt<'_> {
    fn give_up_at(&self) -> Moment {
        self.began_at + self.order.wait
    }

    fn is_out_of_time(&self) -> bool {
        self.give_up_at() <= self.now.at
    }

    fn denial(&self, key: &Arc<str>, refusal: Refusal) -> Denial {
        Denial { key: key.clone(), refusal, waited: self.seats.driver.platform.now() - self.began_at }
    }

    fn held_by_enclosing_call(&self, key: &str) -> Option<&HeldKey> {
        self.enclosing.as_ref()?.find(key, &self.seats.driver)
    }

    /// A lease that a body may start on. A key lost on the way there means starting over.
    async fn get_lease(&mut self) -> Result<Arc<Frame>, Denial> {
        loop {
            let keys = self.take_keys().await?;
            let frame = Frame::new(self.seats.driver.clone(), keys, self.order.first as u16, self.enclosing.clone());
            let (mut state, seat) = frame.worst_state(self.now, None);
            if matches!(state, LeaseState::InDoubt { .. }) {
                state = Box::pin(self.wait_out_doubt(&frame)).await;
            }
            let cause = match state {
                LeaseState::Held { .. } => return Ok(frame),
                LeaseState::InDoubt { .. } => "the connection broke just after the lock was granted".to_owned(),
                LeaseState::Lost(loss) => format!("the lock was lost as soon as it was taken: {loss}"),
            };
            let is_beyond_retry =
                matches!(state, LeaseState::Lost(_)) && self.held_by_enclosing_call(&seat.key.text).is_some();
            if is_beyond_retry || self.is_out_of_time() {
                return Err(self.denial(&seat.key.text, Refusal::Failed(Fault::passing(cause))));
            }
            self.seats.start_over(self.now);
        }
    }

    /// Waits for a second, whatever `wait` is. After that the keys are better left to others.
    async fn wait_out_doubt(&mut self, frame: &Arc<Frame>) -> LeaseState {
        let until = self.now.at + SILENCE;
        let mut watcher = Watcher::new(frame.clone());
        let mut timer = Timer::default();
        let state = poll_fn(|cx| match watcher.poll(cx) {
            doubt @ LeaseState::InDoubt { .. } => timer.poll(&*frame.driver.platform, until, cx).map(|()| doubt),
            settled => Poll::Ready(settled),
        })
        .await;
        self.now = self.seats.driver.stamp();
        state
    }

    fn start_max_hold(&mut self, frame: &Frame) {
        let Some(most) = self.order.terms.max_hold else { return };
        // The time that a subscriber has just taken is not the body's.
        self.now = self.seats.driver.stamp();
        let ends_at = self.now.at + most.get();
        frame.limit_hold(ends_at);
        for seat in &self.seats.seats {
            frame.driver.apply(&seat.key, Lane::Caller, self.now, |state, step| state.limit_hold(seat, ends_at, step));
        }
    }

    /// Only ever waits for a key while holding none that sorts after it, so calls cannot
    /// deadlock. Between waits it tries a window of keys at once, keeping those up to the
    /// first that is taken.
    async fn take_keys(&mut self) -> Result<SmallVec<HeldKey, 1>, Denial> {
        let Order { keys, terms, .. } = self.order;
        for key in keys {
            if let Some(held) = self.held_by_enclosing_call(key) {
                reentry::check(terms, held.mode).map_err(|fault| self.denial(key, Refusal::Failed(fault)))?;
            }
        }
        let mut taken = SmallVec::with_capacity(keys.len());
        // The first key alone, so that the call takes its place in that queue at once.
        let mut window = 1;
        while let rest @ [next, ..] = &keys[taken.len()..] {
            let count = rest.iter().take(window).take_while(|key| self.held_by_enclosing_call(key).is_none()).count();
            if count == 0 {
                taken.push(Box::pin(self.reenter(next)).await?);
                self.now = self.seats.driver.stamp();
                continue;
            }
            let queues = count == 1 && !self.is_out_of_time();
            let patience = if queues { Patience::Waiting } else { Patience::OneAttempt };
            let give_up_at = if queues { self.give_up_at() } else { Moment::NEVER };
            let first_seat = self.seats.seats.len();
            for key in &rest[..count] {
                self.seats.join(key, *terms, self.order.site, patience, self.now);
            }
            window = (window * WINDOW_GROWTH).min(MAX_KEYS);
            for index in first_seat..first_seat + count {
                let seat = &self.seats.seats[index];
                let refusal = match wait(&self.seats.driver, seat, give_up_at, &mut self.now).await {
                    Ok(token) => {
                        taken.push(HeldKey::new(seat.clone(), terms.mode, token));
                        continue;
                    }
                    Err(refusal) => refusal,
                };
                if count == 1 || matches!(refusal, Refusal::Failed(_)) && self.is_out_of_time() {
                    return Err(self.denial(&seat.key.text, refusal));
                }
                self.seats.give_back(index, self.seats.driver.stamp());
                window = 1;
                break;
            }
        }
        Ok(taken)
    }

    async fn reenter(&mut self, key: &Arc<str>) -> Result<HeldKey, Denial> {
        let driver = &self.seats.driver;
        let mode = self.order.terms.mode;
        let busy = || self.denial(key, Refusal::Busy);
        let held = self.held_by_enclosing_call(key).ok_or_else(busy)?;
        let pass = match held.gate.try_pass(mode) {
            Some(pass) => pass,
            None => {
                let timeout = driver.platform.sleep_until(self.give_up_at());
                match select(pin!(held.gate.pass(mode)), select(timeout, pin!(driver.stopping()))).await {
                    Either::Left((pass, _)) => pass.ok_or_else(busy)?,
                    Either::Right((Either::Left(_), _)) => return Err(busy()),
                    Either::Right((Either::Right(_), _)) => return Err(self.denial(key, Refusal::ShuttingDown)),
                }
            }
        };
        let nested = held.nested(mode);
        self.seats.passes.push(pass);
        Ok(nested)
    }
}
