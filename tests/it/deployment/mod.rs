//! What docs/deployment.md says about reaching servers, and about the servers themselves.

mod acl;
mod addresses;
mod credentials;
mod hosted;
mod links;
mod servers;
mod tls;

use crate::harness::*;
use crate::topology::{TTL, renewed};

/// Takes, renews, hands over and releases locks of every mode.
async fn use_every_mode(url: &str) {
    let (here, there) = (connect(url).await, connect(url).await);
    let lock = |key| here.lock(key).ttl(TTL).wait(PROMPTLY);
    let holders = [
        Call::holding(lock("alone")).await,
        Call::holding(lock("once").once(HOUR)).await,
        Call::holding(lock("shared").shared()).await,
        Call::holding(lock("permits").permits(2).min_hold(ms(1))).await,
    ];
    let waiter = Call::start(there.lock_all(["alone", "permits", "shared"]).wait(PATIENCE)).await;
    renewed(&holders).await;
    assert!(!waiter.has_entered(), "the waiter got a held lock");
    for holder in holders {
        holder.finish().await.unwrap();
    }
    waiter.finish().await.unwrap();
    let repeat = there.lock("once").once(HOUR).wait(PROMPTLY).run(forbidden()).await;
    assert_matches!(repeat, Err(LockError::AlreadyDone { .. }));
}

/// Connecting fails for good, and names `cause`.
async fn assert_invalid(url: &str, cause: &str) {
    let error = Locker::connect(url).await.unwrap_err();
    assert_says(&error, cause);
    assert_matches!(error, LockError::Invalid { .. });
}

/// Makes a cluster of two nodes, which meet at the second one's `host` and `port`.
fn join(first: &Server, second: &Server, host: &str, port: u16) {
    for (node, slots) in [(first, 0..8192), (second, 8192..16384)] {
        redis::cmd("CLUSTER").arg("ADDSLOTS").arg(Vec::from_iter(slots)).exec(&mut node.connection()).unwrap();
    }
    first.run(&["CLUSTER", "MEET", host, &port.to_string()]);
    wait_until("the cluster to serve", || {
        [first, second].iter().all(|node| node.query::<String>(&["CLUSTER", "INFO"]).contains("cluster_state:ok"))
    });
}
