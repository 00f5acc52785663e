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

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use futures_util::task::AtomicWaker;
use parking_lot::{Mutex, MutexGuard};
use tokio::runtime::Handle;

use super::RedisStore;
use super::job::{Job, Query};
use super::node::Node;
use super::session::Session;
use crate::observe;
use crate::store::{Action, Fault, Lane, Reach};

/// A task that has work, but is not polled for this many beats, is given up.
const STALLED_BEATS: u32 = 4;
/// How often the task is polled again in a row before other tasks get a turn.
const REPOLLS: usize = 8;
/// What a queue shrinks back to after a burst.
const KEPT_CAPACITY: usize = 4096;
const MAX_BATCH_BYTES: usize = 256 << 10;

#[derive(Default)]
pub(super) struct Inbox {
    /// These go first: a backlog of other work must not cost a lease.
    renewals: VecDeque<Job>,
    jobs: VecDeque<Job>,
    pub queries: VecDeque<Query>,
    /// The task could take more work now, and wants waking for it.
    pub listening: bool,
    /// The task has sent work that is not answered yet.
    pub in_flight: bool,
    closed: bool,
}

impl Inbox {
    pub fn len(&self) -> usize {
        self.renewals.len() + self.jobs.len() + self.queries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn take_batch(&mut self, most: usize) -> Vec<Job> {
        let mut batch = Vec::with_capacity(most.min(self.len()));
        let mut bytes = 0;
        while batch.len() < most
            && bytes < MAX_BATCH_BYTES
            && let Some(job) = self.renewals.pop_front().or_else(|| self.jobs.pop_front())
        {
            bytes += job.weight();
            batch.push(job);
        }
        for queue in [&mut self.renewals, &mut self.jobs].into_iter().filter(|queue| queue.is_empty()) {
            queue.shrink_to(KEPT_CAPACITY);
        }
        batch
    }
}

/// The part of a link that its task sees.
#[derive(Default)]
pub(super) struct Mailbox {
    inbox: Mutex<Inbox>,
    /// Counts the beats during which there was work. Unlike a clock, it stands still while
    /// the process does.
    pub beats: AtomicU32,
    /// Set by the task to be polled again once the runtime's other ready tasks have been.
    pub yields: AtomicBool,
}

impl Mailbox {
    pub fn inbox(&self) -> MutexGuard<'_, Inbox> {
        self.inbox.lock()
    }

    fn fail_all(&self, fault: &Fault, store: &RedisStore, lane: Lane) {
        let mut inbox = self.inbox();
        let jobs = take(&mut inbox.renewals).into_iter().chain(take(&mut inbox.jobs));
        let queries = take(&mut inbox.queries);
        drop(inbox);
        store.fail(jobs, fault, Reach::Unsent, lane);
        queries.into_iter().for_each(|query| drop(query.reply.send(Err(fault.clone()))));
    }
}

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
    store: Arc<RedisStore>,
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
    pub fn new(node: Arc<Node>, store: Arc<RedisStore>, lane: Lane) -> Arc<Self> {
        let mailbox = Arc::new(Mailbox::default());
        let task = Mutex::new(Some(serve(node, store.clone(), mailbox.clone(), lane).boxed()));
        let (signal, closed, panicked, unpolled_beats) = Default::default();
        Arc::new(Self { store, lane, mailbox, task, signal, closed, panicked, unpolled_beats })
    }

    pub fn spawn(self: &Arc<Self>, runtime: &Handle) {
        runtime.spawn(Driver { link: self.clone(), waker: self.signal.clone().into() });
    }

    /// Hands the job back if the link is closed.
    pub fn send(&self, job: Job) -> Option<Job> {
        let renews = matches!(job.request.action, Action::Renew { .. });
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
        // If the task is being polled right now, its driver sees the flag and comes here too.
        let task = self.task.try_lock().and_then(|mut task| task.take());
        drop(task);
        self.mailbox.fail_all(&Fault::Rerouted, &self.store, Lane::Home);
        self.signal.wake_by_ref();
    }
}

/// What is spawned on the link's runtime.
struct Driver {
    link: Arc<Link>,
    waker: Waker,
}

impl Future for Driver {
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

impl Drop for Driver {
    fn drop(&mut self) {
        self.link.panicked.store(std::thread::panicking() && self.link.lane == Lane::Caller, Ordering::SeqCst);
        self.link.close();
    }
}

/// Connects whenever there is work and no connection.
async fn serve(node: Arc<Node>, store: Arc<RedisStore>, mailbox: Arc<Mailbox>, lane: Lane) {
    loop {
        poll_fn(|_| {
            let mut inbox = mailbox.inbox();
            (inbox.listening, inbox.in_flight) = (inbox.is_empty(), false);
            if inbox.listening { Poll::Pending } else { Poll::Ready(()) }
        })
        .await;
        match Session::open(&node, &store, &mailbox, lane).await {
            Ok(mut session) => {
                node.set_up();
                let fault = poll_fn(|cx| session.poll(cx)).await;
                store.doubt_all_leases();
                node.set_down();
                observe::disconnected(&node.address, &fault);
                session.fail_all(&fault.at(&node.address), lane);
            }
            Err(fault) => {
                node.set_down();
                mailbox.fail_all(&fault.at(&node.address), &store, lane);
                let pause = Duration::from_millis(fastrand::u64(30..70));
                store.clock.sleep_until(store.clock.now() + pause).await;
            }
        }
    }
}
