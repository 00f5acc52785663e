//! The costs that have no peer to compare with: memory, renewal, size and compile time.

use std::hint::black_box;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use cpu_time::ProcessTime;
use futures_util::future::try_join_all;
use lock_core::{LockError, Locker, distributed_lock};
use tokio::runtime::Runtime;
use tokio::sync::Semaphore;

use crate::report::median;
use crate::site::{Servers, Site};

const HELD: u32 = 100_000;
const HOLD_FOR: Duration = Duration::from_secs(10);
const FUNCTIONS: usize = 200;

pub const HEADER: &str = "| cost | measured |\n| --- | --- |";

/// Tells the tasks when to stop, and the test when all have started.
struct Gates {
    started: Semaphore,
    finish: Semaphore,
}

async fn park(gates: &Gates) -> Result<()> {
    gates.started.add_permits(1);
    drop(gates.finish.acquire().await);
    Ok(())
}

#[distributed_lock(key = "held:<id>", ttl = "5s")]
async fn hold(id: u32, gates: &Gates) -> Result<()> {
    park(gates).await
}

fn resident_bytes() -> Result<usize> {
    Ok(memory_stats::memory_stats().context("this system does not report memory use")?.physical_mem)
}

/// Must run first: memory that an earlier run freed would hide what the locks take.
pub fn held_locks() -> Result<()> {
    let site = Site::start(Servers::Loopback);
    Runtime::new()?.block_on(async {
        let locker = Locker::connect(site.url()).await?;
        let gates = Arc::new(Gates { started: Semaphore::new(0), finish: Semaphore::new(0) });
        let (mut tasks, mut bytes) = (Vec::with_capacity(2 * HELD as usize), Vec::new());
        for locked in [false, true] {
            let before = resident_bytes()?;
            for id in 0..HELD {
                let own = gates.clone();
                tasks.push(match locked {
                    true => tokio::spawn(locker.scope(async move { hold(id, &own).await })),
                    false => tokio::spawn(async move { park(&own).await }),
                });
                // In steps, so that what is measured is holding, not 100,000 calls in flight.
                if id % 500 == 499 {
                    tokio::time::timeout(HOLD_FOR, gates.started.acquire_many(500)).await??.forget();
                }
            }
            tokio::time::sleep(Duration::from_secs(2)).await;
            bytes.push((resident_bytes()? - before) / HELD as usize);
        }
        let (client, server) = (ProcessTime::now(), site.cpu());
        tokio::time::sleep(HOLD_FOR).await;
        let [client, server] =
            [client.elapsed(), site.cpu() - server].map(|cpu| cpu.div_duration_f64(HOLD_FOR) * 100.0);
        gates.finish.close();
        let lost = try_join_all(tasks).await?.iter().filter(|result| result.is_err()).count();
        println!("| 100,000 locks held at ttl 5 s: lost | {lost} |");
        println!("| client memory for each, beyond the {} B of its task | {} B |", bytes[0], bytes[1] - bytes[0]);
        println!("| renewing them | {client:.1}% of a core in the client, {server:.1}% in Redis |");
        ensure!(lost == 0, "held locks were lost");
        Ok(())
    })
}

#[distributed_lock(key = "appoint:<live_id>:<uid>")]
async fn appoint(live_id: u64, uid: u64) -> Result<u64, LockError> {
    Ok(live_id + uid)
}

pub fn in_memory(rounds: usize) -> Result<()> {
    const CALLS: u64 = 1_000_000;
    let _default = Locker::in_memory().set_default();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let round = async || {
        let started = Instant::now();
        for uid in 0..CALLS {
            ensure!(appoint(7, black_box(uid)).await? == 7 + uid, "a wrong result");
        }
        Ok(started.elapsed().as_nanos() as f64 / CALLS as f64)
    };
    let nanos = (0..rounds).map(|_| runtime.block_on(round())).collect::<Result<Vec<_>>>()?;
    println!("| the attribute on the in-memory locker | {:.0} ns a call |", median(nanos));
    Ok(())
}

pub fn future_size() -> Result<()> {
    async fn plain() -> Result<(), LockError> {
        let buffer = [0_u8; 4096];
        tokio::task::yield_now().await;
        black_box(&buffer);
        Ok(())
    }

    #[distributed_lock(key = "size")]
    async fn annotated() -> Result<(), LockError> {
        plain().await
    }

    let (plain, annotated) = (size_of_val(&plain()), size_of_val(&annotated()));
    println!("| added to a future of {plain} B | {} B |", annotated - plain);
    Ok(())
}

pub fn compile_time(rounds: usize) -> Result<()> {
    let (folder, bench) = (tempfile::tempdir()?, env!("CARGO_MANIFEST_DIR"));
    let manifest = format!(
        "[package]\nname = \"many\"\nedition = \"2024\"\n[[bin]]\nname = \"many\"\npath = \"main.rs\"\n\
         [dependencies]\nlock-core = {{ path = '{bench}/../lock-core', default-features = false }}\n"
    );
    std::fs::write(folder.path().join("Cargo.toml"), manifest)?;
    let build = |attribute: &str| {
        let function =
            |n| format!("{attribute}\nasync fn f{n}(a: u64, b: &str) -> Out {{ Ok(a + b.len() as u64 + {n}) }}\n");
        let calls: String = (0..FUNCTIONS).map(|n| format!("keep(Box::pin(f{n}(1, \"b\")));\n")).collect();
        let source = format!(
            "type Out = Result<u64, lock_core::LockError>;\n{}\n\
             fn keep(call: std::pin::Pin<Box<dyn Future<Output = Out> + Send>>) {{ std::hint::black_box(&call); }}\n\
             fn main() {{ {calls} }}\n",
            (0..FUNCTIONS).map(function).collect::<String>()
        );
        std::fs::write(folder.path().join("main.rs"), source)?;
        let (mut cargo, started) = (Command::new(env!("CARGO")), Instant::now());
        cargo.args(["build", "--quiet"]).current_dir(&folder).env("CARGO_INCREMENTAL", "0");
        ensure!(
            cargo.env("CARGO_TARGET_DIR", format!("{bench}/../target/compile-time")).status()?.success(),
            "the build failed"
        );
        Ok(started.elapsed().as_secs_f64())
    };
    build("")?;
    let mut seconds = [Vec::new(), Vec::new()];
    for _ in 0..rounds {
        seconds[0].push(build("")?);
        seconds[1].push(build("#[lock_core::distributed_lock(key = \"k:<a>:<b>\", ttl = \"5s\")]")?);
    }
    let [plain, annotated] = seconds.map(median);
    println!("| a full debug build of 200 functions | {annotated:.2} s annotated, {plain:.2} s plain |");
    Ok(())
}
