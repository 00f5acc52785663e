//! A queue of work for one node, and the task on one runtime that carries it.
//!
//! That runtime may be blocked, idle or dropped. The task's future lives in the link, so
//! the watchdog can drop it, and dropping it sends its work to the library's thread.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::mem::take;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures_util::future::{BoxFuture, Either, select};
use futures_util::stream::FuturesUnordered;
use futures_util::task::AtomicWaker;
use futures_util::{FutureExt, StreamExt};
use parking_lot::Mutex;

use super::mailbox::{Inbox, Mailbox};
use super::server::Server;
use super::session::Session;
use super::shared::Shared;
use crate::redis::config::Deployment;
use crate::redis::wire::job::{Job, Query};
use crate::store::{Action, Executor, Fault, Lane, Moment, ServerNews};

/// A task that has work, but is not polled for this many beats, is given up.
const STALLED_BEATS: u32 = 4;
/// How often the task is polled again in a row before other tasks get a turn.
const REPOLLS: usize = 8;

/// A waker that turns a wake-up during a poll into another poll. tokio would take it for a
/// yield and rouse another worker thread, which costs a lone call a system call.
#[derive(Default)]
struct Signal {
    state: AtomicU8,
    task: AtomicWaker,
}

const IDLE: u8 = 0;
const POLLING: u8 = 1;
const WOKEN: u8 = 2;

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.state.swap(WOKEN, Ordering::AcqRel) == IDLE {
            self.task.wake();
        }
    }
}

pub(super) struct Link {
    pub executor: Executor,
    server: Arc<Server>,
    lane: Lane,
    mailbox: Arc<Mailbox>,
    task: Mutex<Option<BoxFuture<'static, ()>>>,
    signal: Arc<Signal>,
    closed: AtomicBool,
    /// Its runtime has no I/O driver, so another link on it would fare no better.
    panicked: AtomicBool,
    unpolled_beats: AtomicU32,
}

impl Link {
    pub fn new(server: Arc<Server>, executor: Executor) -> Arc<Self> {
        let lane = if executor == Executor::Library { Lane::Library } else { Lane::Caller };
        let mailbox = Arc::new(Mailbox::default());
        Arc::new(Self {
            executor,
            task: Mutex::new(Some(serve(server.clone(), mailbox.clone(), lane).boxed())),
            server,
            lane,
            mailbox,
            signal: Arc::default(),
            closed: AtomicBool::new(false),
            panicked: AtomicBool::new(false),
            unpolled_beats: AtomicU32::new(0),
        })
    }

    pub fn spawn(self: &Arc<Self>) {
        let poller = Poller { link: self.clone(), waker: self.signal.clone().into() };
        self.server.shared.platform.spawn(self.executor, Box::pin(poller));
    }

    /// Hands the job back if the link is closed.
    pub fn send(&self, job: Job) -> Option<Job> {
        let renews = matches!(job.request.action, Action::Renew(_));
        self.post(job, |inbox| if renews { &mut inbox.renewals } else { &mut inbox.jobs })
    }

    pub fn ask(&self, query: Query) -> Option<Query> {
        self.post(query, |inbox| &mut inbox.queries)
    }

    fn post<T>(&self, work: T, queue: impl FnOnce(&mut Inbox) -> &mut VecDeque<T>) -> Option<T> {
        let mut inbox = self.mailbox.inbox();
        if inbox.closed {
            return Some(work);
        }
        queue(&mut inbox).push_back(work);
        if take(&mut inbox.listening) {
            drop(inbox);
            self.signal.wake_by_ref();
        }
        None
    }

    pub fn beat(&self) {
        let inbox = self.mailbox.inbox();
        let has_work = inbox.in_flight || !inbox.is_empty();
        drop(inbox);
        if !has_work {
            return;
        }
        self.mailbox.beats.fetch_add(1, Ordering::Relaxed);
        if self.unpolled_beats.fetch_add(1, Ordering::Relaxed) >= STALLED_BEATS && self.lane == Lane::Caller {
            self.close();
        }
        self.signal.wake_by_ref();
    }

    pub fn may_be_replaced(&self) -> bool {
        self.closed.load(Ordering::SeqCst) && !self.panicked.load(Ordering::SeqCst)
    }

