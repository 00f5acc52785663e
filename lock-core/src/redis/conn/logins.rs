//! The latest credentials of a locker whose credentials rotate, so that open connections can log in again.
//!
//! Nothing says when a token expires. So its source is asked again while the locker is in use: often at first,
//! for tokens that last seconds, and then once a minute.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

use crate::redis::config::Credentials;
use crate::store::Moment;

const LONGEST_PERIOD: Duration = Duration::from_mins(1);
/// Until then, the period is this fraction of the locker's age.
const PERIODS_PER_AGE: u32 = 10;

/// Counts the times that credentials have been fetched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Fetch(u64);

pub(super) struct Logins {
    began_at: Moment,
    fetches: AtomicU64,
    state: Mutex<State>,
}

struct State {
    latest: Option<Credentials>,
    /// Never, while the source is being asked or has not been yet.
    refresh_at: Moment,
}

impl Logins {
    pub fn new(now: Moment) -> Self {
        let state = State { latest: None, refresh_at: Moment::NEVER };
        Self { began_at: now, fetches: AtomicU64::new(0), state: Mutex::new(state) }
    }

    pub fn last_fetch(&self) -> Fetch {
        Fetch(self.fetches.load(Ordering::SeqCst))
    }

    pub fn latest(&self) -> Option<Credentials> {
        self.state.lock().latest.clone()
    }

    /// The source has been asked, and has given these or failed.
    pub fn note(&self, credentials: Option<&Credentials>, now: Moment) {
        let mut state = self.state.lock();
        state.refresh_at = now + ((now - self.began_at) / PERIODS_PER_AGE).min(LONGEST_PERIOD);
        if let Some(credentials) = credentials {
            state.latest = Some(credentials.clone());
            self.fetches.fetch_add(1, Ordering::SeqCst);
        }
    }

    /// Returns whether the caller is to ask the source now.
    pub fn begin_refresh(&self, now: Moment) -> bool {
        let mut state = self.state.lock();
        let is_due = state.refresh_at <= now;
        if is_due {
            state.refresh_at = Moment::NEVER;
        }
        is_due
    }
}
