//! Subscribers and metrics recorders that panic, dawdle or block.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::{fmt, panic, slice, thread};

use metrics::{Counter, Gauge, Histogram, Key, KeyName, SharedString, Unit};
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::subscriber::Interest;
use tracing::{Event, Metadata};

use crate::harness::*;
use crate::topology::renewed;

/// Every report so far, with the name of the thread that made it.
static REPORTS: Mutex<Vec<(String, String)>> = Mutex::new(Vec::new());

/// A subscriber and recorder that calls its function with each event's message, each metric's name,
/// and `filter`, `span new`, `span enter`, `span exit` or `span close`.
#[derive(Clone, Copy)]
struct Observer<F>(F);

impl<F: Fn(&str)> Observer<F> {
    fn hear(&self, report: &str) {
        let thread = thread::current().name().unwrap_or_default().to_owned();
        REPORTS.lock().unwrap().push((report.to_owned(), thread));
        self.0(report);
    }
}

impl<F: Fn(&str) + 'static> tracing::Subscriber for Observer<F> {
    fn register_callsite(&self, _: &'static Metadata<'static>) -> Interest {
        Interest::sometimes()
    }

    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        self.hear("filter");
        metadata.target() == "lock_core"
    }

    fn event(&self, event: &Event<'_>) {
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            if field.name() == "message" {
                self.hear(&format!("{value:?}"));
            }
        });
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        self.hear("span new");
        Id::from_u64(1)
    }

    fn enter(&self, _: &Id) {
        self.hear("span enter");
    }

    fn exit(&self, _: &Id) {
        self.hear("span exit");
    }

    fn try_close(&self, _: Id) -> bool {
        self.hear("span close");
        true
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
}

impl<F: Fn(&str)> metrics::Recorder for Observer<F> {
    fn register_counter(&self, key: &Key, _: &metrics::Metadata<'_>) -> Counter {
        self.hear(key.name());
        Counter::noop()
    }

    fn register_gauge(&self, key: &Key, _: &metrics::Metadata<'_>) -> Gauge {
        self.hear(key.name());
        Gauge::noop()
    }

    fn register_histogram(&self, key: &Key, _: &metrics::Metadata<'_>) -> Histogram {
        self.hear(key.name());
        Histogram::noop()
    }

    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
}

/// Runs a test in a process of its own, since the subscriber and the recorder are global.
async fn observe(react: impl Fn(&str) + Copy + Send + Sync + 'static, test: impl AsyncFnOnce()) {
    let worker = Worker::define(async |_| {
        tracing::subscriber::set_global_default(Observer(react)).unwrap();
        assert!(metrics::set_global_recorder(Observer(react)).is_ok());
        test().await;
    });
    worker.await.spawn("").expect("worker done");
}

async fn until_reported(report: &str, times: usize) {
    let count = || REPORTS.lock().unwrap().iter().filter(|(heard, _)| heard == report).count();
    promptly(eventually(report, async || count() >= times)).await;
}

/// Causes every kind of report `rounds` times, beside a hold that must outlast it all.
async fn cause_reports(rounds: usize) {
    let server = Server::config().proxied().start();
    let locker = connect(server.url()).await;
    let bystander = Call::holding(locker.lock("bystander").ttl(secs(2))).await;
    for _ in 0..rounds {
        take_promptly(&locker, "k").await;
        assert!(!is_free(&locker, "bystander").await);

        // A guard whose lease runs out is noticed by nobody but the library's thread.
        let guard = locker.lock("overdue").wait(PROMPTLY).max_hold(ms(300)).acquire().await.unwrap();
        let revoked = Call::holding(locker.lock("k").wait(PROMPTLY)).await;
        first_renewal(&locker, "k").await;
        assert!(locker.revoke("k", revoked.lease().token()).await.unwrap());
        assert_matches!(revoked.outcome().await, Err(LockError::Lost { .. }));
        promptly(renewed(slice::from_ref(&bystander))).await;
        assert_matches!(guard.release().await, Err(LockError::Lost { .. }));

        server.proxy().cut();
        promptly(renewed(slice::from_ref(&bystander))).await;
    }
    bystander.finish().await.unwrap();
}

