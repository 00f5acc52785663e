//! Reading a lock's record for `inspect`. `record.lua` writes it.

use std::time::{Duration, SystemTime};

use crate::store::{Holder, HolderState, Mode, Waiter};

fn mode(text: &str) -> Option<Mode> {
    match text {
        "x" => Some(Mode::Exclusive),
        "s" => Some(Mode::Shared),
        permits => permits.parse().ok().map(Mode::Permits),
    }
}

/// The host and pid in `uuid.number.pid@host`.
fn process(owner: &str) -> Option<(String, u32)> {
    let (id, host) = owner.split_once('@')?;
    Some((host.to_owned(), id.rsplit('.').next()?.parse().ok()?))
}

fn holder(owner: &str, mode: Mode, state: HolderState, token: &str, lease_left: Duration) -> Option<Holder> {
    let (host, pid) = process(owner)?;
    let token = Some(token.parse::<i64>().ok()?).filter(|token| *token > 0);
    // A token is the server's time in microseconds at the grant.
    let since = token.and_then(|token| SystemTime::UNIX_EPOCH.checked_add(Duration::from_micros(token.unsigned_abs())));
    Some(Holder { host, pid, mode, state, token, since, lease_left })
}

/// `None` for a foreign value. `left` is the key's PTTL and `now` the server's time.
pub(crate) fn parse(text: &str, left: Duration, now: Duration) -> Option<(Vec<Holder>, Vec<Waiter>)> {
    if let Some(short) = text.strip_prefix("lock1=") {
        let (owner, token) = short.split_once(' ')?;
        return Some((vec![holder(owner, Mode::Exclusive, HolderState::Held, token, left)?], Vec::new()));
    }
    let mut lines = text.strip_prefix("lock1 ")?.split('\n');
    let held = mode(lines.next()?.split(' ').next()?)?;
    let mut holders = Vec::new();
    let mut waiters = Vec::new();
    let left_until = |millis: &str| Duration::from_millis(millis.parse().ok()?).checked_sub(now);
    for line in lines {
        match line.split(' ').collect::<Vec<_>>()[..] {
            ["H", owner, expires, state, token, floor] => {
                let Some(left) = left_until(expires).max(left_until(floor)) else { continue };
                let state = match (state, left_until(expires)) {
                    ("v", _) => HolderState::Revoked,
                    (_, None) => HolderState::MinHold,
                    _ => HolderState::Held,
                };
                holders.push(holder(owner, held, state, token, left)?);
            }
            ["W", owner, expires, wanted, ..] => {
                let (host, pid) = process(owner)?;
                let mode = mode(wanted)?;
                waiters.extend(left_until(expires).map(|_| Waiter { host, pid, mode }));
            }
            _ => return None,
        }
    }
    Some((holders, waiters))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_record_shows_its_live_holders_and_waiters() {
        let text = "lock1 8 2 900 3000\nH a.1.7@one 900 h 5 0\nH a.2.7@one 3000 v 6 0\nW b.1.9@two 1500 x 30000 1 0 .0";
        let (holders, waiters) = parse(text, Duration::ZERO, Duration::from_secs(1)).unwrap();
        let [holder] = &holders[..] else { panic!("{holders:?}") };
        assert_eq!((holder.pid, holder.mode, holder.state), (7, Mode::Permits(8), HolderState::Revoked));
        assert_eq!((holder.token, holder.lease_left), (Some(6), Duration::from_secs(2)));
        assert_eq!(waiters, [Waiter { host: "two".into(), pid: 9, mode: Mode::Exclusive }]);
    }

    #[test]
    fn other_values_are_foreign() {
        for text in ["", "4f9a", "lock1=", "lock1 x\nH", "lock2=a.1.7@one 0"] {
            assert!(parse(text, Duration::ZERO, Duration::ZERO).is_none(), "{text:?}");
        }
    }
}
