//! A nested call goes in on what its enclosing calls hold.

use futures::future::try_join_all;

use crate::harness::*;

on_every_store!(
    a_nested_call_keeps_the_token_and_does_not_release,
    a_nested_call_sees_the_tokens_of_enclosing_calls,
    siblings_exclude_each_other_at_every_depth,
    shared_siblings_overlap_inside_an_exclusive_call,
    a_spawned_task_inherits_nothing,
    a_nested_call_that_asks_for_more_fails_at_once,
    a_nested_reader_does_not_queue_behind_a_writer,
    a_nested_call_takes_only_the_keys_that_are_not_held,
    a_loss_stops_the_nested_body_too,
);

on_redis!(another_locker_does_not_re_enter,);

async fn a_nested_call_keeps_the_token_and_does_not_release(store: &Store) {
    let outcome = store.here.lock("k").run(async {
        let nested = store.here.lock("k").wait(ms(0)).run(token()).await?;
        assert_eq!(nested, lease().token());
        let rival = tokio::spawn(store.there.lock("k").wait(ms(0)).run(forbidden()));
        assert_matches!(rival.await.unwrap(), Err(LockError::Busy { .. }));
        Outcome::Ok(())
    });
    outcome.await.unwrap();
    assert!(lock_core::current().is_none());
    assert!(is_free(&store.there, "k").await);
}

async fn a_nested_call_sees_the_tokens_of_enclosing_calls(store: &Store) {
    let locker = &store.here;
    let outcome = locker.lock("outer").run(async {
        let outer = lease().token();
        let inner = locker.lock("inner").run(async {
            assert_eq!(lease().token_for("outer"), Some(outer));
            assert_eq!(lease().token_for("inner"), Some(lease().token()));
            assert_eq!(lease().token_for("neither"), None);
            locker.lock("outer").wait(ms(0)).run(token()).await
        });
        assert_eq!(inner.await?, outer);
        assert_eq!(lease().token_for("inner"), None);
        Outcome::Ok(())
    });
    outcome.await.unwrap();
}

async fn siblings_exclude_each_other_at_every_depth(store: &Store) {
    let (locker, room) = (&store.here, Room::default());
    let leaf = || locker.lock("k").wait(PATIENCE).run(room.clone().visit(ms(5)));
    let branch = || locker.lock("k").wait(PATIENCE).run(try_join_all([leaf(), leaf(), leaf()]));
    let root = || locker.lock("k").wait(PATIENCE).run(try_join_all([branch(), branch()]));
    try_join_all([root(), root()]).await.unwrap();
    assert_eq!(room.peak(), 1);
}

async fn shared_siblings_overlap_inside_an_exclusive_call(store: &Store) {
    let both_in = tokio::sync::Barrier::new(2);
    let reader = || {
        store.here.lock("k").shared().run(async {
            both_in.wait().await;
            token().await
        })
    };
    let tokens = promptly(store.here.lock("k").run(try_join_all([reader(), reader()]))).await.unwrap();
    assert_eq!(tokens[0], tokens[1]);
}

async fn a_spawned_task_inherits_nothing(store: &Store) {
    let locker = store.here.clone();
    let task = async move { (lock_core::current().is_some(), is_free(&locker, "k").await) };
    let seen = store.here.lock("k").run(async { Outcome::Ok(tokio::spawn(task).await.unwrap()) });
    assert_eq!(seen.await.unwrap(), (false, false));
}

async fn a_nested_call_that_asks_for_more_fails_at_once(store: &Store) {
    let lock = || store.here.lock("k").wait(PATIENCE);
    let refusals = promptly(async {
        [
            lock().shared().run(lock().run(forbidden())).await,
            lock().permits(2).run(lock().run(forbidden())).await,
            lock().permits(2).run(lock().permits(3).run(forbidden())).await,
            lock().run(lock().once(HOUR).run(forbidden())).await,
            lock().run(lock().min_hold(HOUR).run(forbidden())).await,
        ]
    });
    for refusal in refusals.await {
        assert_matches!(refusal, Err(LockError::Invalid { key: Some(key), .. }) if key == "k");
    }
}

async fn a_nested_reader_does_not_queue_behind_a_writer(store: &Store) {
    let writer = store.here.lock("k").shared().run(async {
        let writer = Call::start(store.there.lock("k").wait(PATIENCE)).await;
        store.queued("k", 1).await;
        store.here.lock("k").shared().wait(ms(0)).run(token()).await?;
        Outcome::Ok(writer)
    });
    writer.await.unwrap().finish().await.unwrap();
}

async fn a_nested_call_takes_only_the_keys_that_are_not_held(store: &Store) {
    let outcome = store.here.lock("a").run(async {
        let both = store.here.lock_all(["a", "b"]).wait(ms(0));
        let nested = both.run(async { Outcome::Ok(lease().token_for("a")) }).await?;
        assert_eq!(nested, Some(lease().token()));
        let rival = store.there.clone();
        let free = tokio::spawn(async move { (is_free(&rival, "a").await, is_free(&rival, "b").await) });
        Outcome::Ok(free.await.unwrap())
    });
    assert_eq!(outcome.await.unwrap(), (false, true));
}

async fn a_loss_stops_the_nested_body_too(store: &Store) {
    let lock = || store.here.lock("k").ttl(SHORT_TTL);
    let outcome = lock().run(lock().run(async {
        store.lose("k");
        std::future::pending::<Outcome>().await
    }));
    assert_matches!(promptly(outcome).await, Err(LockError::Lost { finished: false, .. }));
}

async fn another_locker_does_not_re_enter(store: &Store) {
    let nested = store.there.lock("k").wait(ms(0)).run(forbidden());
    assert_matches!(store.here.lock("k").run(nested).await, Err(LockError::Busy { .. }));
}
