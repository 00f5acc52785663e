//! Two processes of `examples/service`, driven over HTTP.

#[path = "../../examples/service/app.rs"]
mod app;
#[path = "../../examples/service/instance.rs"]
mod instance;

use std::sync::Barrier;
use std::thread;

use lock_test_support::{Server, wait_until};

use self::instance::Instance;
use crate::harness::Worker;

const EVENT: u64 = 1;

struct Fleet {
    instances: [Instance; 2],
    locks: Server,
    store: Server,
}

impl Fleet {
    async fn start() -> Self {
        let worker = Worker::define(async |urls| {
            let (lock_url, store_url) = urls.split_once(' ').unwrap();
            app::serve("127.0.0.1:0", lock_url, store_url).await.unwrap();
        })
        .await;
        let (locks, store) = (Server::start(), Server::start());
        let instances = [(); 2].map(|()| Instance::new(worker.spawn(&format!("{} {}", locks.url(), store.url()))));
        Self { instances, locks, store }
    }

    fn bookings(&self) -> Vec<u64> {
        self.store.query(&["LRANGE", &format!("bookings:{EVENT}"), "0", "-1"])
    }

    fn is_locked(&self, uid: u64) -> bool {
        self.locks.query(&["EXISTS", &format!("lock:appoint:{EVENT}:{uid}")])
    }

    /// Runs `meanwhile` while the first instance is part-way through a booking, and returns its reply.
    fn during_a_booking(&self, uid: u64, meanwhile: impl FnOnce()) -> (u16, String) {
        self.store.run(&["CLIENT", "PAUSE", "25000", "WRITE"]);
        let client = &self.instances[0].client;
        thread::scope(|scope| {
            let booking = scope.spawn(|| client.book(EVENT, uid));
            wait_until("the booking to reach its write", || self.store.info("blocked_clients") == Some(1));
            meanwhile();
            self.store.run(&["CLIENT", "UNPAUSE"]);
            booking.join().unwrap()
        })
    }
}

fn ticket(status: u16, seat: usize) -> (u16, String) {
    (status, format!(r#"{{"seat":{seat}}}"#))
}

#[tokio::test]
async fn duplicates_sent_to_both_instances_book_once() {
    const USERS: u64 = 20;
    let fleet = Fleet::start().await;
    let [first, second] = fleet.instances.each_ref().map(|instance| &instance.client);

    let mut conflicts = 0;
    for uid in 1..=USERS {
        let targets = [first, second, first, second];
        let together = &Barrier::new(targets.len());
        let replies = thread::scope(|scope| {
            let send = |target: &instance::Client| {
                together.wait();
                target.book(EVENT, uid)
            };
            targets.map(|target| scope.spawn(move || send(target))).map(|request| request.join().unwrap())
        });
        let count = |status| replies.iter().filter(|reply| **reply == ticket(status, uid as usize)).count();
        let refused = replies.iter().filter(|(status, _)| *status == 409).count();
        assert_eq!((count(201), count(200) + refused), (1, 3), "user {uid} got {replies:?}");
        conflicts += refused as u64;
    }

    assert_eq!(fleet.bookings(), Vec::from_iter(1..=USERS));
    assert_eq!(first.calls("busy") + second.calls("busy"), conflicts);
    assert_eq!(first.calls("ok") + second.calls("ok"), 4 * USERS - conflicts);
}

#[tokio::test]
async fn a_duplicate_of_a_booking_under_way_gets_409_from_either_instance() {
    let fleet = Fleet::start().await;
    let statuses = || fleet.instances.each_ref().map(|instance| instance.client.book(EVENT, 7).0);

    assert_eq!(fleet.during_a_booking(7, || assert_eq!(statuses(), [409, 409])), ticket(201, 1));
    assert_eq!(statuses(), [200, 200]);
    assert_eq!(fleet.bookings(), [7]);
}

#[tokio::test]
async fn an_outage_gives_503_and_books_nothing_until_redis_is_back() {
    let fleet = Fleet::start().await;
    fleet.locks.kill();
    for Instance { client, .. } in &fleet.instances {
        assert_eq!(client.book(EVENT, 7).0, 503);
        assert_eq!(client.calls("unavailable"), 1);
    }
    assert!(fleet.bookings().is_empty());

    fleet.locks.restart();
    for (uid, Instance { client, .. }) in (1..).zip(&fleet.instances) {
        wait_until("the instance to recover", || client.book(EVENT, uid).0 == 201);
    }
    assert_eq!(fleet.bookings(), [1, 2]);
}

#[tokio::test]
async fn sigterm_refuses_new_bookings_and_finishes_the_one_under_way() {
    let mut fleet = Fleet::start().await;
    let leaving = &fleet.instances[0];

    let reply = fleet.during_a_booking(7, || {
        leaving.process.terminate();
        wait_until("new bookings to be refused", || leaving.client.book(EVENT, 7).0 == 503);
        assert!(fleet.is_locked(7));
    });

    assert_eq!(reply, ticket(201, 1));
    assert!(fleet.instances[0].process.wait().success());
    assert!(!fleet.is_locked(7));
    assert_eq!(fleet.instances[1].client.book(EVENT, 7), ticket(200, 1));
}
