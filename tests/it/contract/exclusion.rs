//! One body at a time, for as long as it takes, each with a higher token.

use std::sync::{Arc, Mutex};

use crate::harness::*;

on_every_store!(
    contending_bodies_never_overlap_and_their_tokens_rise,
    a_held_key_is_busy_in_every_process_and_others_are_free,
    a_body_ten_times_longer_than_its_ttl_keeps_the_lock,
    a_body_that_blocks_its_only_thread_keeps_the_lock,
    different_arguments_are_different_locks,
    braces_and_odd_text_lock_and_release,
);

on_redis!(the_key_expires_within_its_ttl_after_acquire_and_renewal, nothing_stays_in_redis_after_use,);

async fn contending_bodies_never_overlap_and_their_tokens_rise(store: &Store) {
    let (room, tokens) = (Room::default(), Arc::new(Mutex::new(Vec::new())));
    in_parallel(store.callers(16).map(|locker| {
        let (room, tokens) = (room.clone(), tokens.clone());
        async move {
            for _ in 0..10 {
                let body = async {
                    let token = room.clone().visit(ms(1)).await?;
                    tokens.lock().unwrap().push(token);
                    Outcome::Ok(())
                };
                locker.lock("k").wait(PATIENCE).run(body).await.unwrap();
            }
        }
    }))
    .await;
    let tokens = tokens.lock().unwrap();
    assert_eq!((room.peak(), tokens.len()), (1, 160));
    assert_rising(&tokens);
    assert!(tokens[0] > 0 && tokens[159] < 1 << 53);
}

async fn a_held_key_is_busy_in_every_process_and_others_are_free(store: &Store) {
    let holder = Call::holding(store.here.lock("k")).await;
    for locker in store.callers(2) {
        let error = locker.lock("k").wait(ms(0)).run(forbidden()).await.unwrap_err();
        assert_matches!(error, LockError::Busy { .. });
        assert_eq!((error.key(), error.body_started()), (Some("k"), false));
        assert!(is_free(&locker, "other").await);
    }
    holder.finish().await.unwrap();
}

async fn a_body_ten_times_longer_than_its_ttl_keeps_the_lock(store: &Store) {
    let ttl = SHORT_TTL;
    let holder = Call::holding(store.here.lock("k").ttl(ttl)).await;
    let rival = store.there.lock("k").wait(10 * ttl).run(forbidden()).await;
    assert_matches!(rival, Err(LockError::Busy { .. }));
    assert!(holder.lease().is_held());
    assert!(holder.lease().remaining() <= ttl);
    holder.finish().await.unwrap();
}

async fn a_body_that_blocks_its_only_thread_keeps_the_lock(store: &Store) {
    let (locker, (enter, entered)) = (store.here.clone(), tokio::sync::oneshot::channel());
    let (unblock, blocked) = std::sync::mpsc::channel();
    let holder = std::thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(locker.lock("k").ttl(SHORT_TTL).run(async {
            enter.send(()).unwrap();
            Outcome::Ok(blocked.recv().unwrap())
        }))
    });
    entered.await.unwrap();
    let rival = store.there.lock("k").wait(3 * SHORT_TTL).run(forbidden()).await;
    assert_matches!(rival, Err(LockError::Busy { .. }));
    unblock.send(7).unwrap();
    assert_matches!(holder.join().unwrap(), Ok(7));
}

#[distributed_lock(key = "pair:<left>:<right>", wait = "0s", locker = locker)]
async fn with_pair(locker: &Locker, left: &str, right: &str, body: impl Future<Output = Outcome>) -> Outcome {
    body.await
}

async fn different_arguments_are_different_locks(store: &Store) {
    let others = async {
        with_pair(&store.there, "a", "b:c", async { Ok(()) }).await?;
        with_pair(&store.there, "a%3Ab", "c", async { Ok(()) }).await?;
        assert!(!is_free(&store.there, "pair:a%3Ab:c").await);
        Ok(())
    };
    // Outside the call tree, so that re-entry cannot hide a clash.
    let (enter, entered) = tokio::sync::oneshot::channel();
    let (finish, finished) = tokio::sync::oneshot::channel();
    let holder = with_pair(&store.here, "a:b", "c", async {
        enter.send(()).unwrap();
        finished.await.unwrap()
    });
    let (outcome, ()) = tokio::join!(holder, async {
        entered.await.unwrap();
        finish.send(others.await).unwrap();
    });
    outcome.unwrap();
}

async fn braces_and_odd_text_lock_and_release(store: &Store) {
    for text in ["{a}", "{}", "}{", "", "{", "a{b}{c}", "*", " \r\n\0", "锁"] {
        with_pair(&store.here, text, text, async { Ok(()) }).await.unwrap();
        let key = format!("{text}.");
        let holder = Call::holding(store.here.lock(&key).once(HOUR)).await;
        assert!(!is_free(&store.there, &key).await, "{key:?}");
        holder.finish().await.unwrap();
        let repeat = store.there.lock(&key).once(HOUR).run(forbidden()).await;
        assert_matches!(repeat, Err(LockError::AlreadyDone { .. }), "{key:?}");
        assert!(is_free(&store.there, &key).await, "{key:?}");
    }
}

async fn the_key_expires_within_its_ttl_after_acquire_and_renewal(store: &Store) {
    let holder = Call::holding(store.here.lock("k").ttl(secs(2))).await;
    let started = Instant::now();
    while started.elapsed() < secs(3) {
        assert_matches!(store.redis::<i64>("PTTL", "k", &[]), 1..=2000);
        sleep(ms(50)).await;
    }
    holder.finish().await.unwrap();
}

async fn nothing_stays_in_redis_after_use(store: &Store) {
    let calls = store.callers(8).map(|locker| async move {
        let visit = || Room::default().visit(ms(5));
        locker.lock("plain").wait(PATIENCE).run(visit()).await?;
        locker.lock("shared").shared().wait(PATIENCE).run(visit()).await?;
        locker.lock("permits").permits(2).wait(PATIENCE).run(visit()).await?;
        locker.lock_all(["a", "b"]).wait(PATIENCE).run(visit()).await
    });
    for outcome in in_parallel(calls).await {
        outcome.unwrap();
    }
    promptly(eventually("Redis to empty", async || store.leftovers().is_empty())).await;
}
