//! The thread that reports what happens in the background. A subscriber or recorder may be slow,
//! or block for ever, so the thread that renews only ever adds to a queue.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;
use std::{io, thread};

use tokio::sync::mpsc::{self, Receiver, Sender};

use super::report;
use super::threads::LazyThread;
use crate::machine::{HoldNews, Notice};
use crate::store::ServerNews;

/// Enough for every renewal of 100,000 holds at once, twice over.
const CAPACITY: usize = 1 << 18;
/// Lets reports gather, since waking a thread for each costs more than most of them do.
const PAUSE: Duration = Duration::from_millis(2);

static DROPPED: AtomicU64 = AtomicU64::new(0);

pub(super) enum Report {
    Hold(Notice),
    Server(String, ServerNews),
}

impl Report {
    fn is_routine(&self) -> bool {
        matches!(self, Self::Hold(Notice { news: HoldNews::Renewed | HoldNews::RenewalFailed(_), .. }))
    }
}

pub(super) fn post(report: Report) {
    static THREAD: LazyThread<Sender<Report>> = LazyThread::new();
    if matches!(report, Report::Hold(Notice { news: HoldNews::Renewed, .. })) && !report::wants_renewals() {
        return;
    }
    let Ok(queue) = THREAD.get(start) else { return };
    // Half of the queue is kept for the reports that an operator must see.
    let is_crowded_out = report.is_routine() && queue.capacity() < CAPACITY / 2;
    if is_crowded_out || queue.try_send(report).is_err() {
        DROPPED.fetch_add(1, Ordering::Relaxed);
    }
}

fn start() -> io::Result<Sender<Report>> {
    let (sender, receiver) = mpsc::channel(CAPACITY);
    thread::Builder::new().name("lock-reporter".into()).spawn(move || run(receiver))?;
    Ok(sender)
}

fn run(mut queue: Receiver<Report>) {
    const BATCH: usize = 1024;
    let mut reports = Vec::new();
    while queue.blocking_recv_many(&mut reports, BATCH) > 0 {
        for next in reports.drain(..) {
            match next {
                Report::Hold(notice) => report::hold_news(&notice),
                Report::Server(server, news) => report::server_news(&server, &news),
            }
        }
        if let dropped @ 1.. = DROPPED.swap(0, Ordering::Relaxed) {
            report::reports_dropped(dropped);
        }
        if queue.is_empty() {
            thread::sleep(PAUSE);
        }
    }
}