    pub fn close(&self) {
        self.mailbox.inbox().closed = true;
        self.closed.store(true, Ordering::SeqCst);
        // If the task is being polled right now, its poller sees the flag and comes here too.
        let task = self.task.try_lock().and_then(|mut task| task.take());
        drop(task);
        self.mailbox.fail_all(&Fault::Rerouted, &self.server.shared, Lane::Library);
        self.signal.wake_by_ref();
    }
}

/// What is spawned on the link's runtime.
struct Poller {
    link: Arc<Link>,
    waker: Waker,
}

impl Future for Poller {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let Link { signal, task, closed, unpolled_beats, .. } = &*self.link;
        signal.task.register(cx.waker());
        unpolled_beats.store(0, Ordering::Relaxed);
        for _ in 0..REPOLLS {
            signal.state.swap(POLLING, Ordering::AcqRel);
            let serving =
                |task: &mut BoxFuture<'_, ()>| task.poll_unpin(&mut Context::from_waker(&self.waker)).is_pending();
            if closed.load(Ordering::SeqCst) || !task.lock().as_mut().is_some_and(serving) {
                return Poll::Ready(());
            }
            if self.link.mailbox.yields.swap(false, Ordering::Relaxed) {
                break;
            }
            if signal.state.compare_exchange(POLLING, IDLE, Ordering::AcqRel, Ordering::Acquire).is_ok() {
                return Poll::Pending;
            }
        }
        // This worker may be kept busy, so other wake-ups must still get through.
        signal.state.swap(IDLE, Ordering::AcqRel);
        // tokio wakes the task when it has run the others, without rousing a second worker.
        let _ = pin!(tokio::task::yield_now()).poll(cx);
        Poll::Pending
    }
}

impl Drop for Poller {
    fn drop(&mut self) {
        self.link.panicked.store(std::thread::panicking() && self.link.lane == Lane::Caller, Ordering::SeqCst);
        self.link.close();
    }
}

/// A plain URL may move while an attempt at its old server hangs, so a further one joins it every half second.
async fn open<'a>(server: &'a Server, mailbox: &'a Mailbox, lane: Lane) -> Result<Session<'a>, Fault> {
    let Shared { settings, platform, dialer, .. } = &*server.shared;
    let may_move = settings.deployment == Deployment::Standalone && server.is_down() && dialer.has_connected();
    let mut attempts = FuturesUnordered::new();
    loop {
        attempts.push(Session::open(server, mailbox, lane));
        let next_due = if may_move { platform.now() + server.redial_period() } else { Moment::NEVER };
        if let Either::Left((Some(result), _)) = select(attempts.next(), platform.sleep_until(next_due)).await {
            return result;
        }
    }
}

/// Connects whenever there is work and no connection.
async fn serve(server: Arc<Server>, mailbox: Arc<Mailbox>, lane: Lane) {
    let Server { address, shared, .. } = &*server;
    loop {
        poll_fn(|_| {
            let mut inbox = mailbox.inbox();
            inbox.listening = inbox.is_empty();
            inbox.in_flight = false;
            if inbox.listening { Poll::Pending } else { Poll::Ready(()) }
        })
        .await;
        match open(&server, &mailbox, lane).await {
            Ok(mut session) => {
                server.set_up();
                let fault = poll_fn(|cx| session.poll(cx)).await;
                let was_in_use = !matches!(fault, Fault::Rerouted);
                if was_in_use || lane == Lane::Library {
                    server.update(|knowledge, _| knowledge.trust.on_break());
                }
                if was_in_use {
                    shared.doubt();
                    server.set_down();
                    shared.report(address, ServerNews::Disconnected(fault.clone()));
                    server.pulse_wanted.notify_one();
                }
                session.fail_all(&fault.at(address), lane);
            }
            Err(fault) => {
                if server.set_down() {
                    shared.report(address, ServerNews::Disconnected(fault.clone()));
                    server.pulse_wanted.notify_one();
                }
                mailbox.fail_all(&fault.at(address), shared, lane);
                let pause = Duration::from_millis(fastrand::u64(30..70));
                shared.platform.sleep_until(shared.platform.now() + pause).await;
            }
        }
    }
}
