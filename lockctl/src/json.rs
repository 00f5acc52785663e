//! Locks as JSON for programs.

use std::io::{self, Write};
use std::time::Duration;

use lock_core::{LockInfo, Mode};
use serde::{Serialize, Serializer as _};
use serde_json::ser::{Formatter, Serializer};

use crate::escape::is_unprintable;
use crate::table::{finite, state_name};

#[derive(Serialize)]
struct Lock<'a> {
    key: &'a str,
    holders: Vec<Holder<'a>>,
    waiters: Vec<Process<'a>>,
    foreign: Option<Expiry>,
    done: Option<Expiry>,
}

#[derive(Serialize)]
struct Holder<'a> {
    #[serde(flatten)]
    process: Process<'a>,
    state: &'static str,
    token: Option<i64>,
    since: Option<String>,
    lease_left_ms: u128,
}

#[derive(Serialize)]
struct Process<'a> {
    host: &'a str,
    pid: u32,
    mode: String,
}

#[derive(Serialize)]
struct Expiry {
    expires_in_ms: Option<u128>,
}

impl<'a> From<&'a LockInfo> for Lock<'a> {
    fn from(lock: &'a LockInfo) -> Self {
        let process = |host, pid, mode: Mode| Process { host, pid, mode: mode.to_string() };
        let expiry = |left: Option<Duration>| Expiry { expires_in_ms: left.map(|left| left.as_millis()) };
        let holders = lock.holders.iter().map(|holder| Holder {
            process: process(&holder.host, holder.pid, holder.mode),
            state: state_name(holder),
            token: holder.token,
            since: holder.since.and_then(timestamp),
            lease_left_ms: holder.lease_left.as_millis(),
        });
        Self {
            key: &lock.key,
            holders: holders.collect(),
            waiters: lock.waiters.iter().map(|waiter| process(&waiter.host, waiter.pid, waiter.mode)).collect(),
            foreign: lock.foreign.map(|foreign| expiry(foreign.expires_in)),
            done: lock.done_for.map(|left| expiry(finite(left))),
        }
    }
}

/// `None` after the year 9999, where `to_string` would panic.
fn timestamp(time: std::time::SystemTime) -> Option<String> {
    let mut text = String::new();
    std::fmt::write(&mut text, format_args!("{}", humantime::format_rfc3339_millis(time))).ok().map(|()| text)
}

/// JSON allows direction marks and C1 controls in a string, but it gets printed on terminals too.
struct Printable;

impl Formatter for Printable {
    fn write_string_fragment<W: ?Sized + Write>(&mut self, out: &mut W, fragment: &str) -> io::Result<()> {
        let mut written = 0;
        for (at, unprintable) in fragment.match_indices(is_unprintable) {
            out.write_all(&fragment.as_bytes()[written..at])?;
            unprintable.encode_utf16().try_for_each(|unit| write!(out, "\\u{unit:04x}"))?;
            written = at + unprintable.len();
        }
        out.write_all(&fragment.as_bytes()[written..])
    }
}

pub fn write_list(out: &mut impl Write, locks: &[LockInfo]) -> io::Result<()> {
    Serializer::with_formatter(&mut *out, Printable).collect_seq(locks.iter().map(Lock::from))?;
    writeln!(out)
}

pub fn write_one(out: &mut impl Write, lock: &LockInfo) -> io::Result<()> {
    Lock::from(lock).serialize(&mut Serializer::with_formatter(&mut *out, Printable))?;
    writeln!(out)
}
