//! Many processes, tasks, keys and waiters.

use std::time::Duration;

use redis::AsyncTypedCommands;
use redis::aio::MultiplexedConnection;
use rustix::time::{ClockId, clock_gettime};

use crate::harness::*;

#[distributed_lock(key = "counter", wait = "1m")]
async fn increment(redis: &mut MultiplexedConnection) -> anyhow::Result<()> {
    let read = redis.get_int("counter").await?.unwrap_or(0);
    redis::pipe().set("counter", read + 1).rpush("tokens", lease().token()).exec_async(redis).await?;
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn eight_processes_of_sixteen_tasks_lose_no_update_and_their_tokens_rise() {
    const CALLS_EACH: usize = 20;
    let workers = Worker::define(async |url| {
        connect(&url).await.install().unwrap();
        let patient = redis::AsyncConnectionConfig::new().set_response_timeout(None).set_connection_timeout(None);
        let client = redis::Client::open(url).unwrap();
        let redis = client.get_multiplexed_async_connection_with_config(&patient).await.unwrap();
        println!("ready");
        std::io::stdin().lines().next();
        in_parallel(vec![redis; 16].into_iter().map(|mut redis| async move {
            for _ in 0..CALLS_EACH {
                increment(&mut redis).await.unwrap();
            }
        }))
        .await;
    })
    .await;

    let server = Server::start();
    let mut children: Vec<_> = (0..8).map(|_| workers.spawn(&server.url())).collect();
    children.iter().for_each(|child| drop(child.expect("ready")));
    children.iter_mut().for_each(|child| child.send("go"));
    children.iter().for_each(|child| drop(child.expect("worker done")));

    assert_eq!(server.query::<usize>(&["GET", "counter"]), 8 * 16 * CALLS_EACH);
    assert_rising(&server.query::<Vec<i64>>(&["LRANGE", "tokens", "0", "-1"]));
}

fn resident_bytes() -> usize {
    memory_stats::memory_stats().expect("this system reports memory use").physical_mem
}

#[distributed_lock(key = "distinct:<round>:<task>:<call>", wait = "1m")]
async fn touch(round: u32, task: u32, call: u32) -> Outcome {
    Ok(())
}

#[tokio::test]
async fn a_million_distinct_keys_leave_only_two_keys_and_flat_memory() {
    const ROUNDS: u32 = 10;
    let workers = Worker::define(async |url| {
        connect(url).await.install().unwrap();
        for round in 0..ROUNDS {
            in_parallel((0..250).map(|task| async move {
                for call in 0..400 {
                    touch(round, task, call).await.unwrap();
                }
            }))
            .await;
            println!("resident {}", resident_bytes());
        }
    })
    .await;

    let server = Server::start();
    let child = workers.spawn(&server.url());
    let resident: Vec<usize> = (0..ROUNDS).map(|_| child.expect("resident").parse().unwrap()).collect();
    // A leak of five bytes a call would exceed this.
    assert!(resident[9] < resident[1] + 4_000_000, "{resident:?}");
    let keys: Vec<String> = server.query(&["KEYS", "*"]);
    assert!(keys.iter().all(|key| key == "lock:%%token" || key == "lock:%%reign"), "{keys:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn ten_thousand_waiters_on_as_many_keys_share_their_connections_and_all_finish() {
    let worker = Worker::define(async |_| {
        let server = Server::config().proxied().start();
        let (here, there) = (connect(server.url()).await, connect(server.url()).await);
        let keys = || (0..10_000).map(|number| format!("k{number}"));
        let guards = in_parallel(keys().map(|key| here.lock(key).wait(PATIENCE).acquire())).await;
        let waiters = keys().map(|key| there.lock(key).wait(PATIENCE).run(token()));
        let waiters = tokio::spawn(in_parallel(waiters.collect::<Vec<_>>()));
        queued(&here, "k9999", 1).await;
        assert!(server.proxy().connections().len() <= 4, "two for each locker");

        let releases = in_parallel(guards.into_iter().map(|guard| guard.unwrap().release())).await;
        assert_matches!(releases.into_iter().find(Result::is_err), None);
        assert_matches!(waiters.await.unwrap().into_iter().find(Result::is_err), None);
        promptly(eventually("Redis to empty", async || server.query::<u32>(&["DBSIZE"]) <= 2)).await;
    })
    .await;
    // In a process of its own, so that other tests' renewals do not queue behind these.
    worker.run("");
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hundred_waiters_are_quiet() {
    const HOLD: Duration = secs(5);
    let workers = Worker::define(async |_| {
        let server = Server::config().proxied().start();
        let (here, there) = (connect(server.url()).await, connect(server.url()).await);
        let holder = Call::holding(here.lock("k")).await;
        let waiters: Vec<_> = (0..100).map(|_| there.lock("k").wait(PATIENCE).run(token())).collect();
        let waiters = tokio::spawn(in_parallel(waiters));
        queued(&here, "k", 1).await;

        let (commands, cpu) = (server.proxy().commands(), cpu_time());
        sleep(HOLD).await;
        let (commands, cpu) = (server.proxy().commands() - commands, cpu_time() - cpu);
        assert!(commands < 10 * HOLD.as_secs(), "{commands} commands");
        assert!(cpu < HOLD / 20, "{cpu:?} of CPU");

        holder.finish().await.unwrap();
        assert_matches!(waiters.await.unwrap().into_iter().find(Result::is_err), None);
    })
    .await;
    // In a process of its own, so that the CPU time is this test's alone.
    workers.run("");
}
