//! `revoke` at any moment of a hold, also before the store has been told its token.

use rustix::process::{Signal, getpid, kill_process};

use crate::harness::*;

on_every_store!(
    a_hold_can_be_revoked_as_soon_as_it_starts,
    a_hold_can_be_revoked_as_soon_as_it_has_changed_process,
    a_later_call_of_a_turn_can_be_revoked,
    the_token_of_an_earlier_call_of_a_turn_revokes_nothing,
    a_permit_can_be_revoked_and_the_others_go_on,
    shared_calls_that_went_in_together_are_revoked_by_any_of_their_tokens,
);

async fn assert_revocable(operator: &Locker, mut call: Call) {
    let token = call.entered().await.token();
    assert_eq!(operator.revoke("k", token).await, Ok(true));
    assert_revoked(call).await;
}

async fn assert_revoked(call: Call) {
    let error = call.outcome().await.unwrap_err();
    assert_matches!(error, LockError::Lost { finished: false, .. });
    assert_says(&error, "revoked");
}

async fn a_hold_can_be_revoked_as_soon_as_it_starts(store: &Store) {
    let lock = || store.here.lock("k").ttl(HOUR).wait(PROMPTLY);
    for operator in store.callers(2) {
        assert_revocable(&operator, Call::start(lock()).await).await;
        assert_revocable(&operator, Call::start(lock().shared()).await).await;
        assert_revocable(&operator, Call::start(lock().once(HOUR)).await).await;
    }
}

async fn a_hold_can_be_revoked_as_soon_as_it_has_changed_process(store: &Store) {
    let holder = Call::holding(store.here.lock("k")).await;
    first_renewal(&store.here, "k").await;
    let waiter = Call::start(store.there.lock("k").wait(PATIENCE)).await;
    store.queued("k", 1).await;
    holder.finish().await.unwrap();
    assert_revocable(&store.here, waiter).await;
}

/// Queues four calls in one process. Two end at once; the third stays in, and the fourth waits.
/// Returns the tokens of the first two, and the other calls.
async fn a_turn(locker: &Locker) -> ([i64; 2], Call, Call) {
    let lock = || locker.lock("k").wait(PATIENCE);
    let holder = Call::holding(lock()).await;
    let mut earlier = Box::pin(async { tokio::try_join!(biased; lock().run(token()), lock().run(token())) });
    assert!(futures::poll!(&mut earlier).is_pending());
    let (mut third, fourth) = (Call::start(lock()).await, Call::start(lock()).await);
    let (tokens, ()) = tokio::try_join!(earlier, holder.finish()).unwrap();
    third.entered().await;
    (tokens.into(), third, fourth)
}

async fn a_later_call_of_a_turn_can_be_revoked(store: &Store) {
    let (_, holder, next) = a_turn(&store.here).await;
    assert_revocable(&store.there, holder).await;
    next.finish().await.unwrap();
}

async fn the_token_of_an_earlier_call_of_a_turn_revokes_nothing(store: &Store) {
    let (earlier, holder, next) = a_turn(&store.here).await;
    for token in earlier {
        assert_eq!(store.there.revoke("k", token).await, Ok(false));
    }
    next.stays_out().await;
    holder.finish().await.unwrap();
    next.finish().await.unwrap();
}

async fn a_permit_can_be_revoked_and_the_others_go_on(store: &Store) {
    let permit = || Call::start(store.here.lock("k").permits(3).wait(PATIENCE));
    let (first, second, third, fourth) = (permit().await, permit().await, permit().await, permit().await);
    assert_revocable(&store.there, second).await;
    assert_revocable(&store.there, fourth).await;
    first.finish().await.unwrap();
    third.finish().await.unwrap();
}

