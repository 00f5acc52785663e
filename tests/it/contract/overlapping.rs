//! `shared` and `permits`.

use crate::harness::*;

on_every_store!(
    readers_overlap_each_other_and_never_a_writer,
    readers_queue_behind_a_waiting_writer,
    readers_go_on_when_the_waiting_writer_gives_up,
    a_stream_of_readers_does_not_starve_a_writer,
    shares_and_permits_are_renewed,
    a_loss_stops_every_reader,
    a_freed_permit_admits_one_waiter,
    permits_are_never_exceeded,
    callers_that_disagree_on_the_permits_get_an_error,
);

async fn readers_overlap_each_other_and_never_a_writer(store: &Store) {
    let writer = Call::holding(store.here.lock("k")).await;
    let mut tokens = vec![writer.lease().token()];
    let mut readers = Vec::new();
    for locker in store.callers(6) {
        readers.push(Call::start(locker.lock("k").shared().wait(PATIENCE)).await);
    }
    readers[5].stays_out().await;
    assert!(!readers.iter().any(Call::has_entered));
    writer.finish().await.unwrap();

    for reader in &mut readers {
        tokens.push(reader.entered().await.token());
    }
    for reader in readers {
        assert!(!is_free(&store.there, "k").await);
        reader.finish().await.unwrap();
    }
    tokens[1..].sort_unstable();
    tokens.push(take_promptly(&store.there, "k").await);
    assert_rising(&tokens);
}

async fn readers_queue_behind_a_waiting_writer(store: &Store) {
    let reader = Call::holding(store.here.lock("k").shared()).await;
    let mut writer = Call::start(store.there.lock("k").wait(PATIENCE)).await;
    store.queued("k", 1).await;
    let late = Call::start(store.another().await.lock("k").shared().wait(PATIENCE)).await;
    late.stays_out().await;

    reader.finish().await.unwrap();
    writer.entered().await;
    late.stays_out().await;
    writer.finish().await.unwrap();
    late.finish().await.unwrap();
}

async fn readers_go_on_when_the_waiting_writer_gives_up(store: &Store) {
    let reader = Call::holding(store.here.lock("k").shared()).await;
    let writer = Call::start(store.there.lock("k").wait(PATIENCE)).await;
    store.queued("k", 1).await;
    let late = Call::start(store.here.lock("k").shared().wait(PATIENCE)).await;
    writer.abort().await;
    late.finish().await.unwrap();
    reader.finish().await.unwrap();
}

async fn a_stream_of_readers_does_not_starve_a_writer(store: &Store) {
    let (room, mut readers) = (Room::default(), tokio::task::JoinSet::new());
    for (locker, stay) in store.callers(8).zip(20..) {
        let room = room.clone();
        let read = move || locker.lock("k").shared().wait(PATIENCE).run(room.clone().visit(ms(stay)));
        readers.spawn(async move { while read().await.is_ok() {} });
    }
    eventually("the readers to overlap", async || room.peak() > 4).await;
    for writer in [store.another().await, store.here.clone()] {
        take_promptly(&writer, "k").await;
    }
    assert!(readers.try_join_next().is_none(), "a reader failed");
}

async fn shares_and_permits_are_renewed(store: &Store) {
    let mut holders = Vec::new();
    for locker in store.callers(2) {
        holders.push(Call::holding(locker.lock("shared").shared().ttl(SHORT_TTL)).await);
        holders.push(Call::holding(locker.lock("permits").permits(2).ttl(SHORT_TTL)).await);
    }
    sleep(3 * SHORT_TTL).await;
    for holder in holders {
        holder.finish().await.unwrap();
    }
}

async fn a_loss_stops_every_reader(store: &Store) {
    let mut readers = Vec::new();
    for locker in store.callers(4) {
        readers.push(Call::holding(locker.lock("k").shared().ttl(SHORT_TTL)).await);
    }
    store.lose("k");
    for reader in readers {
        assert_matches!(reader.outcome().await, Err(LockError::Lost { .. }));
    }
}

async fn a_freed_permit_admits_one_waiter(store: &Store) {
    let lock = |locker: &Locker| locker.lock("k").permits(3).wait(PATIENCE);
    let mut holders = Vec::new();
    for locker in store.callers(3) {
        holders.push(Call::holding(lock(&locker)).await);
    }
    let mut first = Call::start(lock(&store.there)).await;
    let second = Call::start(lock(&store.there)).await;
    first.stays_out().await;

    holders.pop().unwrap().finish().await.unwrap();
    promptly(first.entered()).await;
    second.stays_out().await;
    for call in holders.into_iter().chain([first, second]) {
        call.finish().await.unwrap();
    }
}

async fn permits_are_never_exceeded(store: &Store) {
    let room = Room::default();
    let calls =
        store.callers(60).map(|locker| locker.lock("k").permits(4).wait(PATIENCE).run(room.clone().visit(ms(30))));
    let tokens = in_parallel(calls).await.into_iter().map(Result::unwrap);
    assert_eq!(tokens.collect::<std::collections::HashSet<_>>().len(), 60);
    assert_eq!(room.peak(), 4);
}

async fn callers_that_disagree_on_the_permits_get_an_error(store: &Store) {
    let holder = Call::holding(store.here.lock("k").permits(2)).await;
    for locker in store.callers(2) {
        let error = promptly(locker.lock("k").permits(3).wait(PATIENCE).run(forbidden())).await.unwrap_err();
        assert_matches!(error, LockError::Invalid { .. });
        assert_says(&error, "permits");
    }
    assert!(!is_free(&store.there, "k").await);
    holder.finish().await.unwrap();
    store.there.lock("k").permits(3).run(token()).await.unwrap();
}
