//! Joins the machine to a store. Events go into a key's state; the requests, wake-ups, timers and
//! reports that come out are acted on once the table is unlocked.

mod doubt;
mod exit;
pub(crate) mod report;
mod reporter;
mod system;
mod table;
mod threads;
mod timer;
mod waiters_time;
mod watchdog;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::Notify;

use self::doubt::Doubts;
use self::reporter::Report;
pub(crate) use self::system::System;
pub(crate) use self::table::Timekeeper;
use self::table::{Circumstances, NewTimer, Table};
use self::threads::ForkDetector;
pub(crate) use self::threads::block_on;
pub(crate) use self::timer::Timer;
use self::watchdog::Alarm;
use crate::machine::{Admission, Effects, KeyState, Loss, Refusal, Step};
use crate::store::{
    Answer, Events, Executor, Fault, HashedKey, Lane, Moment, Platform, Request, ServerNews, Source, Stamp, Store,
    WakeUp,
};

/// How long a shutdown waits, after its grace period, for bodies to drop and releases to land.
const SHUTDOWN_PATIENCE: Duration = Duration::from_secs(3);
const SHUTDOWN_POLL: Duration = Duration::from_millis(5);

pub(crate) struct Driver {
    pub store: Box<dyn Store>,
    pub platform: Arc<dyn Platform>,
    this: Weak<Self>,
    table: Table,
    alarm: Alarm,
    doubts: Doubts,
    max_waiters: usize,
    is_stopping: AtomicBool,
    began_stopping: Notify,
    fork: ForkDetector,
}

impl Driver {
    pub fn start<S: Store>(
        platform: Arc<dyn Platform>,
        timekeeper: Timekeeper,
        max_waiters: usize,
        open_store: impl FnOnce(Weak<dyn Events>) -> S,
    ) -> Arc<Self> {
        let driver = Arc::new_cyclic(|this: &Weak<Self>| Self {
            store: Box::new(open_store(this.clone())),
            this: this.clone(),
            table: Table::new(timekeeper, platform.identity().id),
            platform,
            alarm: Alarm::default(),
            doubts: Doubts::new(),
            max_waiters,
            is_stopping: AtomicBool::new(false),
            began_stopping: Notify::new(),
            fork: ForkDetector::new(),
        });
        driver.store.start();
        driver.release_before_this_thread_ends();
        if timekeeper == Timekeeper::Watchdog {
            driver.platform.spawn(Executor::Library, Box::pin(watchdog::run(driver.clone())));
        }
        driver
    }

    pub fn key(&self, text: Arc<str>) -> HashedKey {
        self.table.key(text)
    }

    /// Whether a fork has copied this driver without its watchdog. The copy must touch nothing: its
    /// holds and connections are the parent's, and its mutexes may be locked for ever.
    pub fn is_forked(&self) -> bool {
        self.table.timekeeper == Timekeeper::Watchdog && self.fork.has_forked()
    }

    pub fn refuse_if_forked(&self) -> Result<(), Fault> {
        if self.is_forked() {
            return Err(Fault::lasting(
                "this locker was made before a fork, which left its thread and connections with the parent; \
                 connect after the fork",
            ));
        }
        Ok(())
    }

