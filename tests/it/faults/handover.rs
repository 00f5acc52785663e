//! A stall that begins just as a lock has passed from one process to another.

use lock_core::{Lock, kind};
use tokio::sync::oneshot;

use super::Rig;
use crate::harness::*;

struct Stall {
    begin: fn(&Rig),
    end: fn(&Rig),
}

const FROZEN_SERVER: Stall = Stall { begin: |rig| rig.server.freeze(), end: |rig| rig.server.resume() };
/// The rival still reaches the server, and would take a key that ran out.
const SILENT_HOLDER: Stall = Stall { begin: |rig| rig.proxy.silence(), end: |rig| rig.proxy.heal() };

async fn is_only_a_pause<K: kind::Accepts<Outcome>>(stall: Stall, mode: fn(Lock) -> Lock<K>) {
    let rig = Rig::start().await;
    let predecessor = Call::holding(rig.rival.lock("k")).await;
    // Done first, so that the key passes soon after the call has queued, when a push alone grants it.
    let third = connect(rig.server.url()).await;
    take_promptly(&third, "warm-up").await;
    first_renewal(&third, "k").await;

    let (enter, entered) = oneshot::channel();
    let (finish, finished) = oneshot::channel();
    let call = mode(rig.locker.lock("k").ttl(secs(30)).wait(PATIENCE)).run(async {
        (stall.begin)(&rig);
        enter.send(lease()).unwrap();
        finished.await.unwrap()
    });
    // Outside the body, which is not polled while its lease is in doubt.
    let stage = async {
        queued(&rig.rival, "k", 1).await;
        let rival = Call::start(third.lock("k").wait(PATIENCE)).await;
        queued(&rig.rival, "k", 2).await;
        let (released, lease) = tokio::join!(predecessor.finish(), async {
            let lease = entered.await.unwrap();
            sleep(ms(1200)).await;
            (stall.end)(&rig);
            lease
        });
        released.unwrap();
        eventually("the lease to be confirmed", async || lease.is_held()).await;
        rival.stays_out().await;
        finish.send(Ok(())).unwrap();
        rival.finish().await
    };
    tokio::try_join!(call, stage).unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lease_that_has_just_changed_process_survives_a_frozen_server() {
    is_only_a_pause(FROZEN_SERVER, |lock| lock).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lease_that_has_just_changed_process_survives_a_silence_of_its_own() {
    is_only_a_pause(SILENT_HOLDER, |lock| lock).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_share_that_has_just_changed_process_survives_a_silence_of_its_own() {
    is_only_a_pause(SILENT_HOLDER, Lock::shared).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_permit_that_has_just_changed_process_survives_a_frozen_server() {
    is_only_a_pause(FROZEN_SERVER, |lock| lock.permits(2)).await;
}
