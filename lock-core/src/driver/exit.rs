//! Letting the releases of dropped calls out before the program ends.
//!
//! `Drop` only hands a release to the library's thread, which dies with the process. So a thread that has
//! made a locker or dropped a call waits for such releases when it ends, which the main thread does as the
//! process exits.

use std::cell::RefCell;
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use super::{Driver, Timekeeper};
use crate::machine::KeyState;
use crate::store::SILENCE;

const POLL: Duration = Duration::from_micros(200);

/// The drivers that this thread has made, or on which it has dropped a call.
struct Owed(Vec<Weak<Driver>>);

thread_local! { static OWED: RefCell<Owed> = const { RefCell::new(Owed(Vec::new())) }; }

impl Driver {
    pub fn release_before_this_thread_ends(self: &Arc<Self>) {
        // Otherwise no other thread is involved, and the release is done.
        if self.table.timekeeper != Timekeeper::Watchdog {
            return;
        }
        let noted = OWED.try_with(|owed| {
            let Owed(drivers) = &mut *owed.borrow_mut();
            if !drivers.iter().any(|driver| driver.as_ptr() == Arc::as_ptr(self)) {
                drivers.retain(|driver| driver.strong_count() > 0);
                drivers.push(Arc::downgrade(self));
            }
        });
        if noted.is_err() {
            // The thread is ending already.
            self.wait_for_releases(Instant::now() + SILENCE);
        }
    }

    fn wait_for_releases(&self, latest: Instant) {
        if self.is_forked() {
            return;
        }
        for key in self.table.keys_where(KeyState::owes_a_release) {
            while self.table.has(&key, KeyState::owes_a_release) && Instant::now() < latest {
                thread::sleep(POLL);
            }
        }
    }
}

impl Drop for Owed {
    fn drop(&mut self) {
        let latest = Instant::now() + SILENCE;
        for driver in self.0.iter().filter_map(Weak::upgrade) {
            driver.wait_for_releases(latest);
        }
    }
}
