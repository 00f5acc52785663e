//! The spans, events and metrics of docs/observability.md, as a log and Prometheus show them.

use std::future::pending;
use std::io;
use std::sync::Mutex;

use lock_core::key;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tracing::Level;
use tracing_subscriber::fmt::format::FmtSpan;

use crate::harness::*;
use crate::topology::replicas::Pair;

static LOG: Mutex<Vec<u8>> = Mutex::new(Vec::new());

const BOOK: &str = r#"function="it::observability::book""#;

#[distributed_lock(key = "seat:<seat>", wait = "200ms")]
async fn book(seat: &str, body: impl Future<Output = Outcome>) -> Outcome {
    body.await
}

struct LogWriter;

impl io::Write for LogWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LOG.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Observer(PrometheusHandle);

/// Runs a test in a process of its own: the library's thread reports only to a global subscriber and recorder.
async fn observe(test: impl AsyncFnOnce(Observer)) {
    let worker = Worker::define(async |_| {
        let log = tracing_subscriber::fmt().with_max_level(Level::TRACE).with_span_events(FmtSpan::CLOSE);
        log.without_time().with_writer(|| LogWriter).init();
        test(Observer(PrometheusBuilder::new().install_recorder().unwrap())).await;
    });
    worker.await.run("");
}

fn lines_with(text: &str, parts: &[&str]) -> Vec<String> {
    text.lines().filter(|line| parts.iter().all(|part| line.contains(part))).map(str::to_owned).collect()
}

impl Observer {
    fn log(&self) -> String {
        String::from_utf8(LOG.lock().unwrap().clone()).unwrap()
    }

    fn times_logged(&self, parts: &[&str]) -> usize {
        lines_with(&self.log(), parts).len()
    }

    #[track_caller]
    fn assert_logged_once(&self, parts: &[&str]) {
        assert_eq!(self.times_logged(parts), 1, "{parts:?} in\n{}", self.log());
    }

    async fn until_logged(&self, parts: &[&str]) {
        eventually(&format!("{parts:?} in the log"), async || self.times_logged(parts) > 0).await;
    }

    /// The sum of the series whose name and labels have all these parts.
    fn metric(&self, parts: &[&str]) -> f64 {
        let samples = lines_with(&self.0.render(), parts).into_iter().filter(|line| !line.starts_with('#'));
        samples.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }

    fn calls(&self, outcome: &str) -> f64 {
        self.metric(&["lock_calls_total", &format!("outcome=\"{outcome}\"")])
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_reports_how_long_it_waited_and_held() {
    observe(async |observer| {
        let locker = Locker::in_memory();
        let other = locker.controls().unwrap().hold_elsewhere("seat:7");
        let call = locker.scope(book("7", async {
            tracing::info!("in the body with {}", lease().token());
            sleep(secs(2)).await;
            Ok(())
        }));
        let (booked, ()) = tokio::join!(call, async {
            sleep(ms(125)).await;
            drop(other);
        });
        booked.unwrap();

        let (key, log) = (r#"key="seat:7""#, observer.log());
        let token = format!("token={}", log.split_once("in the body with ").unwrap().1.lines().next().unwrap());
        observer.assert_logged_once(&["DEBUG lock_wait{", key, BOOK, "close"]);
        observer.assert_logged_once(&["DEBUG lock_core: lock acquired", key, BOOK, &token, "waited=125ms"]);
        observer.assert_logged_once(&["INFO lock_hold{", key, BOOK, &token, "in the body"]);
        observer.assert_logged_once(&["DEBUG lock_core: lock released", key, BOOK, "held=2s", r#"outcome="ok""#]);
        assert_eq!(observer.metric(&["lock_wait_seconds_sum", BOOK, r#"key="seat:<seat>""#]), 0.125);
        assert_eq!(observer.metric(&["lock_hold_seconds_sum", BOOK, r#"key="seat:<seat>""#]), 2.0);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn every_call_is_counted_once_under_its_outcome() {
    observe(async |observer| {
        let locker = Locker::in_memory();
        let (controls, _default) = (locker.controls().unwrap(), locker.set_default());
        let once = || locker.lock("mail").once(HOUR).run(token());
        once().await.unwrap();
        once().await.unwrap_err();
        book("error", async { Err(LockError::ShuttingDown) }).await.unwrap_err();
        tokio::time::timeout(secs(1), book("dropped", pending())).await.unwrap_err();
        let lose = async {
            controls.lose("seat:lost");
            pending().await
        };
        book("lost", lose).await.unwrap_err();
        let _other = controls.hold_elsewhere("seat:busy");
        book("busy", forbidden()).await.unwrap_err();
        locker.lock("").run(forbidden()).await.unwrap_err();
        let outage = controls.outage();
        book("unavailable", forbidden()).await.unwrap_err();
        drop(outage);
        locker.shutdown(ms(0)).await;
        book("late", forbidden()).await.unwrap_err();

        for outcome in "ok already_done error dropped lost busy invalid unavailable shutting_down".split(' ') {
            assert_eq!(observer.calls(outcome), 1.0, "{outcome} in\n{}", observer.0.render());
        }
        assert_eq!(observer.metric(&["lock_calls_total"]), 9.0);
        assert_eq!(observer.metric(&["lock_wait_seconds_count"]), 9.0);
        assert_eq!(observer.metric(&["lock_hold_seconds_count"]), 4.0);
        observer.assert_logged_once(&["DEBUG", "lock not acquired", BOOK, "waited=200ms", r#""seat:busy" is busy"#]);
        assert_eq!(observer.times_logged(&["WARN"]), 1, "only the loss is a warning");
    })
    .await;
}

#[tokio::test]
async fn labels_never_carry_a_rendered_key() {
    observe(async |observer| {
        let locker = Locker::in_memory();
        for number in 0..20 {
            let user = format!("private{number}");
            locker.scope(book(&user, async { Ok(()) })).await.unwrap();
            locker.lock(&user).run(token()).await.unwrap();
            locker.lock(key!("user:<user>")).name("rename").acquire().await.unwrap().release().await.unwrap();
            locker.lock_all([key!("z:<user>"), key!("a:<user>")]).run(token()).await.unwrap();
        }
        let metrics = observer.0.render();
        assert!(!metrics.contains("private"), "{metrics}");
        let mut series = lines_with(&metrics, &["lock_calls_total{"]);
        series.sort();
        let expected = [
            r#"lock_calls_total{function="(explicit)",key="(plain)",outcome="ok"} 20"#,
            r#"lock_calls_total{function="(explicit)",key="z:<user>",outcome="ok"} 20"#,
            r#"lock_calls_total{function="it::observability::book",key="seat:<seat>",outcome="ok"} 20"#,
            r#"lock_calls_total{function="rename",key="user:<user>",outcome="ok"} 20"#,
        ];
        assert_eq!(series, expected);
    })
    .await;
}

#[tokio::test]
async fn a_loss_is_one_warning_that_gives_its_cause() {
    observe(async |observer| {
        let server = Server::start();
        let locker = connect(server.url()).await;
        let revoked = locker.scope(book("7", async {
            first_renewal(&locker, "seat:7").await;
            locker.revoke("seat:7", lease().token()).await?;
            pending().await
        }));
        assert_matches!(revoked.await, Err(LockError::Lost { .. }));
        observer.assert_logged_once(&["WARN", "lock lost", r#"key="seat:7""#, BOOK, "held=", "revoked"]);
        observer.until_logged(&["DEBUG", "lease ended", r#"key="seat:7""#, "revoked"]).await;
        assert_eq!(observer.calls("lost"), 1.0);
    })
    .await;
}

#[tokio::test]
async fn an_outage_is_reported_with_its_failed_renewals_and_one_reconnect() {
    observe(async |observer| {
        let server = Server::config().proxied().start();
        let (locker, address) = (connect(server.url()).await, format!("server={}", server.address()));
        let guard = locker.lock("job").ttl(HOUR).acquire().await.unwrap();
        observer.until_logged(&["TRACE", "lease renewed", r#"key="job""#]).await;
        assert_eq!(observer.times_logged(&["WARN"]) + observer.times_logged(&["INFO"]), 0, "{}", observer.log());

        server.proxy().refuse();
        server.proxy().cut();
        observer.until_logged(&["WARN", "connection lost", &address, "cause="]).await;
        observer.until_logged(&["DEBUG", "renewal failed", r#"key="job""#, "cause="]).await;
        server.proxy().heal();
        eventually("the lease to be confirmed", async || guard.lease().is_held()).await;

        observer.assert_logged_once(&["INFO", "reconnected", &address]);
        assert_eq!(observer.metric(&["lock_reconnects_total"]), 1.0);
        assert!(observer.metric(&["lock_renewals_total", r#"outcome="failed""#]) >= 1.0);
        assert!(observer.metric(&["lock_renewals_total", r#"outcome="renewed""#]) >= 1.0);
    })
    .await;
}

#[tokio::test]
async fn a_hold_of_ten_ttls_is_one_warning_while_it_lasts() {
    observe(async |observer| {
        let server = Server::start();
        let locker = connect(server.url()).await;
        let started = Instant::now();
        let guard = locker.lock("job").ttl(SHORT_TTL).acquire().await.unwrap();
        let warning = ["WARN", "lock held unusually long", r#"key="job""#, "held="];
        observer.until_logged(&warning).await;
        assert!(started.elapsed() >= SHORT_TTL * 10);
        sleep(SHORT_TTL).await;
        guard.release().await.unwrap();
        observer.assert_logged_once(&warning);
    })
    .await;
}

#[tokio::test]
async fn a_server_that_hides_its_eviction_policy_is_one_warning() {
    observe(async |observer| {
        let server = Server::start();
        server.run(&["ACL", "SETUSER", "default", "-info"]);
        connect(server.url()).await.lock("job").run(token()).await.unwrap();
        observer.assert_logged_once(&["WARN", "INFO is denied", &format!("server={}", server.address())]);
    })
    .await;
}

#[tokio::test]
async fn a_server_with_a_replica_and_no_wait_locks_with_one_warning() {
    observe(async |observer| {
        let pair = Pair::start();
        let locker = connect(pair.url_with(&["-wait"])).await;
        for key in ["a", "b", "c"] {
            locker.lock(key).once(HOUR).wait(ms(0)).run(Room::default().visit(ms(700))).await.unwrap();
        }
        observer.assert_logged_once(&["WARN"]);
        observer.assert_logged_once(&["WARN", "WAIT is not available"]);
    })
    .await;
}

#[tokio::test]
async fn evictions_are_one_warning() {
    observe(async |observer| {
        let server = Server::config().set("maxmemory 4mb\nmaxmemory-policy volatile-ttl").start();
        let _holder = Call::holding(connect(server.url()).await.lock("job").ttl(HOUR)).await;
        for _ in 0..3 {
            fill_with_cache(&server);
            sleep(ms(600)).await;
        }
        observer.until_logged(&["WARN", "evicting"]).await;
        observer.assert_logged_once(&["WARN", "evicting"]);
    })
    .await;
}

/// The second time, the call is the first to find its connection closed.
#[tokio::test]
async fn idle_connections_that_a_proxy_has_closed_cost_no_warning_and_no_call() {
    observe(async |observer| {
        let server = Server::config().proxied().start();
        let locker = connect(server.url()).await;
        for is_noticed in [true, false] {
            assert!(is_free(&locker, "job").await);
            sleep(secs(3)).await;
            server.proxy().cut();
            if is_noticed {
                sleep(A_WHILE).await;
            }
            assert!(is_free(&locker, "job").await);
        }
        assert_eq!(observer.times_logged(&["WARN"]), 0, "{}", observer.log());
    })
    .await;
}

#[tokio::test]
async fn control_characters_in_a_key_stay_escaped() {
    observe(async |observer| {
        let (server, key) = (Server::start(), "a\nforged\x1b[2J\u{202e}");
        let locker = connect(server.url()).await;
        let guard = locker.lock(key).acquire().await.unwrap();
        assert!(!is_free(&locker, key).await);
        observer.until_logged(&["lease renewed"]).await;
        locker.revoke(key, guard.lease().token()).await.unwrap();
        observer.until_logged(&["lease ended"]).await;
        guard.release().await.unwrap_err();

        let escaped = r#""a\nforged\u{1b}[2J\u{202e}""#;
        for place in ["lock_wait{", "lock_hold{", "lock acquired", "lock not acquired", "lease ended", "lock lost"] {
            assert_ne!(observer.times_logged(&[place, escaped]), 0, "{place} in\n{}", observer.log());
        }
        assert_eq!(observer.times_logged(&["forged"]), observer.times_logged(&[escaped]));
        assert!(!observer.log().contains(['\x1b', '\u{202e}']));
    })
    .await;
}

#[tokio::test]
async fn the_password_is_in_no_event_or_label() {
    observe(async |observer| {
        let server = Server::config().password("hunter2").proxied().start();
        let locker = connect(format!("redis://:hunter2@{}", server.address())).await;
        let _guard = locker.lock("job").ttl(HOUR).acquire().await.unwrap();
        server.run(&["ACL", "SETUSER", "default", "resetpass", ">changed"]);
        server.proxy().cut();
        observer.until_logged(&["renewal failed", "password"]).await;
        locker.lock("other").wait(ms(0)).run(forbidden()).await.unwrap_err();
        observer.assert_logged_once(&["lock not acquired"]);
        assert!(!(observer.log() + &observer.0.render()).contains("hunter2"), "{}", observer.log());
    })
    .await;
}