async fn panics_on(reports: &'static [&str]) {
    let react = |report: &str| {
        if reports.contains(&report) {
            // Skips the panic hook, whose backtrace takes long.
            panic::resume_unwind(Box::new(format!("the observer panicked on {report:?}")));
        }
    };
    observe(react, async || {
        cause_reports(2).await;
        for report in reports.iter().chain(&["lease renewed", "lock released"]) {
            until_reported(report, 2).await;
        }
    })
    .await;
}

async fn blocks_on(reports: &'static [&str]) {
    let react = |report: &str| {
        while reports.contains(&report) {
            thread::park();
        }
    };
    observe(react, async || {
        cause_reports(1).await;
        until_reported(reports[0], 1).await;
    })
    .await;
}

macro_rules! cases {
    ($($name:ident: $fault:ident $reports:tt,)+) => {$(
        #[tokio::test(flavor = "multi_thread")]
        async fn $name() {
            $fault(&$reports).await;
        }
    )+};
}

cases! {
    a_panic_on_lease_ended_costs_no_lease: panics_on ["lease ended"],
    a_panic_on_lease_renewed_costs_no_lease: panics_on ["lease renewed"],
    a_panic_on_connection_lost_costs_no_lease: panics_on ["connection lost"],
    a_panic_on_a_background_metric_costs_no_lease: panics_on ["lock_renewals_total", "lock_reconnects_total"],
    a_panic_on_lock_acquired_does_not_reach_the_caller: panics_on ["lock acquired"],
    a_panic_on_lock_released_does_not_reach_the_caller: panics_on ["lock released"],
    a_panic_on_a_refusal_or_loss_does_not_reach_the_caller: panics_on ["lock not acquired", "lock lost"],
    a_panic_on_a_new_span_does_not_reach_the_caller: panics_on ["span new"],
    a_panic_on_entering_a_span_does_not_reach_the_caller: panics_on ["span enter"],
    a_panic_on_leaving_a_span_does_not_reach_the_caller: panics_on ["span exit", "span close"],
    a_panic_on_a_calls_metric_does_not_reach_the_caller: panics_on ["lock_calls_total", "lock_wait_seconds"],
    blocking_on_lease_ended_costs_no_lease: blocks_on ["lease ended"],
    blocking_on_lease_renewed_costs_no_lease: blocks_on ["lease renewed"],
    blocking_on_connection_lost_costs_no_lease: blocks_on ["connection lost"],
    blocking_on_a_background_metric_costs_no_lease: blocks_on ["lock_renewals_total"],
}

async fn a_thousand_holds_outlast_a_millisecond_for_each(reports: &'static [&str]) {
    let react = |report: &str| {
        if reports.contains(&report) {
            thread::sleep(ms(1));
        }
    };
    observe(react, async || {
        let server = Server::start();
        let locker = connect(server.url()).await;
        let lock = |key: u32| locker.lock(key.to_string()).ttl(secs(1)).wait(PATIENCE);
        let outcomes = in_parallel((0..1000).map(|key| lock(key).run(Room::default().visit(secs(3))))).await;
        let failures: Vec<_> = outcomes.into_iter().filter_map(Result::err).collect();
        assert!(failures.is_empty(), "{} calls failed, first {}", failures.len(), failures[0]);
        until_reported(reports[0], 100).await;
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_slow_subscriber_costs_no_lease() {
    a_thousand_holds_outlast_a_millisecond_for_each(&[
        "lease renewed",
        "lease ended",
        "lock acquired",
        "lock released",
    ])
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_slow_recorder_costs_no_lease() {
    a_thousand_holds_outlast_a_millisecond_for_each(&["lock_renewals_total", "lock_calls_total"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn no_subscriber_or_recorder_runs_on_the_thread_that_renews() {
    observe(
        |_| {},
        async || {
            cause_reports(1).await;
            for report in ["lease renewed", "lease ended", "connection lost", "reconnected", "lock_renewals_total"] {
                until_reported(report, 1).await;
            }
            let reports = BTreeSet::from_iter(REPORTS.lock().unwrap().clone());
            let misplaced: Vec<_> = reports.iter().filter(|(_, thread)| thread == "lock-watchdog").collect();
            assert!(misplaced.is_empty(), "{misplaced:?}");
        },
    )
    .await;
}
