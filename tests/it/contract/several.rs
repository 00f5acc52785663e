//! Several keys in one call.

use crate::harness::*;

on_every_store!(
    every_key_is_held_and_has_a_token,
    opposite_orders_do_not_deadlock,
    one_busy_key_leaves_the_others_free,
    keys_already_taken_are_renewed_during_the_wait,
    losing_one_key_stops_the_body_and_frees_the_rest,
    several_keys_can_be_shared,
);

async fn every_key_is_held_and_has_a_token(store: &Store) {
    let holder = Call::holding(store.here.lock_all(["c", "a", "b", "a"])).await;
    assert_eq!(Some(holder.lease().token()), holder.lease().token_for("c"));
    let tokens = ["a", "b", "c"].map(|key| (key, holder.lease().token_for(key).unwrap()));
    for (key, _) in tokens {
        assert!(!is_free(&store.there, key).await, "{key}");
    }
    holder.finish().await.unwrap();
    for (key, earlier) in tokens {
        assert!(store.there.lock(key).wait(ms(0)).run(token()).await.unwrap() > earlier);
    }
}

async fn opposite_orders_do_not_deadlock(store: &Store) {
    let room = Room::default();
    let orders = [["a", "b"], ["b", "a"], ["b", "a"], ["a", "b"]];
    in_parallel(store.callers(4).zip(orders).map(|(locker, keys)| {
        let room = room.clone();
        async move {
            for _ in 0..50 {
                locker.lock_all(keys).wait(PROMPTLY).run(room.clone().visit(ms(0))).await.unwrap();
            }
        }
    }))
    .await;
    assert_eq!(room.peak(), 1);
}

async fn one_busy_key_leaves_the_others_free(store: &Store) {
    let _held = store.hold_elsewhere("b");
    for wait in [ms(0), ms(200)] {
        let outcome = store.here.lock_all(["a", "b", "c"]).wait(wait).run(forbidden()).await;
        assert_matches!(outcome, Err(LockError::Busy { key, .. }) if key == "b");
        assert!(is_free(&store.there, "a").await);
        // It was tried together with b, and its shard may answer later.
        take_promptly(&store.there, "c").await;
    }
}

async fn keys_already_taken_are_renewed_during_the_wait(store: &Store) {
    let held = store.hold_elsewhere("b");
    let call = Call::start(store.here.lock_all(["a", "b"]).ttl(SHORT_TTL).wait(PATIENCE)).await;
    sleep(2 * SHORT_TTL).await;
    assert!(!is_free(&store.there, "a").await);
    drop(held);
    call.finish().await.unwrap();
}

async fn losing_one_key_stops_the_body_and_frees_the_rest(store: &Store) {
    let holder = Call::holding(store.here.lock_all(["a", "b", "c"]).ttl(secs(3))).await;
    store.lose("b");
    assert_matches!(holder.outcome().await, Err(LockError::Lost { key, .. }) if key == "b");
    assert!(is_free(&store.there, "a").await && is_free(&store.there, "c").await);
}

async fn several_keys_can_be_shared(store: &Store) {
    let first = Call::holding(store.here.lock_all(["a", "b"]).shared()).await;
    let second = Call::holding(store.there.lock_all(["b", "a"]).shared()).await;
    first.finish().await.unwrap();
    assert!(!is_free(&store.here, "b").await);
    second.finish().await.unwrap();
    assert!(is_free(&store.here, "b").await);
}