/// Three shared calls that count as one holder, or none if they happened to go in apart.
async fn readers_together(locker: &Locker) -> Vec<Call> {
    let writer = Call::holding(locker.lock("k").wait(PROMPTLY)).await;
    let mut readers = Vec::new();
    for _ in 0..3 {
        readers.push(Call::start(locker.lock("k").shared().wait(PATIENCE)).await);
    }
    writer.finish().await.unwrap();
    for reader in &mut readers {
        reader.entered().await;
    }
    // Unlike `inspect`, it does not wait for tokens to be recorded.
    if locker.list("k").await.unwrap()[0].holders.len() > 1 {
        readers.clear();
    }
    readers
}

async fn shared_calls_that_went_in_together_are_revoked_by_any_of_their_tokens(store: &Store) {
    for (chosen, is_recorded) in [(0, true), (1, true), (2, true), (0, false), (1, false), (2, false)] {
        let mut readers = Vec::new();
        promptly(eventually("readers to go in together", async || {
            readers = readers_together(&store.here).await;
            !readers.is_empty()
        }))
        .await;
        if is_recorded {
            first_renewal(&store.there, "k").await;
        }
        let revoked = store.there.revoke("k", readers[chosen].lease().token()).await;
        assert_eq!(revoked, Ok(true), "reader {chosen}, recorded: {is_recorded}");
        for reader in readers {
            assert_revoked(reader).await;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_young_hold_can_be_revoked_without_pub_sub() {
    let server = Server::config().set("user app on >pw ~* resetchannels +@all").start();
    let url = format!("redis://app:pw@{}", server.address());
    let (locker, operator) = (connect(&url).await, connect(&url).await);
    // The holder learns of it at its next renewal.
    assert_revocable(&operator, Call::start(locker.lock("k").ttl(secs(3))).await).await;
    take_promptly(&operator, "k").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn revoke_is_unavailable_while_a_frozen_holder_has_not_recorded_its_token() {
    let workers = Worker::define(async |url| {
        let locker = connect(url).await;
        let lock = || locker.lock("k").wait(PATIENCE);
        let freeze = async {
            println!("in {}", lease().token());
            kill_process(getpid(), Signal::STOP).unwrap();
            // The signal may stop another thread first.
            std::future::pending::<Result<i64, LockError>>().await
        };
        // With calls before and behind it, the grant alone does not say which token is in use.
        tokio::try_join!(biased; lock().run(token()), lock().run(freeze), lock().run(token())).unwrap();
    })
    .await;

    let mut outcome = Ok(true);
    // On a busy machine the holder may record its token before it has frozen.
    for _ in 0..5 {
        let server = Server::start();
        let operator = connect(server.url()).await;
        let holder = workers.spawn(&server.url());
        let token = holder.expect("in").parse().unwrap();
        holder.freeze();
        outcome = promptly(operator.revoke("k", token)).await;
        if outcome != Ok(true) {
            break;
        }
    }
    let error = outcome.unwrap_err();
    assert_matches!(error, LockError::Unavailable { .. });
    assert_says(&error, "recorded its token");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_shared_holder_that_may_have_the_token_has_to_say_that_it_has_not() {
    let server = Server::start();
    let proxy = lock_test_support::Proxy::to(server.port());
    let (locker, operator) = (connect(proxy.url()).await, connect(server.url()).await);
    let mut reader = Call::start(locker.lock("k").shared().wait(PATIENCE)).await;
    let near_miss = reader.entered().await.token() - 1;
    assert_eq!(operator.revoke("k", near_miss).await, Ok(false));
    proxy.silence();
    assert_matches!(operator.revoke("k", near_miss).await, Err(LockError::Unavailable { .. }));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hold_that_is_won_just_after_a_break_hears_of_its_revocation() {
    let server = Server::start();
    let proxy = lock_test_support::Proxy::to(server.port());
    let (locker, operator) = (connect(proxy.url()).await, connect(server.url()).await);
    proxy.cut();
    // Its token is recorded with the grant, so no renewal is due that would tell it.
    let call = Call::start(locker.lock("k").ttl(HOUR).once(HOUR).wait(PATIENCE)).await;
    assert_revocable(&operator, call).await;
}
