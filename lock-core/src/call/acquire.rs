//! Getting all of a call's keys, in sorted order, within its `wait`.

use std::future::poll_fn;
use std::pin::pin;

use std::task::Poll;
use std::time::Duration;

use futures_util::future::{Either, select};
use smallvec::SmallVec;
use tracing::Instrument;

use super::holding::{Holding, Seats};
use super::turn::turn;
use super::{Plan, reentry};
use crate::clock::Timer;
use crate::engine::Store;
use crate::lease::{Lease, Part, Watcher};
use crate::observe::Site;
use crate::store::{Fault, IfBusy, Lane, Stamp, Stored};
use crate::table::{Ending, Refusal, Standing};
use crate::terms::Terms;
use crate::timing::{self, Moment};
use crate::{Key, LockError, Locker, context};

const MAX_KEYS: usize = 1024;
/// While keys turn out to be free, each round trip tries this many times more of them.
const WINDOW_GROWTH: usize = 8;

/// Whether a call may go in on a key that an enclosing call holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reentry {
    Allowed,
    Never,
}

/// Why the body will not start, with the result to replay if there is one.
pub(crate) struct Denial {
    pub error: LockError,
    pub stored: Stored,
}

impl From<LockError> for Denial {
    fn from(error: LockError) -> Self {
        Self { error, stored: None }
    }
}

fn deny(refusal: Refusal, key: &str) -> Denial {
    let busy = |cause| LockError::Busy { key: key.to_owned(), cause };
    match refusal {
        Refusal::Busy => busy("it stayed taken for the whole wait".to_owned()),
        Refusal::TooManyWaiters(limit) => busy(format!("{limit} calls already wait for it (max_waiters)")),
        Refusal::Failed(fault) => LockError::from(fault).about(key),
        Refusal::OtherPermits(theirs) => {
            LockError::invalid(format!("its holders use permits = {theirs}; every caller must name the same number"))
                .about(key)
        }
        Refusal::ShuttingDown => LockError::ShuttingDown,
        Refusal::Done(stored) => return Denial { error: LockError::AlreadyDone { key: key.to_owned() }, stored },
    }
    .into()
}

pub(crate) async fn acquire(mut plan: Plan, reentry: Reentry) -> Result<Holding, Denial> {
    let site = Site { function: plan.function, template: plan.keys.first().map_or("", |key| key.template) };
    let (locker, first) = prepare(&mut plan).inspect_err(|error| site.refused(error, Duration::ZERO))?;
    let engine = locker.engine;
    if let Store::Redis(store) = &engine.store
        && !store.is_ready()
    {
        Box::pin(store.ready()).await;
    }
    let asked = engine.stamp();
    let mut attempt = Attempt {
        keys: &plan.keys,
        first,
        terms: plan.terms,
        site,
        give_up_at: asked.at + plan.wait,
        time: asked,
        enclosing: context::current().filter(|_| reentry == Reentry::Allowed),
        seats: Seats::new(engine),
    };
    let key = &plan.keys[first].text;
    let result = {
        let lease = pin!(attempt.lease());
        lease.instrument(site.wait_span(key)).await
    };
    match result {
        Ok(lease) => {
            let span = site.acquired(key, lease.token(), attempt.time.at - asked.at);
            Ok(Holding::new(lease, attempt.seats, site, span, plan.on_lost, attempt.time.at))
        }
        Err(denial) => {
            let time = attempt.seats.engine.stamp();
            attempt.seats.leave(&Ending::Unused, Lane::Caller, time);
            if !matches!(denial.error, LockError::Unavailable { .. }) {
                poll_fn(|cx| attempt.seats.poll_released(cx, |_| {})).await;
            }
            site.refused(&denial.error, time.at - asked.at);
            Err(denial)
        }
    }
}

/// Checks the plan and sorts its keys. Returns the locker, and where the first key written went.
fn prepare(plan: &mut Plan) -> Result<(Locker, usize), LockError> {
    if plan.keys.is_empty() {
        return Err(LockError::invalid("there are no keys to lock; is a collection empty?"));
    }
    plan.keys.iter().try_for_each(Key::validate)?;
    let mut first = 0;
    if plan.keys.len() > 1 {
        let written_first = plan.keys[0].text.clone();
        plan.keys.sort_unstable_by(|a, b| a.text.cmp(&b.text));
        plan.keys.dedup();
        first = plan.keys.partition_point(|key| key.text < written_first);
    }
    let subject = &plan.keys[first].text;
    let invalid = |cause| LockError::invalid(cause).about(subject);
    if plan.keys.len() > MAX_KEYS {
        return Err(invalid(format!("a call takes at most {MAX_KEYS} keys, not {}", plan.keys.len())));
    }
    plan.terms.validate().map_err(invalid)?;
    let locker = plan.locker.take().map_or_else(Locker::current, Ok).map_err(|error| error.about(subject))?;
    Ok((locker, first))
}

struct Attempt<'a> {
    keys: &'a [Key],
    first: usize,
    terms: Terms,
    site: Site,
    give_up_at: Moment,
    /// Read anew after each wait. The check before the body is polled reads the clock itself.
    time: Stamp,
    enclosing: Option<Lease>,
    seats: Seats,
}

