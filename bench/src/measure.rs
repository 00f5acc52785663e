//! One timed run of one contender, with its result checked.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::FutureExt;
use futures_util::future::try_join_all;
use redis::AsyncCommands;
use redis::aio::MultiplexedConnection;
use tokio::runtime::Builder;

use crate::contender::{Client, Contender, Target, plain_connection};
use crate::site::Site;
use crate::workload::{Access, Body, Keys, Threads, Workload};

/// Connections are opened and scripts loaded before the clock starts.
const WARM_UP: Duration = Duration::from_millis(50);
/// What an exclusive holder adds to the count of holders.
const WRITER: u64 = 1 << 32;

pub struct Run {
    pub calls_per_second: f64,
    /// From the start of a call to the start of its body: p50, p99 and the worst.
    pub waits: [Duration; 3],
    pub redis_cpu_per_call: Duration,
    /// The calls of the least served client (or task, with one client or a writer) over the most served.
    pub evenness: f64,
    pub overlaps: u64,
}

/// What the tasks of one run share.
struct Arena {
    workload: Workload,
    name: String,
    counter: String,
    until: Instant,
    holders: AtomicU64,
    writes: AtomicU64,
    overlaps: AtomicU64,
}

#[derive(Default)]
struct Tally {
    calls_in_time: u64,
    waits: Vec<Duration>,
}

impl Arena {
    async fn body(&self, reads: bool, data: Option<&mut MultiplexedConnection>) -> Result<()> {
        let (weight, most) = match (self.workload.keys, self.workload.access) {
            (Keys::Distinct | Keys::Long, _) => return Ok(()),
            (_, Access::Permits(permits)) => (1, permits.into()),
            _ if reads => (1, WRITER - 1),
            _ => (WRITER, WRITER),
        };
        if self.holders.fetch_add(weight, SeqCst) + weight > most {
            self.overlaps.fetch_add(1, SeqCst);
        }
        if let Some(data) = data {
            let value: Option<u64> = data.get(&self.counter).await?;
            // Holders that overlap by design would lose updates, so they write elsewhere.
            let counter = if weight == WRITER { &self.counter } else { "scratch" };
            data.set::<_, _, ()>(counter, value.unwrap_or(0) + 1).await?;
            self.writes.fetch_add(weight / WRITER, SeqCst);
        }
        self.holders.fetch_sub(weight, SeqCst);
        Ok(())
    }

    async fn task(
        self: Arc<Self>,
        number: u64,
        client: Arc<Client>,
        mut data: Option<MultiplexedConnection>,
    ) -> Result<Tally> {
        let (Workload { keys, access, .. }, mut tally) = (self.workload, Tally::default());
        let (reads, mut started) = (access == Access::ReadWrite && number > 0, Instant::now());
        while started < self.until {
            let calls = tally.waits.len();
            let id = if keys == Keys::One { 0 } else { number * 10_000_000 + calls as u64 };
            let body = async {
                tally.waits.push(started.elapsed());
                self.body(reads, data.as_mut()).await
            };
            client.call(Target { name: &self.name, id, access, reads }, body).await?;
            ensure!(tally.waits.len() == calls + 1, "a call did not run its body");
            started = Instant::now();
            tally.calls_in_time += u64::from(started <= self.until);
        }
        Ok(tally)
    }
}

type Clients = Vec<(Arc<Client>, Option<MultiplexedConnection>)>;

/// Also returns how many bodies ran beside one that they should have excluded.
async fn drive(
    workload: Workload,
    contender: Contender,
    clients: &Clients,
    length: Duration,
) -> Result<(Vec<Tally>, u64)> {
    let run = format!("run{}", fastrand::u32(..));
    let name = if workload.keys == Keys::Long { format!("{run:x<2048}") } else { run.clone() };
    let [holders, writes, overlaps] = Default::default();
    let arena = Arc::new(Arena {
        workload,
        name,
        counter: format!("count:{run}"),
        until: Instant::now() + length,
        holders,
        writes,
        overlaps,
    });
    let tasks = (0..workload.clients * workload.tasks_each).map(|number| {
        let (client, data) = clients[number / workload.tasks_each].clone();
        let task = arena.clone().task(number as u64, client, data);
        match contender {
            Contender::Blocking => {
                tokio::task::spawn_blocking(|| task.now_or_never().context("a blocking task waited")?)
            }
            _ => tokio::spawn(task),
        }
    });
    let tallies = try_join_all(tasks).await?.into_iter().collect::<Result<_>>()?;
    if let Some(mut data) = clients[0].1.clone() {
        let counted: Option<u64> = data.get(&arena.counter).await?;
        ensure!(counted.unwrap_or(0) == arena.writes.load(SeqCst), "an update was lost");
    }
    let overlaps = arena.overlaps.load(SeqCst);
    // A peer's fault is reported in its row.
    ensure!(overlaps == 0 || contender == Contender::DistributedLockRedis, "the lock let too many in");
    Ok((tallies, overlaps))
}

pub fn run(workload: Workload, contender: Contender, site: &Site, length: Duration) -> Result<Run> {
    let mut runtime = match workload.threads {
        Threads::OnePerCore => Builder::new_multi_thread(),
        Threads::One => Builder::new_current_thread(),
    };
    let ((tallies, overlaps), cpu) = runtime.enable_all().build()?.block_on(async {
        let mut clients = Clients::new();
        for _ in 0..workload.clients {
            let data = match workload.body {
                Body::GetSet => Some(plain_connection(&site.node_url()).await?),
                Body::Empty => None,
            };
            clients.push((Arc::new(Client::connect(contender, site).await?), data));
        }
        drive(Workload { tasks_each: 1, ..workload }, contender, &clients, WARM_UP).await?;
        let cpu_before = site.cpu();
        let tallies = drive(workload, contender, &clients, length).await?;
        anyhow::Ok((tallies, site.cpu() - cpu_before))
    })?;

    // Its reader-writer lock leaves a waiting writer's key behind.
    if contender != Contender::DistributedLockRedis {
        site.check_no_lock_is_left()?;
    }
    site.clear();

    let group = if workload.clients > 1 && workload.access != Access::ReadWrite { workload.tasks_each } else { 1 };
    let served: Vec<u64> =
        tallies.chunks(group).map(|tasks| tasks.iter().map(|task| task.calls_in_time).sum()).collect();
    let mut waits: Vec<_> = tallies.into_iter().flat_map(|task| task.waits).collect();
    waits.sort_unstable();
    let (least, most) = served.iter().min().zip(served.iter().max()).context("no tasks")?;
    Ok(Run {
        calls_per_second: served.iter().sum::<u64>() as f64 / length.as_secs_f64(),
        waits: [50, 99, 100].map(|percent| waits[(waits.len() - 1) * percent / 100]),
        redis_cpu_per_call: cpu.div_f64(waits.len() as f64),
        evenness: *least as f64 / *most as f64,
        overlaps,
    })
}
