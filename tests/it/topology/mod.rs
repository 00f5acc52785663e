//! Sentinel, Cluster and replicas, while they fail and change.

mod failover;
mod forgetting;
mod migration;
mod partition;
mod promotion;
pub mod replicas;
mod shards;

use std::time::Duration;

use lock_test_support::{Cluster, Sentinel, ServerConfig};

use crate::harness::*;

/// A lease that is soon renewed, and outlasts the stalls of a machine that runs many servers at once.
pub const TTL: Duration = secs(4);
/// Every key of a [`Crowd`] is in this key's slot.
const TAG: &str = "{job}";
const APP_USER: &str = "user app on >pw ~* &* +@all";

/// Sentinels that start no failover of their own, however busy the machine.
pub fn patient_sentinels(replicas: usize, node: &ServerConfig, sentinel: ServerConfig) -> Sentinel {
    let patience = format!("sentinel down-after-milliseconds {} 60000", Sentinel::NAME);
    Sentinel::start_with(replicas, node, &sentinel.set(patience))
}

/// A cluster that starts no failover of its own, however busy the machine.
pub fn patient_cluster(replicas_each: usize, node: ServerConfig) -> Cluster {
    let cluster = Cluster::start_with(replicas_each, &node);
    cluster.nodes().iter().for_each(|node| node.run(&["CONFIG", "SET", "cluster-node-timeout", "60000"]));
    cluster
}

/// Runs a timed test in a process of its own: all lockers of a process share one thread.
pub async fn alone(test: impl Future<Output = ()>) {
    Worker::define(async |_| test.await).await.run("");
}

/// A primary that does not serve `key`.
pub fn other_primary<'a>(cluster: &'a Cluster, key: &str) -> &'a Server {
    let owner = cluster.owner(key).port();
    cluster.primaries().into_iter().find(|node| node.port() != owner).unwrap()
}

/// A key that `primary` serves, whatever the prefix.
fn key_on(cluster: &Cluster, primary: &Server) -> String {
    (0..).map(|tag| format!("{{{tag}}}")).find(|key| cluster.owner(key).port() == primary.port()).unwrap()
}

fn tagged(name: &str) -> String {
    format!("{TAG}{name}")
}

/// The call fails because nobody vouches for the primary, and its body does not run.
async fn assert_unproved(locker: &Locker, key: &str) {
    let error = locker.lock(key).wait(ms(0)).run(forbidden()).await.unwrap_err();
    assert_matches!(error, LockError::Unavailable { .. });
    assert_says(&error, "may have been replaced");
}

/// Waits until each holder's deadline has moved.
pub async fn renewed(holders: &[Call]) {
    let deadlines: Vec<_> = holders.iter().map(|holder| holder.lease().remaining()).collect();
    let started = Instant::now();
    for (holder, deadline) in holders.iter().zip(deadlines) {
        eventually("a renewal", async || {
            assert!(!holder.body_is_dropped(), "the holder lost its lock");
            started.elapsed() + holder.lease().remaining() > deadline + ms(50) && holder.lease().is_held()
        })
        .await;
    }
}

/// A holder in every mode, finished `once` work, and a second process that waits.
struct Crowd {
    here: Locker,
    there: Locker,
    holders: Vec<Call>,
    waiter: Call,
}

impl Crowd {
    async fn gather(url: &str, ttl: Duration) -> Self {
        let (here, there) = (connect(url).await, connect(url).await);
        let lock = |name| here.lock(tagged(name)).ttl(ttl).wait(PATIENCE);
        lock("done").once(HOUR).run(token()).await.unwrap();
        let holders = vec![
            Call::holding(lock("alone")).await,
            Call::holding(lock("once").once(HOUR)).await,
            Call::holding(lock("shared").shared()).await,
            Call::holding(lock("permits").permits(2)).await,
            Call::holding(lock("permits").permits(2)).await,
            Call::holding(here.lock_all([tagged("several"), "elsewhere".into()]).ttl(ttl).wait(PATIENCE)).await,
        ];
        let waiter = Call::start(there.lock(tagged("alone")).wait_forever()).await;
        queued(&here, &tagged("alone"), 1).await;
        Self { here, there, holders, waiter }
    }

    /// Every holder is renewed from now on, and the waiter is still out.
    async fn rides_on(&self) {
        renewed(&self.holders).await;
        assert!(!self.waiter.has_entered(), "the waiter got a held lock");
    }

    /// Every mode still excludes whom it should, and ends as if nothing had happened.
    async fn disperse(mut self) {
        let lock = |name| self.there.lock(tagged(name)).wait(A_WHILE);
        let refusals = tokio::join!(
            lock("once").once(HOUR).run(forbidden()),
            lock("shared").run(forbidden()),
            lock("permits").permits(2).run(forbidden()),
            lock("several").run(forbidden()),
            self.there.lock("elsewhere").wait(A_WHILE).run(forbidden()),
        );
        for refusal in <[Outcome; 5]>::from(refusals) {
            assert_matches!(refusal, Err(LockError::Busy { .. }));
        }
        lock("shared").shared().wait(PROMPTLY).run(token()).await.unwrap();

        let old_token = self.holders[0].lease().token();
        assert!(!self.waiter.has_entered(), "the waiter got a held lock");
        for holder in self.holders {
            holder.finish().await.unwrap();
        }
        assert_rising(&[old_token, self.waiter.entered().await.token()]);
        self.waiter.finish().await.unwrap();
        for name in ["done", "once"] {
            let repeat = lock(name).once(HOUR).wait(PROMPTLY).run(forbidden()).await;
            assert_matches!(repeat, Err(LockError::AlreadyDone { .. }));
        }
        for key in [tagged("shared"), tagged("permits"), tagged("several"), "elsewhere".into()] {
            take_promptly(&self.there, &key).await;
        }
    }
}

/// A subscribed waiter first asks again by timer after 255 ms, so one that is in sooner was woken.
pub async fn assert_woken_by_push(here: &Locker, there: &Locker, key: &str, primary: &Server) {
    eventually("a waiter to be woken before its timer", async || {
        let holder = Call::holding(here.lock(key).wait(PATIENCE)).await;
        first_renewal(here, key).await;
        let started = Instant::now();
        let mut waiter = Call::start(there.lock(key).wait(PATIENCE)).await;
        queued(here, key, 1).await;
        holder.finish().await.unwrap();
        waiter.entered().await;
        let waited = started.elapsed();
        waiter.finish().await.unwrap();
        waited < ms(250)
    })
    .await;
    // A Sentinel closes every connection of a node that it reconfigures.
    wait_for_a_locker(primary);
}

fn wait_for_a_locker(server: &Server) {
    wait_until("a locker to subscribe", || !server.query::<Vec<String>>(&["PUBSUB", "CHANNELS", "*wake*"]).is_empty());
}
