//! The options of `run`.

use std::ffi::OsString;
use std::time::Duration;

use humantime::{DurationError, parse_duration};
use lock_core::{LockError, Locker};

#[derive(clap::Args)]
pub struct Options {
    /// The key, without the prefix
    pub key: String,
    /// The lease: how long a crashed holder blocks others. Always renewed
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = parse_duration)]
    ttl: Duration,
    /// How long to queue: `0s` is one attempt, and `forever` also outlasts an outage
    #[arg(long, value_name = "DURATION", default_value = "3s", value_parser = parse_wait)]
    pub wait: Duration,
    /// Overlap with other shared holders, but never with an exclusive one
    #[arg(long, group = "kind")]
    shared: bool,
    /// Let this many holders in at a time
    #[arg(long, value_name = "COUNT", group = "kind")]
    permits: Option<u32>,
    /// After the command exits with 0, do not run it again for this long
    #[arg(long, value_name = "DURATION", group = "kind", value_parser = parse_duration)]
    once: Option<Duration>,
    /// Keep the key taken this long from the start, even if the command ends sooner
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    min_hold: Option<Duration>,
    /// End the lease, and the command, this long after the start
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub max_hold: Option<Duration>,
    /// The time from SIGTERM to SIGKILL; at most a quarter of --ttl and of --max-hold
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = parse_duration)]
    grace: Duration,
    /// The program and its arguments. It gets LOCK_KEY and LOCK_TOKEN in its environment
    #[arg(last = true, required = true)]
    pub command: Vec<OsString>,
}

fn parse_wait(text: &str) -> Result<Duration, DurationError> {
    if text == "forever" { Ok(Duration::MAX) } else { parse_duration(text) }
}

impl Options {
    /// How long one renewal keeps the lock.
    pub fn lease(&self) -> Duration {
        self.max_hold.map_or(self.ttl, |most| most.min(self.ttl))
    }

    /// A healthy lease has over half of its length left, so it never comes within this of its end.
    pub fn grace(&self) -> Duration {
        self.grace.min(self.lease() / 4)
    }

    /// Blocking, because a future could be dropped, and its lock released, before its processes had gone.
    pub fn run_locked<E: From<LockError>>(
        &self,
        locker: &Locker,
        wait: Duration,
        body: impl FnOnce() -> Result<(), E>,
    ) -> Result<(), E> {
        let mut lock = locker.lock(&self.key).ttl(self.ttl).wait(wait);
        if let Some(least) = self.min_hold {
            lock = lock.min_hold(least);
        }
        if let Some(most) = self.max_hold {
            lock = lock.max_hold(most);
        }
        match (self.once, self.permits) {
            (Some(window), _) => lock.once(window).run_blocking(body),
            (_, Some(permits)) => lock.permits(permits).run_blocking(body),
            _ if self.shared => lock.shared().run_blocking(body),
            _ => lock.run_blocking(body),
        }
    }
}
