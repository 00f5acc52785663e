//! `inspect`, `list` and `revoke`.

use std::time::SystemTime;

use lock_core::{HolderState, Mode};

use crate::harness::*;

on_every_store!(
    inspect_shows_nothing_on_a_free_key,
    inspect_names_the_holder,
    inspect_shows_markers_min_holds_and_foreign_values,
    inspect_shows_a_waiter_behind_a_min_hold,
    inspect_shows_a_waiter_behind_shared_holders,
    list_finds_matching_locks_and_markers_in_order,
    revoke_stops_the_holder_before_anyone_else_gets_in,
    a_revoked_key_stays_taken_until_its_holder_lets_go,
    a_revoked_guard_that_is_never_released_frees_its_key_after_its_ttl,
    revoke_with_a_stale_token_does_nothing,
);

on_redis!(inspect_lists_waiting_processes_in_order,);

async fn inspect_shows_nothing_on_a_free_key(store: &Store) {
    let info = store.there.inspect("k").await.unwrap();
    assert_eq!(info.key, "k");
    assert_matches!((&info.holders[..], &info.waiters[..], info.foreign, info.done_for), ([], [], None, None));
}

async fn inspect_names_the_holder(store: &Store) {
    let before = SystemTime::now() - secs(1);
    let call = Call::holding(store.here.lock("k").ttl(secs(20))).await;
    first_renewal(&store.there, "k").await;
    let info = store.there.inspect("k").await.unwrap();
    let [holder] = &info.holders[..] else { panic!("{info:?}") };
    assert_eq!((holder.pid, holder.token), (std::process::id(), Some(call.lease().token())));
    assert_eq!((holder.mode, holder.state), (Mode::Exclusive, HolderState::Held));
    assert!(!holder.host.is_empty());
    assert!((before..SystemTime::now() + secs(1)).contains(&holder.since.unwrap()));
    assert!((secs(10)..=secs(20)).contains(&holder.lease_left), "{:?}", holder.lease_left);
}

async fn inspect_lists_waiting_processes_in_order(store: &Store) {
    let _holder = Call::holding(store.here.lock("k").permits(2)).await;
    let _writer = Call::start(store.there.lock("k").wait(PATIENCE)).await;
    store.queued("k", 1).await;
    let _reader = Call::start(store.another().await.lock("k").shared().wait(PATIENCE)).await;
    store.queued("k", 2).await;

    let info = store.here.inspect("k").await.unwrap();
    assert_eq!(info.holders[0].mode, Mode::Permits(2));
    let waiters: Vec<_> = info.waiters.iter().map(|waiter| (waiter.pid, waiter.mode)).collect();
    assert_eq!(waiters, [Mode::Exclusive, Mode::Shared].map(|mode| (std::process::id(), mode)));
}

async fn inspect_shows_markers_min_holds_and_foreign_values(store: &Store) {
    store.here.lock("done").once(HOUR).run(token()).await.unwrap();
    store.here.lock("kept").min_hold(HOUR).run(token()).await.unwrap();
    let _held = store.hold_elsewhere("foreign");

    let inspect = async |key| store.there.inspect(key).await.unwrap();
    assert!((HOUR - PATIENCE..=HOUR).contains(&inspect("done").await.done_for.unwrap()));
    assert_eq!(inspect("kept").await.holders[0].state, HolderState::MinHold);
    assert!(inspect("foreign").await.foreign.is_some());
}

/// Queues an exclusive call, sees it listed, and sees it go when it gives up.
async fn assert_a_waiter_is_shown(store: &Store) {
    let waiters = async || store.here.inspect("k").await.unwrap().waiters;
    let call = Call::start(store.there.lock("k").wait(PATIENCE)).await;
    promptly(queued(&store.here, "k", 1)).await;
    assert_matches!(&waiters().await[..], [only] if only.pid == std::process::id() && only.mode == Mode::Exclusive);

    call.abort().await;
    promptly(eventually("the waiter to leave", async || waiters().await.is_empty())).await;
}

async fn inspect_shows_a_waiter_behind_a_min_hold(store: &Store) {
    store.here.lock("k").min_hold(HOUR).run(token()).await.unwrap();
    assert_a_waiter_is_shown(store).await;
}

async fn inspect_shows_a_waiter_behind_shared_holders(store: &Store) {
    let _first = Call::holding(store.here.lock("k").shared()).await;
    let _second = Call::holding(store.here.lock("k").shared()).await;
    assert_a_waiter_is_shown(store).await;
}

async fn list_finds_matching_locks_and_markers_in_order(store: &Store) {
    let keys: Vec<_> = (10..40).map(|number| format!("job:{number}")).collect();
    let _jobs = store.here.lock_all(&keys[1..]).acquire().await.unwrap();
    store.here.lock(&keys[0]).once(HOUR).run(token()).await.unwrap();
    let _other = store.here.lock("other").acquire().await.unwrap();

    let list = async |pattern| -> Vec<_> {
        store.there.list(pattern).await.unwrap().into_iter().map(|info| info.key).collect()
    };
    assert_eq!(list("job:*").await, keys);
    assert_eq!(list("job:?0").await, ["job:10", "job:20", "job:30"]);
    assert_eq!(list("*").await.len(), 31);
    assert_eq!(list("job").await, [""; 0]);
}

async fn revoke_stops_the_holder_before_anyone_else_gets_in(store: &Store) {
    let holder = Call::holding(store.here.lock("k").ttl(secs(3))).await;
    let mut waiter = Call::start(store.there.lock("k").wait(PATIENCE)).await;
    first_renewal(&store.there, "k").await;
    assert!(store.there.revoke("k", holder.lease().token()).await.unwrap());

    promptly(waiter.entered()).await;
    assert!(holder.body_is_dropped());
    assert_matches!(holder.outcome().await, Err(LockError::Lost { finished: false, .. }));
    waiter.finish().await.unwrap();
}

async fn a_revoked_key_stays_taken_until_its_holder_lets_go(store: &Store) {
    let guard = store.here.lock("k").wait(PATIENCE).acquire().await.unwrap();
    first_renewal(&store.there, "k").await;
    assert!(store.there.revoke("k", guard.lease().token()).await.unwrap());
    promptly(guard.lease().lost()).await;
    assert!(!is_free(&store.there, "k").await);

    assert_matches!(guard.release().await, Err(LockError::Lost { .. }));
    take_promptly(&store.there, "k").await;
}

async fn a_revoked_guard_that_is_never_released_frees_its_key_after_its_ttl(store: &Store) {
    let (started, ttl) = (Instant::now(), secs(2));
    let guard = store.here.lock("k").ttl(ttl).acquire().await.unwrap();
    first_renewal(&store.there, "k").await;
    assert!(store.there.revoke("k", guard.lease().token()).await.unwrap());

    let successor = Call::holding(store.there.lock("k").wait(PROMPTLY)).await;
    assert!(started.elapsed() >= ttl - ms(10), "{:?}", started.elapsed());
    assert_matches!(guard.release().await, Err(LockError::Lost { .. }));
    assert!(!is_free(&store.here, "k").await);
    successor.finish().await.unwrap();
}

async fn revoke_with_a_stale_token_does_nothing(store: &Store) {
    let stale = take_promptly(&store.here, "k").await;
    assert!(!store.there.revoke("k", stale).await.unwrap());
    let holder = Call::holding(store.here.lock("k")).await;
    first_renewal(&store.there, "k").await;
    assert!(!store.there.revoke("k", stale).await.unwrap());
    holder.finish().await.unwrap();
}
