//! Sharing keys with other kinds of client.

use crate::harness::*;

on_every_store!(a_key_held_elsewhere_admits_a_waiter_when_it_goes,);

on_redis!(
    every_mode_excludes_a_set_nx_client,
    a_foreign_value_of_any_type_is_busy_and_untouched,
    a_value_that_replaces_our_lock_is_a_loss_and_untouched,
);

async fn a_key_held_elsewhere_admits_a_waiter_when_it_goes(store: &Store) {
    let held = store.hold_elsewhere("k");
    let waiter = Call::start(store.here.lock("k").wait(PATIENCE)).await;
    waiter.stays_out().await;
    drop(held);
    waiter.finish().await.unwrap();
}

async fn every_mode_excludes_a_set_nx_client(store: &Store) {
    let _holders = [
        Call::holding(store.here.lock("plain")).await,
        Call::holding(store.here.lock("shared").shared()).await,
        Call::holding(store.here.lock("permits").permits(2)).await,
    ];
    for key in ["plain", "shared", "permits"] {
        assert!(!store.redis::<bool>("SET", key, &["theirs", "NX", "PX", "1000"]));
        assert_eq!(store.redis::<String>("TYPE", key, &[]), "string");
        assert!(store.redis::<i64>("PTTL", key, &[]) > 0);
    }
}

async fn a_foreign_value_of_any_type_is_busy_and_untouched(store: &Store) {
    let values: [(&str, &[&str]); 8] = [
        ("SET", &["theirs"]),
        ("SET", &[""]),
        ("SETBIT", &["0", "1"]),
        ("HSET", &["owner", "1"]),
        ("RPUSH", &["item"]),
        ("SADD", &["member"]),
        ("ZADD", &["1", "member"]),
        ("XADD", &["*", "field", "value"]),
    ];
    for (index, (command, arguments)) in values.into_iter().enumerate() {
        let key = &index.to_string();
        store.redis::<()>(command, key, arguments);
        // Kvrocks cannot dump a stream.
        let content = || match command {
            "XADD" => store.redis::<redis::Value>("XRANGE", key, &["-", "+"]),
            _ => store.redis("DUMP", key, &[]),
        };
        let before = content();

        let lock = || store.here.lock(key).wait(ms(50));
        let (neighbour, plain) = tokio::join!(is_free(&store.here, "neighbour"), lock().run(forbidden()));
        assert!(neighbour);
        for outcome in [
            plain,
            lock().shared().run(forbidden()).await,
            lock().permits(2).run(forbidden()).await,
            lock().once(HOUR).run(forbidden()).await,
        ] {
            assert_matches!(outcome, Err(LockError::Busy { .. }), "{command}");
        }
        assert!(!store.here.revoke(key, 1).await.unwrap());
        assert_eq!(store.here.inspect(key).await.unwrap().foreign.unwrap().expires_in, None);
        assert_eq!(content(), before, "{command}");
        assert_eq!(store.redis::<i64>("PTTL", key, &[]), -1, "{command}");
    }
}

async fn a_value_that_replaces_our_lock_is_a_loss_and_untouched(store: &Store) {
    let holder = Call::holding(store.here.lock("k").ttl(SHORT_TTL)).await;
    store.redis::<()>("SET", "k", &["theirs"]);
    assert_matches!(holder.outcome().await, Err(LockError::Lost { .. }));
    assert_eq!(store.redis::<String>("GET", "k", &[]), "theirs");
    assert_eq!(store.redis::<i64>("PTTL", "k", &[]), -1);

    let released = store.here.lock("hash").run(async {
        store.lose("hash");
        Outcome::Ok(store.redis::<u8>("HSET", "hash", &["owner", "1"]))
    });
    assert_matches!(released.await, Err(LockError::Lost { finished: true, .. }));
    assert_eq!(store.redis::<u8>("HGET", "hash", &["owner"]), 1);
}
