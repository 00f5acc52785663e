//! Requests, replies and wake-ups that arrive after their time.

use std::time::Duration;

use lock_core::HolderState;
use lock_test_support::{Connection, Direction, Fault, Request};

use super::{Rig, names_the_key};
use crate::harness::*;

/// Delivers a connection's held requests, and waits until the server has answered.
fn land(stalled: &Connection) {
    stalled.hold(Direction::Replies);
    stalled.deliver(Direction::Requests);
    wait_until("the reply", || stalled.backlog(Direction::Replies) > 0);
}

/// Lets a renewal land after its call has returned and `meanwhile` has run.
async fn deliver_a_renewal_late(rig: &Rig, meanwhile: impl FnOnce()) {
    let holder = Call::holding(rig.locker.lock("k").ttl(secs(6))).await;
    first_renewal(&rig.rival, "k").await;
    let stalled = rig.proxy.trap(Fault::Hold(Direction::Requests), names_the_key).wait();
    holder.finish().await.unwrap();
    wait_until("the release", || !rig.key_exists());
    meanwhile();
    land(&stalled);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_renewal_that_lands_after_the_release_does_not_revive_the_key() {
    let rig = Rig::start().await;
    deliver_a_renewal_late(&rig, || {}).await;
    assert!(!rig.key_exists());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_renewal_that_lands_after_the_release_leaves_the_next_holder_alone() {
    let rig = Rig::start().await;
    deliver_a_renewal_late(&rig, || rig.server.run(&["SET", "lock:k", "next"])).await;
    assert_eq!(rig.server.query::<String>(&["GET", "lock:k"]), "next");
    assert_eq!(rig.server.query::<i64>(&["PTTL", "lock:k"]), -1);
}

/// Lets the marker of a first run land after its lease has ended and a second run has left its own.
/// Returns what the marker held before and after, and its life.
async fn deliver_a_marker_late(first_life: Duration, second_life: Duration) -> (String, String, Duration) {
    let rig = Rig::start().await;
    let first = Call::holding(rig.locker.lock("k").ttl(SHORT_TTL).once(first_life).wait(PATIENCE)).await;
    first_renewal(&rig.rival, "k").await;
    let trap = rig.proxy.trap(Fault::Hold(Direction::Requests), |request| request.has("once1 "));
    rig.proxy.silence();
    assert_matches!(first.finish().await, Ok(()) | Err(LockError::Lost { finished: true, .. }));
    let stalled = trap.wait();

    let second = rig.rival.lock("k").once(second_life).replay().wait(PATIENCE);
    second.run(async { Outcome::Ok("second".to_owned()) }).await.unwrap();
    let marker = rig.server.query::<Vec<String>>(&["KEYS", "*once*"]).remove(0);
    let before = rig.server.query(&["GET", &marker]);
    land(&stalled);
    (before, rig.server.query(&["GET", &marker]), ms(rig.server.query(&["PTTL", &marker])))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_late_marker_neither_shortens_nor_replaces_the_next() {
    let (before, after, life) = deliver_a_marker_late(HOUR, 24 * HOUR).await;
    assert!(life > 23 * HOUR, "the marker was cut to {life:?}");
    assert_eq!(after, before);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_late_marker_still_lasts_for_its_own_time() {
    let (before, after, life) = deliver_a_marker_late(24 * HOUR, HOUR).await;
    assert!(life > 23 * HOUR, "the marker lasts only {life:?}");
    assert_eq!(after, before);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_resent_marker_is_written_again_for_a_wait_to_cover() {
    let rig = Rig::start().await;
    let call = Call::holding(rig.locker.lock("k").once(HOUR)).await;
    first_renewal(&rig.rival, "k").await;
    let mut sends = 1..;
    rig.proxy.trap(Fault::DropReply, |request| request.has("once1 "));
    let resend = rig
        .proxy
        .trap(Fault::Hold(Direction::Requests), move |request| request.has("once1 ") && sends.next() == Some(2));
    call.finish().await.unwrap();
    let stalled = resend.wait();
    rig.proxy.refuse();

    // A foreign value leaves the script nothing else to write.
    rig.server.run(&["SET", "lock:k", "foreign"]);
    let changes = || rig.server.info::<u64>("rdb_changes_since_last_save");
    let before = changes();
    stalled.deliver(Direction::Requests);
    promptly(eventually("the marker to be written again", async || changes() > before)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_late_forget_leaves_the_next_marker_alone() {
    let rig = Rig::start().await;
    let once = || rig.rival.lock("k").once(HOUR);
    once().run(token()).await.unwrap();
    let marker = rig.server.query::<Vec<String>>(&["KEYS", "*once*"]).remove(0);
    let removes = move |request: &Request| request.has(&marker) && !request.has("0");
    let trap = rig.proxy.trap(Fault::Hold(Direction::Requests), removes);
    assert_matches!(rig.locker.forget("k").await, Err(LockError::Unavailable { .. }));
    assert!(rig.rival.forget("k").await.unwrap());
    once().run(token()).await.unwrap();

    land(&trap.wait());
    assert_matches!(once().run(forbidden()).await, Err(LockError::AlreadyDone { .. }));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_late_acquire_undoes_neither_a_revocation_nor_the_end_of_a_hold() {
    for (is_revoked, state) in [(true, HolderState::Revoked), (false, HolderState::MinHold)] {
        let rig = Rig::start().await;
        let trap = rig.proxy.trap(Fault::Hold(Direction::Requests), names_the_key);
        let guard = rig.locker.lock("k").min_hold(HOUR).wait(PATIENCE).acquire().await.unwrap();
        if is_revoked {
            assert!(rig.rival.revoke("k", guard.lease().token()).await.unwrap());
        } else {
            guard.release().await.unwrap();
        }
        // Keeps the locker from mending anything.
        rig.proxy.silence();
        land(&trap.wait());
        assert_eq!(rig.rival.inspect("k").await.unwrap().holders[0].state, state);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_late_acquire_that_finds_a_marker_leaves_its_own_min_hold_alone() {
    let rig = Rig::start().await;
    let trap = rig.proxy.trap(Fault::Hold(Direction::Requests), names_the_key);
    rig.locker.lock("k").once(HOUR).min_hold(HOUR).wait(PATIENCE).run(token()).await.unwrap();
    land(&trap.wait());
    assert!(rig.key_exists());
}