    /// Applies one event to a key's state, and acts on what follows from it.
    pub fn apply<R>(
        &self,
        key: &HashedKey,
        lane: Lane,
        now: Stamp,
        event: impl FnOnce(&mut KeyState, &mut Step<'_>) -> R,
    ) -> R {
        let mut effects = Effects::default();
        let result = self.step(key, now.at, &mut effects, event);
        self.act(&mut effects, lane, now);
        result
    }

    fn apply_to_all(&self, event: impl Fn(&mut KeyState, &mut Step<'_>)) {
        for key in self.table.keys() {
            self.apply(&key, Lane::Library, self.stamp(), &event);
        }
    }

    fn step<R>(
        &self,
        key: &HashedKey,
        now: Moment,
        effects: &mut Effects,
        event: impl FnOnce(&mut KeyState, &mut Step<'_>) -> R,
    ) -> R {
        let circumstances = || Circumstances { now, generation: self.doubts.generation(), admission: self.admission() };
        let (result, new_timer) = self.table.apply(key, circumstances, effects, event);
        match new_timer {
            Some(NewTimer::Watchdogs(due)) => self.alarm.ring_by(due),
            Some(NewTimer::Waiters(timer)) => self.back_up_first_waiter(key, &timer, now),
            None => {}
        }
        result
    }

    fn admission(&self) -> Admission {
        if self.is_stopping.load(Ordering::SeqCst) {
            Admission::Closed
        } else {
            Admission::Open { max_waiters: self.max_waiters }
        }
    }

    fn act(&self, effects: &mut Effects, lane: Lane, now: Stamp) {
        // A loop, since answers given on the spot lead to further requests.
        while !effects.requests.is_empty() {
            if let Some((request, answer)) = self.store.send(effects.requests.remove(0), lane, now) {
                self.step(&request.key, now.at, effects, |state, step| state.on_answer(&request, answer, step));
            }
        }
        for waker in effects.wakers.drain(..) {
            // A waker is the caller's code, and this may be the thread that renews.
            report::shielded(|| waker.wake());
        }
        for notice in effects.notices.drain(..) {
            reporter::post(Report::Hold(notice));
        }
    }

    /// Resolves once a shutdown has begun.
    pub async fn stopping(&self) {
        let notified = self.began_stopping.notified();
        if !self.is_stopping.load(Ordering::SeqCst) {
            notified.await;
        }
    }

    pub async fn shut_down(&self, grace: Duration) {
        if self.is_forked() {
            return;
        }
        self.is_stopping.store(true, Ordering::SeqCst);
        self.apply_to_all(|state, step| state.refuse_waiters(&Refusal::ShuttingDown, step));
        self.began_stopping.notify_waiters();
        self.wait_until(|state| !state.is_held(), grace).await;
        self.apply_to_all(|state, step| state.lose_all(Loss::Shutdown, step));
        self.wait_until(KeyState::is_drained, SHUTDOWN_PATIENCE).await;
    }

    async fn wait_until(&self, is_done: fn(&KeyState) -> bool, patience: Duration) {
        let platform = &self.platform;
        let latest = platform.now() + patience;
        while !self.table.all(is_done) && platform.now() < latest {
            platform.sleep_until(latest.min(platform.now() + SHUTDOWN_POLL)).await;
        }
    }
}

impl Events for Driver {
    fn stamp(&self) -> Stamp {
        let (stamp, began_doubt) = self.doubts.stamp(|| self.platform.now());
        if began_doubt {
            self.alarm.ring_by(stamp.at);
        }
        stamp
    }

    fn answer(&self, request: &Request, answer: Answer, lane: Lane, now: Stamp) {
        self.apply(&request.key, lane, now, |state, step| state.on_answer(request, answer, step));
    }

    fn wake_up(&self, key: Arc<str>, wake_up: WakeUp, lane: Lane) {
        self.apply(&self.key(key), lane, self.stamp(), |state, step| state.on_wake_up(wake_up, step));
    }

    fn wake_all(&self) {
        self.apply_to_all(|state, _| state.may_be_free());
    }

    fn release_again(&self, release: &Request) {
        self.apply(&release.key, Lane::Library, self.stamp(), |state, step| state.release_again(release, step));
    }

    fn doubt(&self) {
        self.doubts.begin();
        self.alarm.ring_by(self.platform.now());
    }

    fn doubt_at(&self, source: Source, time: Moment) {
        self.doubts.schedule(source, time);
    }

    fn may_hold(&self, is_wanted: &dyn Fn(&str) -> bool) -> bool {
        !self.table.all(|state| !(state.may_hold() && is_wanted(&state.key().text)))
    }

    fn report(&self, server: String, news: ServerNews) {
        reporter::post(Report::Server(server, news));
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.store.close();
    }
}
