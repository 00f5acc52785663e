//! A worker process: tasks that make calls until they are told to stop.

mod plain;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::Duration;
use std::{io, panic, process};

use fastrand::Rng;
use lock_checker::event::{CallId, Event, Time, Worker};
use lock_checker::key::{Key, Pool};
use lock_core::Locker;
use lock_workload::{Call, Host, Pace, Plan};
use tokio::runtime;
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep};

use self::plain::PlainLock;
use crate::Subject;
use crate::history::{self, Recorder};

/// Orders on standard input: to finish the calls under way and stay alive, or to shut down.
pub const DRAIN: &str = "drain";
pub const SHUT_DOWN: &str = "shutdown";
/// The answer to `DRAIN`.
pub const IDLE: &str = "idle";

/// Quick tasks call together on this beat. That bounds the load and gives the library batches.
const BEAT: Duration = Duration::from_millis(80);
const SLOW_TASKS: usize = 3;
const SHUTDOWN_GRACE: Duration = Duration::from_millis(100);
const REVOKE_PERIOD: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Options {
    url: String,
    history: PathBuf,
    subject: Subject,
    worker: u8,
    process: u32,
    quick_tasks: usize,
    seed: u64,
}

/// What a worker's tasks share.
pub struct Shop {
    recorder: Recorder,
    worker: Worker,
    process: u32,
    calls: AtomicU32,
    draining: AtomicBool,
}

impl Host for Shop {
    fn worker(&self) -> Worker {
        self.worker
    }

    fn next_call(&self) -> CallId {
        CallId { process: self.process, serial: self.calls.fetch_add(1, Relaxed) }
    }

    fn now(&self) -> Time {
        history::now()
    }

    fn record(&self, event: Event) {
        self.recorder.record(event);
    }

    fn sleep(&self, time: Duration) -> impl Future<Output = ()> + Send {
        sleep(time)
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(task);
    }
}

pub fn main(options: &Options) {
    // A panic in a task, or on the library's thread, must fail the run.
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        process::abort();
    }));
    let mut runtime = match options.worker % 2 {
        0 => runtime::Builder::new_current_thread(),
        _ => runtime::Builder::new_multi_thread(),
    };
    runtime.worker_threads(2).enable_all().build().expect("start a runtime").block_on(work(options));
}

async fn work(options: &Options) {
    let shop = Arc::new(Shop {
        recorder: Recorder::open(&options.history),
        worker: Worker(options.worker),
        process: options.process,
        calls: AtomicU32::new(0),
        draining: AtomicBool::new(false),
    });
    let mut random = Rng::with_seed(options.seed);
    let locker = match options.subject {
        Subject::Plain => None,
        Subject::Library | Subject::NoGrace => Some(connect(&options.url).await),
    };
    let (mut tasks, first_beat) = (JoinSet::new(), Instant::now());
    for pace in [vec![Pace::Quick; options.quick_tasks], vec![Pace::Slow; SLOW_TASKS]].concat() {
        let client = locker.clone().map_or_else(|| Client::Plain(PlainLock::new(&options.url).into()), Client::Library);
        tasks.spawn(keep_calling(shop.clone(), client, pace, first_beat, random.fork()));
    }
    if let Some(locker) = &locker {
        tokio::spawn(keep_revoking(locker.clone(), random.fork()));
    }

    let order = tokio::task::spawn_blocking(|| io::stdin().lines().next()).await;
    shop.draining.store(true, Relaxed);
    if matches!(order, Ok(Some(Ok(order))) if order == DRAIN) {
        tasks.join_all().await;
        println!("{IDLE}");
        // Staying alive shows up a lease that is still being renewed.
        std::future::pending::<()>().await;
    } else if let Some(locker) = locker {
        locker.shutdown(SHUTDOWN_GRACE).await;
    }
    process::exit(0);
}

/// A worker may be started in the middle of an outage.
async fn connect(url: &str) -> Locker {
    loop {
        match Locker::connect(url).await {
            Ok(locker) => return locker,
            Err(lock_core::LockError::Unavailable { .. }) => sleep(BEAT).await,
            Err(error) => panic!("cannot connect: {error}"),
        }
    }
}

enum Client {
    Library(Locker),
    Plain(Box<PlainLock>),
}

async fn keep_calling(shop: Arc<Shop>, mut client: Client, pace: Pace, first_beat: Instant, mut random: Rng) {
    let mut beat = interval_at(first_beat, BEAT);
    beat.set_missed_tick_behavior(MissedTickBehavior::Skip);
    while !shop.draining.load(Relaxed) {
        match &mut client {
            Client::Library(locker) => Call::new(&shop, Plan::pick(pace, &mut random)).make(locker, &mut random).await,
            Client::Plain(lock) => lock.call(&shop, pace, &mut random).await,
        }
        beat.tick().await;
    }
}

/// Plays an operator who ends long holds, which must not let two bodies overlap either.
async fn keep_revoking(locker: Locker, mut random: Rng) {
    loop {
        sleep(REVOKE_PERIOD).await;
        let key = Key::pick(Pool::Slow, &mut random).to_string();
        if let Ok(info) = locker.inspect(&key).await
            && let Some(token) = info.holders.iter().find_map(|holder| holder.token)
        {
            // It fails during an outage, and then there is nothing to check.
            let _ = locker.revoke(&key, token).await;
        }
    }
}
