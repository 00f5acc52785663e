//! However a call ends, its key comes free long before its ttl.

use lock_core::kind;

use crate::harness::*;

on_every_store!(
    the_key_is_free_when_the_call_returns,
    a_panic_frees_the_key,
    an_aborted_task_frees_the_key,
    a_dropped_runtime_frees_the_key,
    a_call_dropped_at_any_await_point_frees_its_keys,
    arguments_are_dropped_before_the_release,
);

on_redis!(a_call_outlives_its_lockers_last_handle,);

#[distributed_lock(key = "k", locker = locker)]
async fn parse(locker: &Locker, text: &str) -> anyhow::Result<u8> {
    if text.is_empty() {
        return Ok(0);
    }
    let number: u8 = text.parse()?;
    Ok(number + 1)
}

async fn the_key_is_free_when_the_call_returns(store: &Store) {
    for (text, expected) in [("1", Some(2)), ("", Some(0)), ("not a number", None)] {
        assert_eq!(parse(&store.here, text).await.ok(), expected);
        assert!(is_free(&store.there, "k").await, "{text:?}");
    }
}

async fn a_panic_frees_the_key(store: &Store) {
    let call = tokio::spawn(store.here.lock("k").run(forbidden()));
    assert!(call.await.unwrap_err().is_panic());
    take_promptly(&store.there, "k").await;
    take_promptly(&store.here, "k").await;
}

async fn an_aborted_task_frees_the_key(store: &Store) {
    Call::holding(store.here.lock("k")).await.abort().await;
    take_promptly(&store.there, "k").await;
}

async fn a_dropped_runtime_frees_the_key(store: &Store) {
    let lock = store.here.lock("k");
    let thread = std::thread::spawn(|| {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let _holder = runtime.block_on(Call::holding(lock));
        drop(runtime);
    });
    thread.join().unwrap();
    take_promptly(&store.there, "k").await;
    take_promptly(&store.here, "k").await;
}

async fn a_call_dropped_at_any_await_point_frees_its_keys(store: &Store) {
    drop_at_each_point(store, || store.here.lock("k")).await;
    drop_at_each_point(store, || store.here.lock("k").shared()).await;
    drop_at_each_point(store, || store.here.lock("k").permits(2)).await;
    drop_at_each_point(store, || store.here.lock("k").once(ms(1))).await;
    drop_at_each_point(store, || store.here.lock_all(["j", "k"])).await;
}

async fn drop_at_each_point<K: kind::Accepts<Outcome>>(store: &Store, lock: impl Fn() -> lock_core::Lock<K>) {
    for point in 1.. {
        let body = async {
            tokio::task::yield_now().await;
            Outcome::Ok(())
        };
        let outcome = drop_when_pending(point, lock().run(body)).await;
        // Lets an abandoned acquire land first, so that it is the clean-up that is tested.
        sleep(ms(20)).await;
        take_promptly(&store.there, "j").await;
        take_promptly(&store.there, "k").await;
        if let Some(outcome) = outcome {
            return outcome.unwrap();
        }
        eventually("any marker to lapse", async || store.there.inspect("k").await.unwrap().done_for.is_none()).await;
    }
}

/// Checks, when it is dropped, that the key is still held.
struct Witness(Locker);

impl Drop for Witness {
    fn drop(&mut self) {
        // On a thread of its own, so that it is no part of the call tree.
        let attempt = || self.0.lock("k").wait(ms(100)).run_blocking(|| Outcome::Ok(()));
        let outcome = std::thread::scope(|scope| scope.spawn(attempt).join().unwrap());
        assert_matches!(outcome, Err(LockError::Busy { .. }));
    }
}

#[distributed_lock(key = "k", locker = locker)]
async fn consume(locker: &Locker, _witness: Witness, body: impl Future<Output = ()>) -> Outcome {
    body.await;
    Ok(())
}

async fn arguments_are_dropped_before_the_release(store: &Store) {
    consume(&store.here, Witness(store.there.clone()), async {}).await.unwrap();

    let (enter, entered) = tokio::sync::oneshot::channel();
    let cancelled = consume(&store.here, Witness(store.there.clone()), async {
        enter.send(()).unwrap();
        std::future::pending().await
    });
    tokio::select! {
        outcome = cancelled => panic!("an endless body ended: {outcome:?}"),
        _ = entered => {}
    }
    take_promptly(&store.there, "k").await;
}

async fn a_call_outlives_its_lockers_last_handle(store: &Store) {
    let locker = store.another().await;
    let holder = Call::holding(locker.lock("k").ttl(SHORT_TTL)).await;
    let guard = locker.lock("guarded").acquire().await.unwrap();
    drop(locker);
    sleep(2 * SHORT_TTL).await;
    holder.finish().await.unwrap();
    drop(guard);
    take_promptly(&store.there, "guarded").await;
}
