//! Connections that break, go silent or lose a reply.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use lock_test_support::{Direction, Fault};

use super::{Rig, names_the_key};
use crate::harness::*;

#[distributed_lock(key = "k", ttl = "600ms", locker = locker)]
async fn three_seconds(locker: &Locker, after_200_ms: impl FnOnce()) -> Outcome {
    sleep(ms(200)).await;
    after_200_ms();
    sleep(ms(2800)).await;
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_deleted_key_stops_the_body() {
    let rig = Rig::start().await;
    let outcome = three_seconds(&rig.locker, || rig.server.run(&["DEL", "lock:k"])).await;
    assert_matches!(outcome, Err(LockError::Lost { finished: false, .. }));
    assert!(!rig.key_exists());
}

#[tokio::test(flavor = "multi_thread")]
async fn silence_stops_the_body_before_its_lease_can_expire() {
    let rig = Rig::start().await;
    let rival_entered = std::sync::atomic::AtomicBool::new(false);
    let (silence, silenced) = tokio::sync::oneshot::channel();
    let holder = rig.locker.lock("k").ttl(ms(600)).run(async {
        sleep(ms(200)).await;
        rig.proxy.silence();
        silence.send(()).unwrap();
        while !rival_entered.load(SeqCst) {
            sleep(ms(1)).await;
        }
        Outcome::Ok(())
    });
    let takeover = async {
        silenced.await.unwrap();
        let enter = async { Outcome::Ok(rival_entered.swap(true, SeqCst)) };
        rig.rival.lock("k").wait(PATIENCE).run(enter).await.unwrap();
    };
    let (outcome, ()) = promptly(async { tokio::join!(holder, takeover) }).await;
    assert_matches!(outcome, Err(LockError::Lost { finished: false, .. }));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_local_deadline_comes_before_the_servers_however_slow_the_replies() {
    let rig = Rig::start().await;
    rig.proxy.delay(Direction::Replies, ms(300));
    let holder = Call::holding(rig.locker.lock("k").ttl(secs(3))).await;
    for _ in 0..25 {
        let asked = Instant::now();
        let local = holder.lease().remaining();
        let on_server = ms(rig.server.query(&["PTTL", "lock:k"]));
        assert!(local <= on_server + asked.elapsed(), "{local:?} against {on_server:?}");
        sleep(ms(100)).await;
    }
    holder.finish().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_break_on_any_connection_pauses_the_body_until_redis_confirms_it() {
    for broken in 0..2 {
        let rig = Rig::start().await;
        let steps = Arc::new(AtomicUsize::new(0));
        let (leases, mut lease_seen) = tokio::sync::mpsc::unbounded_channel();
        let counted = steps.clone();
        let call = tokio::spawn(rig.locker.lock("k").run(async move {
            while leases.send(lease()).is_ok() {
                counted.fetch_add(1, SeqCst);
                sleep(ms(5)).await;
            }
            Outcome::Ok(())
        }));
        let lease = lease_seen.recv().await.unwrap();
        first_renewal(&rig.rival, "k").await;

        rig.proxy.silence();
        rig.proxy.connections()[broken].cut();
        promptly(eventually("doubt", async || !lease.is_held())).await;
        let paused_at = steps.load(SeqCst);
        sleep(A_WHILE).await;
        assert!(steps.load(SeqCst) <= paused_at + 1, "the body ran in doubt");

        rig.proxy.heal();
        drop(lease_seen);
        promptly(call).await.unwrap().unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_outage_at_release_never_replaces_the_bodys_result() {
    let rig = Rig::start().await;
    for result in [Ok(7), Err("sold out")] {
        let outcome = rig.locker.lock("k").wait(PROMPTLY).run(async {
            rig.proxy.refuse();
            rig.proxy.cut();
            result.map_err(anyhow::Error::msg)
        });
        let outcome = promptly(outcome).await.map_err(|error| error.to_string());
        assert_eq!(outcome, result.map_err(String::from));
        assert!(rig.key_exists());
        rig.proxy.heal();
        take_promptly(&rig.rival, "k").await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_marker_whose_write_fails_once_is_written_on_the_retry() {
    let rig = Rig::start().await;
    let holder = Call::holding(rig.locker.lock("k").once(HOUR)).await;
    first_renewal(&rig.rival, "k").await;
    let repeat = tokio::spawn(rig.rival.lock("k").once(HOUR).wait(PROMPTLY).run(forbidden()));
    let trap = rig.proxy.trap(Fault::Cut, names_the_key);
    holder.finish().await.unwrap();
    assert!(trap.sprung().is_some());
    assert_matches!(repeat.await.unwrap(), Err(LockError::AlreadyDone { .. }));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_marker_is_still_written_after_the_key_has_expired() {
    let rig = Rig::start().await;
    let outcome = rig.locker.lock("k").ttl(SHORT_TTL).once(HOUR).run(async {
        rig.proxy.refuse();
        rig.proxy.cut();
        Outcome::Ok(())
    });
    assert_matches!(promptly(outcome).await, Ok(()) | Err(LockError::Lost { finished: true, .. }));
    wait_until("the key to expire", || !rig.key_exists());
    rig.proxy.heal();
    let is_marked = async || rig.rival.inspect("k").await.unwrap().done_for.is_some();
    promptly(eventually("the marker", is_marked)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn busy_unavailable_and_lost_are_told_apart() {
    let rig = Rig::start().await;
    let holder = Call::holding(rig.rival.lock("k").ttl(SHORT_TTL)).await;
    let attempt = || rig.locker.lock("k").wait(ms(100)).run(forbidden());
    assert_matches!(attempt().await, Err(LockError::Busy { .. }));

    rig.server.kill();
    let error = promptly(attempt()).await.unwrap_err();
    assert_matches!(error, LockError::Unavailable { .. });
    assert_eq!((error.key(), error.body_started()), (Some("k"), false));
    assert_matches!(holder.outcome().await, Err(LockError::Lost { .. }));
}

#[tokio::test(flavor = "multi_thread")]
async fn re_entry_needs_no_redis() {
    let rig = Rig::start().await;
    let nested = rig.locker.lock("k").run(async {
        rig.proxy.silence();
        let nested = futures::FutureExt::now_or_never(rig.locker.lock("k").run(token()));
        rig.proxy.heal();
        Outcome::Ok(nested)
    });
    assert_matches!(nested.await, Ok(Some(Ok(_))));
}
