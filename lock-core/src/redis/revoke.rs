//! Revoking a hold whose token the store may not know yet.
//!
//! The script asks the holders that may have the token to renew, which records it. It is run again
//! until it finds the token, or each of those has gone or shown that it has another.

use std::collections::BTreeMap;
use std::time::Duration;

use redis::Value;

use super::admin::Admin;
use super::wire::faults;
use crate::store::{Fault, SILENCE};

const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
struct AskedHolder {
    recorded_token: i64,
    lease_end: u64,
}

enum Attempt {
    Revoked,
    /// By owner.
    Asked(BTreeMap<String, AskedHolder>),
}

impl Admin<'_> {
    pub async fn revoke(self, key: &str, token: i64) -> Result<bool, Fault> {
        let Attempt::Asked(at_first) = self.try_revoke(key, token).await? else { return Ok(true) };
        let platform = &self.shared.platform;
        let latest = platform.now() + SILENCE;
        let mut pause = FIRST_PAUSE;
        let mut remaining = at_first.clone();
        while !remaining.is_empty() && platform.now() < latest {
            platform.sleep_until(latest.min(platform.now() + pause)).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
            let Attempt::Asked(asked) = self.try_revoke(key, token).await? else { return Ok(true) };
            // Holders that have come since have later tokens.
            remaining = asked.into_iter().filter(|(owner, _)| at_first.contains_key(owner)).collect();
        }
        let has_answered = |(owner, holder): (&String, &AskedHolder)| {
            holder.recorded_token != 0 && at_first.get(owner).is_some_and(|first| first.lease_end != holder.lease_end)
        };
        if remaining.iter().all(has_answered) {
            Ok(false)
        } else {
            Err(Fault::passing("a holder has not recorded its token when asked, so it may or may not have this one"))
        }
    }

    async fn try_revoke(self, key: &str, token: i64) -> Result<Attempt, Fault> {
        let layout = &self.shared.layout;
        let mut revoke = redis::cmd("EVAL");
        revoke.arg(lock_lua::REVOKE).arg(1).arg(layout.lock_key(key, &mut String::new()));
        revoke.arg(token).arg(&layout.channels);
        let reply = self.ask(key, revoke).await?;
        if reply == Some(Value::Int(1)) {
            return Ok(Attempt::Revoked);
        }
        let holders: Vec<(String, i64, u64)> = faults::read(reply)?;
        let by_owner = |(owner, recorded_token, lease_end)| (owner, AskedHolder { recorded_token, lease_end });
        Ok(Attempt::Asked(holders.into_iter().map(by_owner).collect()))
    }
}
