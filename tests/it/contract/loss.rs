//! What happens to a body whose lock is taken from it.

use crate::harness::*;

on_every_store!(
    a_lost_lock_drops_its_body_by_the_next_renewal,
    a_body_that_finishes_after_a_loss_is_not_ok,
    the_bodys_own_error_passes_through_a_loss,
    on_lost_finish_lets_the_body_see_the_loss_and_return,
    a_key_taken_again_after_a_loss_is_renewed,
    a_local_waiter_gets_in_after_a_loss_with_a_higher_token,
);

on_redis!(a_loser_does_not_release_its_successor,);

async fn a_lost_lock_drops_its_body_by_the_next_renewal(store: &Store) {
    let ttl = secs(6);
    let holder = Call::holding(store.here.lock("k").ttl(ttl)).await;
    let (lease, started) = (holder.lease(), Instant::now());
    store.lose("k");
    eventually("the body to be dropped", async || holder.body_is_dropped()).await;
    assert!(started.elapsed() < ttl * 2 / 3, "only the deadline stopped it");

    let error = holder.outcome().await.unwrap_err();
    assert_matches!(error, LockError::Lost { finished: false, .. });
    assert_eq!((error.key(), error.body_started()), (Some("k"), true));
    assert!(!lease.is_held());
    promptly(lease.lost()).await;
}

async fn a_body_that_finishes_after_a_loss_is_not_ok(store: &Store) {
    let outcome = store.here.lock("k").run(async {
        store.lose("k");
        Outcome::Ok(7)
    });
    assert_matches!(outcome.await, Err(LockError::Lost { finished: true, .. }));
}

async fn the_bodys_own_error_passes_through_a_loss(store: &Store) {
    let outcome = store.here.lock("k").run(async {
        store.lose("k");
        anyhow::Result::<()>::Err(anyhow::anyhow!("sold out"))
    });
    assert_eq!(outcome.await.unwrap_err().to_string(), "sold out");
}

async fn on_lost_finish_lets_the_body_see_the_loss_and_return(store: &Store) {
    let outcome = store.here.lock("k").ttl(SHORT_TTL).on_lost(OnLost::Finish).run(async {
        store.lose("k");
        promptly(lease().lost()).await;
        sleep(A_WHILE).await;
        Outcome::Ok(lease().is_held())
    });
    assert_matches!(outcome.await, Ok(false));
}

async fn a_key_taken_again_after_a_loss_is_renewed(store: &Store) {
    let first = Call::holding(store.here.lock("k").ttl(SHORT_TTL)).await;
    let first_token = first.lease().token();
    store.lose("k");
    assert_matches!(first.outcome().await, Err(LockError::Lost { .. }));

    let second = Call::holding(store.here.lock("k").ttl(SHORT_TTL)).await;
    sleep(3 * SHORT_TTL).await;
    assert!(!is_free(&store.there, "k").await);
    assert!(second.lease().token() > first_token);
    second.finish().await.unwrap();
}

async fn a_local_waiter_gets_in_after_a_loss_with_a_higher_token(store: &Store) {
    let holder = Call::holding(store.here.lock("k").ttl(SHORT_TTL)).await;
    let mut waiter = Call::start(store.here.lock("k").ttl(SHORT_TTL).wait(PATIENCE)).await;
    store.lose("k");
    assert!(waiter.entered().await.token() > holder.lease().token());
    // Its task may not have dropped the body yet, but will never poll it again.
    assert!(!holder.lease().is_held());
    assert_matches!(holder.outcome().await, Err(LockError::Lost { finished: false, .. }));
    waiter.finish().await.unwrap();
}

async fn a_loser_does_not_release_its_successor(store: &Store) {
    let loser = Call::holding(store.here.lock("k").on_lost(OnLost::Finish)).await;
    store.lose("k");
    let successor = Call::holding(store.there.lock("k")).await;
    assert!(successor.lease().token() > loser.lease().token());
    loser.finish().await.unwrap();
    assert!(!is_free(&store.here, "k").await);
    successor.finish().await.unwrap();
}