impl Attempt<'_> {
    /// A lease that a body may start on. A key lost on the way there means starting over.
    async fn lease(&mut self) -> Result<Lease, Denial> {
        loop {
            let parts = self.take_keys().await?;
            let lease = Lease::new(self.seats.engine.clone(), parts, self.first as u16, self.enclosing.clone());
            let (standing, seat) = lease.standing(self.time);
            let key = &seat.key.text;
            let standing = match standing {
                Standing::InDoubt { .. } => Box::pin(self.settled(&lease)).await,
                standing => standing,
            };
            let cause = match standing {
                Standing::Held { .. } => {
                    self.limit_hold(&lease);
                    return Ok(lease);
                }
                Standing::InDoubt { .. } => "the connection broke just after the lock was granted".to_owned(),
                Standing::Lost(loss) => format!("the lock was lost as soon as it was taken: {loss}"),
            };
            if self.give_up_at <= self.time.at || self.held_by_enclosing_call(key).is_some() {
                return Err(deny(Refusal::Failed(Fault::passing(cause)), key));
            }
            self.seats.leave_from(0, &Ending::Unused, Lane::Caller, self.time);
            self.seats.seats.clear();
            self.seats.passes.clear();
        }
    }

    /// Waits for a doubt to end, for a little longer than `wait` if need be.
    async fn settled(&mut self, lease: &Lease) -> Standing {
        let (mut watcher, mut timer) = (Watcher::new(lease.clone()), Timer::default());
        let (clock, until) = (self.seats.engine.clock, self.give_up_at.max(self.time.at + timing::SILENCE));
        let standing = poll_fn(|cx| match watcher.poll(cx) {
            doubt @ Standing::InDoubt { .. } => timer.poll(clock, until, cx).map(|()| doubt),
            settled => Poll::Ready(settled),
        })
        .await;
        self.time = self.seats.engine.stamp();
        standing
    }

    fn limit_hold(&self, lease: &Lease) {
        let Some(ends_at) = self.terms.max_hold.map(|most| self.time.at + most.get()) else { return };
        lease.end_at(ends_at);
        for seat in self.seats.seats.iter().filter(|seat| !seat.has_left()) {
            self.seats
                .engine
                .apply(&seat.key, Lane::Caller, self.time, |entry, step| entry.limit_hold(seat, ends_at, step));
        }
    }

    fn held_by_enclosing_call(&self, key: &str) -> Option<&Part> {
        self.enclosing.as_ref()?.part(key, Some(&self.seats.engine))
    }

    /// Only ever waits for a key while holding none that sorts after it, so calls cannot
    /// deadlock. Between waits it tries a window of keys at once, keeping those up to the
    /// first that is taken.
    async fn take_keys(&mut self) -> Result<SmallVec<[Part; 1]>, Denial> {
        for key in self.keys {
            if let Some(held) = self.held_by_enclosing_call(&key.text) {
                reentry::check(&self.terms, held.mode).map_err(|error| error.about(&key.text))?;
            }
        }
        // The first key alone, so that the call takes its place in that queue at once.
        let (mut parts, mut window) = (SmallVec::with_capacity(self.keys.len()), 1);
        while let rest @ [next, ..] = &self.keys[parts.len()..] {
            let count =
                rest.iter().take(window).take_while(|key| self.held_by_enclosing_call(&key.text).is_none()).count();
            if count == 0 {
                parts.push(Box::pin(self.reenter(next)).await?);
                self.time = self.seats.engine.stamp();
                continue;
            }
            let first_seat = self.seats.seats.len();
            let if_busy = if count == 1 && self.time.at < self.give_up_at { IfBusy::Queue } else { IfBusy::GiveUp };
            rest[..count].iter().for_each(|key| self.join(key, if_busy));
            window = (window * WINDOW_GROWTH).min(MAX_KEYS);
            for index in first_seat..first_seat + count {
                let seat = &self.seats.seats[index];
                let give_up_at = if if_busy == IfBusy::Queue { self.give_up_at } else { Moment::NEVER };
                match turn(&self.seats.engine, seat, give_up_at, &mut self.time).await {
                    Ok(token) => parts.push(Part::new(seat.clone(), self.terms.mode, token)),
                    Err(refusal) if count == 1 => return Err(deny(refusal, &seat.key.text)),
                    Err(refusal @ Refusal::Failed(_)) if self.give_up_at <= self.time.at => {
                        return Err(deny(refusal, &seat.key.text));
                    }
                    Err(_) => {
                        self.seats.leave_from(index, &Ending::Unused, Lane::Caller, self.seats.engine.stamp());
                        window = 1;
                        break;
                    }
                }
            }
        }
        Ok(parts)
    }

    fn join(&mut self, key: &Key, if_busy: IfBusy) {
        let Seats { engine, seats, .. } = &mut self.seats;
        engine.apply(&engine.table.key(key.text.clone()), Lane::Caller, self.time, |entry, step| {
            let seat = entry.seat(self.terms, self.site, if_busy, step);
            entry.join(&seat, step);
            seats.push(seat);
        });
    }

    async fn reenter(&mut self, key: &Key) -> Result<Part, Denial> {
        let (engine, mode) = (&self.seats.engine, self.terms.mode);
        let busy = || deny(Refusal::Busy, &key.text);
        let held = self.held_by_enclosing_call(&key.text).ok_or_else(busy)?;
        let pass = match held.gate.try_pass(mode) {
            Some(pass) => Some(pass),
            None => {
                let (timeout, stopped) = (pin!(engine.clock.sleep_until(self.give_up_at)), pin!(engine.stopped()));
                match select(pin!(held.gate.pass(mode)), select(timeout, stopped)).await {
                    Either::Left((pass, _)) => pass,
                    Either::Right((Either::Left(_), _)) => None,
                    Either::Right((Either::Right(_), _)) => return Err(LockError::ShuttingDown.into()),
                }
            }
        };
        let part = held.nested(mode);
        self.seats.passes.push(pass.ok_or_else(busy)?);
        Ok(part)
    }
}
