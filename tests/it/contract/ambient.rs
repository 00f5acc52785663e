//! Which locker an attribute without `locker` uses. `install` has its own file.

use crate::harness::*;

on_every_store!(
    a_scope_chooses_the_locker_for_one_future,
    a_thread_default_reaches_spawned_tasks_and_yields_to_a_scope,
);

#[distributed_lock(key = "k", wait = "0s")]
async fn ambient() -> Outcome {
    Ok(())
}

async fn a_scope_chooses_the_locker_for_one_future(store: &Store) {
    let _held = store.hold_elsewhere("k");
    let outcomes = store.here.scope(async {
        let before = ambient().await;
        let inner = Locker::in_memory().scope(ambient()).await;
        (before, inner, ambient().await)
    });
    assert_matches!(outcomes.await, (Err(LockError::Busy { .. }), Ok(()), Err(LockError::Busy { .. })));
}

async fn a_thread_default_reaches_spawned_tasks_and_yields_to_a_scope(store: &Store) {
    let _held = store.hold_elsewhere("k");
    let locker = store.here.clone();
    let thread = std::thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let _outer = Locker::in_memory().set_default();
        let inner = locker.set_default();
        assert_matches!(runtime.block_on(runtime.spawn(ambient())), Ok(Err(LockError::Busy { .. })));
        runtime.block_on(Locker::in_memory().scope(ambient())).unwrap();
        drop(inner);
        runtime.block_on(ambient()).unwrap();
    });
    thread.join().unwrap();
}
