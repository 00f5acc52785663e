//! `once`, `replay` and `forget`.

use crate::harness::*;

on_every_store!(
    a_repeat_is_refused_in_every_process,
    one_of_many_simultaneous_calls_runs,
    a_body_that_fails_or_is_dropped_may_run_again,
    the_marker_lapses,
    forgetting_lets_the_body_run_again,
    every_repeat_gets_the_first_value,
    a_value_that_is_missing_or_of_another_type_is_already_done,
    values_are_replayed_up_to_a_mebibyte,
);

async fn a_repeat_is_refused_in_every_process(store: &Store) {
    store.here.lock("k").once(HOUR).run(token()).await.unwrap();
    for locker in store.callers(2) {
        let error = locker.lock("k").once(HOUR).run(forbidden()).await.unwrap_err();
        assert_matches!(error, LockError::AlreadyDone { .. });
        assert_eq!((error.key(), error.body_started()), (Some("k"), false));
    }
    assert!(is_free(&store.there, "k").await, "a marker stops only `once` calls");
}

async fn one_of_many_simultaneous_calls_runs(store: &Store) {
    let calls =
        store.callers(20).map(|locker| locker.lock("k").once(HOUR).wait(PATIENCE).run(Room::default().visit(ms(20))));
    let (ran, refused): (Vec<_>, Vec<_>) = in_parallel(calls).await.into_iter().partition(Result::is_ok);
    assert_eq!(ran.len(), 1);
    for refusal in refused {
        assert_matches!(refusal, Err(LockError::AlreadyDone { .. }));
    }
}

async fn a_body_that_fails_or_is_dropped_may_run_again(store: &Store) {
    let lock = |locker: &Locker| locker.lock("k").once(HOUR).wait(PROMPTLY);
    let failed = Call::holding(lock(&store.here)).await.finish_with(Err(LockError::ShuttingDown)).await;
    assert_matches!(failed, Err(LockError::ShuttingDown));
    Call::holding(lock(&store.there)).await.abort().await;
    assert!(tokio::spawn(lock(&store.here).run(forbidden())).await.unwrap_err().is_panic());
    lock(&store.there).run(token()).await.unwrap();
}

async fn the_marker_lapses(store: &Store) {
    let started = Instant::now();
    store.here.lock("k").once(ms(700)).run(token()).await.unwrap();
    let repeat = async || store.there.lock("k").once(HOUR).run(token()).await.is_ok();
    promptly(eventually("the marker to lapse", repeat)).await;
    assert!(started.elapsed() >= ms(690));
}

async fn forgetting_lets_the_body_run_again(store: &Store) {
    assert!(!store.there.forget("k").await.unwrap());
    store.here.lock("k").once(HOUR).run(token()).await.unwrap();
    assert!(store.there.forget("k").await.unwrap());
    store.here.lock("k").once(HOUR).run(token()).await.unwrap();
}

async fn replayed<T>(locker: &Locker, value: T) -> Outcome<T>
where
    T: serde::Serialize + serde::de::DeserializeOwned,
{
    locker.lock("k").once(HOUR).replay().wait(PATIENCE).run(async { Ok(value) }).await
}

async fn every_repeat_gets_the_first_value(store: &Store) {
    let calls = store.callers(10).enumerate().map(|(caller, locker)| async move {
        replayed(&locker, (caller, u64::MAX, "票\0\n".to_owned())).await.unwrap()
    });
    let values = in_parallel(calls).await;
    assert!(values.iter().all(|value| *value == values[0]), "{values:?}");
    let without_replay = store.there.lock("k").once(HOUR).run(forbidden()).await;
    assert_matches!(without_replay, Err(LockError::AlreadyDone { .. }));
}

async fn a_value_that_is_missing_or_of_another_type_is_already_done(store: &Store) {
    store.here.lock("k").once(HOUR).run(token()).await.unwrap();
    assert_matches!(replayed(&store.there, 1).await, Err(LockError::AlreadyDone { .. }));

    store.here.forget("k").await.unwrap();
    replayed(&store.here, "text".to_owned()).await.unwrap();
    assert_matches!(replayed(&store.there, 1).await, Err(LockError::AlreadyDone { .. }));
}

async fn values_are_replayed_up_to_a_mebibyte(store: &Store) {
    let fits = "x".repeat((1 << 20) - 16);
    replayed(&store.here, fits.clone()).await.unwrap();
    assert!(replayed(&store.there, String::new()).await.unwrap() == fits);

    store.here.forget("k").await.unwrap();
    let too_long = "x".repeat((1 << 20) + 1);
    assert!(replayed(&store.here, too_long.clone()).await.unwrap() == too_long);
    assert_matches!(replayed(&store.there, String::new()).await, Err(LockError::AlreadyDone { .. }));
}
