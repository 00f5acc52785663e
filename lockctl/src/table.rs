//! Locks as a table for people.

use std::io::{self, Write};
use std::time::{Duration, SystemTime};

use lock_core::{Holder, HolderState, LockInfo, Mode};

use crate::escape::Escaped;

/// The key follows these, last, so that a long one widens no other row.
const HEADINGS: [&str; 8] = ["STATE", "MODE", "HOST", "PID", "TOKEN", "AGE", "LEFT", "WAITERS"];
/// No host name is longer, and `format!` refuses a width of over 65,535.
const WIDEST_COLUMN: usize = 255;

/// A holder, a waiter, a foreign value or a marker.
#[derive(Default)]
struct Row<'a> {
    state: &'static str,
    mode: Option<Mode>,
    host: Option<&'a str>,
    pid: Option<u32>,
    token: Option<i64>,
    age: Option<Duration>,
    left: Option<Duration>,
    waiters: Option<usize>,
    key: &'a str,
}

impl Row<'_> {
    fn cells(&self) -> [String; HEADINGS.len()] {
        fn cell(value: Option<impl ToString>) -> String {
            value.map_or_else(|| "-".to_owned(), |value| value.to_string())
        }
        [
            self.state.to_owned(),
            cell(self.mode),
            cell(self.host.map(Escaped)),
            cell(self.pid),
            cell(self.token),
            cell(self.age.map(brief)),
            cell(self.left.map(brief)),
            cell(self.waiters),
        ]
    }
}

pub fn state_name(holder: &Holder) -> &'static str {
    match holder.state {
        HolderState::Revoked => "revoked",
        HolderState::MinHold => "min-hold",
        _ => "held",
    }
}

/// `None` for a marker that someone has made permanent.
pub fn finite(duration: Duration) -> Option<Duration> {
    Some(duration).filter(|duration| *duration != Duration::MAX)
}

/// One word, with two units at most.
fn brief(duration: Duration) -> String {
    match duration.as_secs() {
        0 => format!("{}ms", duration.as_millis()),
        seconds @ 1..60 => format!("{seconds}s"),
        seconds @ 60..3600 => format!("{}m{}s", seconds / 60, seconds % 60),
        seconds @ 3600..86_400 => format!("{}h{}m", seconds / 3600, seconds % 3600 / 60),
        seconds => format!("{}d{}h", seconds / 86_400, seconds % 86_400 / 3600),
    }
}

fn rows(lock: &LockInfo, now: SystemTime) -> impl Iterator<Item = Row<'_>> + Clone {
    let key = &lock.key;
    let holders = lock.holders.iter().map(move |holder| Row {
        state: state_name(holder),
        mode: Some(holder.mode),
        host: Some(&holder.host),
        pid: Some(holder.pid),
        token: holder.token,
        age: holder.since.map(|since| now.duration_since(since).unwrap_or_default()),
        left: Some(holder.lease_left),
        waiters: Some(lock.waiters.len()),
        key,
    });
    let bare = move |state, left| Row { state, left, key, ..Row::default() };
    holders
        .chain(lock.foreign.iter().map(move |foreign| bare("foreign", foreign.expires_in)))
        .chain(lock.done_for.iter().map(move |left| bare("done", finite(*left))))
}

pub fn write_list(out: &mut impl Write, locks: &[LockInfo]) -> io::Result<()> {
    let now = SystemTime::now();
    write_rows(out, locks.iter().flat_map(|lock| rows(lock, now)))
}

/// As in a list, with a row for each waiter too.
pub fn write_one(out: &mut impl Write, lock: &LockInfo) -> io::Result<()> {
    let key = &lock.key;
    let waiters = lock.waiters.iter().map(|waiter| Row {
        state: "waiting",
        mode: Some(waiter.mode),
        host: Some(&waiter.host),
        pid: Some(waiter.pid),
        key,
        ..Row::default()
    });
    let rows = rows(lock, SystemTime::now()).chain(waiters);
    let free = rows.clone().next().is_none().then_some("free");
    write_rows(out, rows.chain(free.into_iter().map(|state| Row { state, key, ..Row::default() })))
}

/// Goes through the rows twice, to measure and to write, rather than keep the text of them all.
fn write_rows<'a>(out: &mut impl Write, rows: impl Iterator<Item = Row<'a>> + Clone) -> io::Result<()> {
    let lines = std::iter::once((HEADINGS.map(str::to_owned), "KEY")).chain(rows.map(|row| (row.cells(), row.key)));
    let mut widths = [0; HEADINGS.len()];
    for (cells, _) in lines.clone() {
        for (width, cell) in widths.iter_mut().zip(cells) {
            *width = cell.chars().count().clamp(*width, WIDEST_COLUMN);
        }
    }
    for (cells, key) in lines {
        for (cell, width) in cells.iter().zip(widths) {
            write!(out, "{cell:width$}  ")?;
        }
        writeln!(out, "{}", Escaped(key))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_is_one_word() {
        let words = [999, 59_999, 60_000, 3_725_000, 90_000_000].map(Duration::from_millis).map(brief);
        assert_eq!(words, ["999ms", "59s", "1m0s", "1h2m", "1d1h"]);
    }
}
