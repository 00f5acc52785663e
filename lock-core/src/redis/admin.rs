//! The requests that hold no lock: checking the servers, inspecting, listing, forgetting.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::{select_ok, try_join_all};
use redis::{Cmd, Value};
use wildmatch::WildMatch;

use super::conn::{Node, Shared};
use super::topology::{Hop, Topology};
use super::wire::faults::read as reply;
use super::wire::layout::Layout;
use super::wire::record;
use super::wire::replies::Redirect;
use crate::store::{Fault, Foreign, LockInfo, RECORD_TOKEN_AFTER, RESERVED, TURN};

const MAX_REDIRECTS: usize = 5;
/// One to see the marker and one to remove it, unless it changes in between.
const MAX_FORGET_STEPS: usize = 8;
/// Small enough that renewals behind one step of a scan wait only milliseconds.
const SCAN_STEP: usize = 2000;

fn command(name: &str, key: &str) -> Cmd {
    redis::cmd(name).arg(key).take()
}

/// A PTTL: `None` for no key, `Some(None)` for no expiry.
fn time_left(pttl: Option<Value>) -> Result<Option<Option<Duration>>, Fault> {
    let millis: i64 = reply(pttl)?;
    Ok((millis != -2).then(|| u64::try_from(millis).ok().map(Duration::from_millis)))
}

fn server_time(time: Option<Value>) -> Result<Duration, Fault> {
    let (seconds, micros): (u32, u32) = reply(time)?;
    Ok(Duration::from_secs(seconds.into()) + Duration::from_micros(micros.into()))
}

fn describe(info: &mut LockInfo, value: Option<Value>, pttl: Option<Value>, now: Duration) -> Result<(), Fault> {
    let Some(expires_in) = time_left(pttl)? else { return Ok(()) };
    let value = match value {
        Some(Value::Nil) => return Ok(()),
        Some(Value::ServerError(error)) if error.code() == "WRONGTYPE" => Vec::new(),
        value => reply::<Vec<u8>>(value)?,
    };
    match str::from_utf8(&value).ok().zip(expires_in).and_then(|(text, left)| record::parse(text, left, now)) {
        Some((holders, waiters)) => {
            info.holders = holders;
            info.waiters = waiters;
        }
        None => info.foreign = Some(Foreign { expires_in }),
    }
    Ok(())
}

/// Escapes text for SCAN's MATCH, but for the characters in `wild`.
fn glob(text: &str, wild: &str) -> String {
    text.chars()
        .flat_map(|c| ("*?[]\\".contains(c) && !wild.contains(c)).then_some('\\').into_iter().chain([c]))
        .collect()
}

#[derive(Clone, Copy)]
pub(super) struct Admin<'a> {
    pub shared: &'a Shared,
    pub topology: &'a Topology,
}

impl Admin<'_> {
    /// Succeeds once a primary has been reached. A dead shard is no reason not to start.
    pub async fn check(self) -> Result<(), Fault> {
        self.topology.discovery.ready().await;
        let nodes = self.topology.primaries()?;
        let checks = nodes.iter().map(|node| {
            Box::pin(async {
                let probe = node.server.health.lock().probe();
                node.query(vec![probe]).await?;
                let refusal = node.server.health.lock().refusal(&self.shared.settings, self.shared.platform.now());
                refusal
                    .filter(|fault| matches!(fault, Fault::Lasting(_)))
                    .map_or(Ok(()), |fault| Err(fault.at(&node.server.address)))
            })
        });
        select_ok(checks).await.map(drop)
    }

    /// Runs a command on the node that has `key`.
    pub async fn ask(self, key: &str, command: Cmd) -> Result<Option<Value>, Fault> {
        self.topology.discovery.ready().await;
        let slot = self.shared.layout.slot(key);
        let mut node = self.topology.primary(slot)?;
        let mut commands = vec![command.clone()];
        for _ in 0..MAX_REDIRECTS {
            let reply = node.query(commands).await?.pop();
            let redirect = match &reply {
                Some(Value::ServerError(error)) if self.shared.layout.clustered => {
                    Redirect::from_error(error, &node.server.address)
                }
                _ => None,
            };
            let Some(redirect) = redirect else { return Ok(reply) };
            let Hop { node: next, is_asking } = self.topology.next_hop(Some(redirect), slot);
            node = next?;
            commands = is_asking.then(|| redis::cmd("ASKING")).into_iter().chain([command.clone()]).collect();
        }
        Err(Fault::passing("the cluster's nodes disagree on which of them has the key"))
    }

    /// Waits for holds that are too young to have recorded their tokens.
    pub async fn inspect(self, key: &str) -> Result<LockInfo, Fault> {
        let platform = &self.shared.platform;
        let latest = platform.now() + RECORD_TOKEN_AFTER * 2;
        loop {
            let info = self.read(key).await?;
            if latest <= platform.now() || info.holders.iter().all(|holder| holder.token.is_some()) {
                return Ok(info);
            }
            platform.sleep_until(platform.now() + TURN).await;
        }
    }

    async fn read(self, key: &str) -> Result<LockInfo, Fault> {
        let lock = self.shared.layout.lock_key(key, &mut String::new()).to_owned();
        let marker = self.shared.layout.marker_key(key);
        let questions = [command("GET", &lock), command("PTTL", &lock), command("PTTL", &marker), redis::cmd("TIME")];
        let mut answers = try_join_all(questions.map(|question| self.ask(key, question))).await?.into_iter();
        let [value, pttl, marker, time] = std::array::from_fn(|_| answers.next().flatten());
        let mut info = LockInfo::free(key);
        describe(&mut info, value, pttl, server_time(time)?)?;
        info.done_for = time_left(marker)?.map(|left| left.unwrap_or(Duration::MAX));
        Ok(info)
    }

    pub async fn forget(self, key: &str) -> Result<bool, Fault> {
        let marker = self.shared.layout.marker_key(key);
        let mut expiry = 0;
        for _ in 0..MAX_FORGET_STEPS {
            let forget = redis::cmd("EVAL").arg(lock_lua::FORGET).arg(1).arg(&marker).arg(expiry).take();
            match reply::<u64>(self.ask(key, forget).await?)? {
                removed @ (0 | 1) => return Ok(removed == 1),
                seen => expiry = seen,
            }
        }
        Err(Fault::passing("the marker keeps changing"))
    }

    pub async fn list(self, pattern: &str) -> Result<Vec<LockInfo>, Fault> {
        self.topology.discovery.ready().await;
        let nodes = self.topology.primaries()?;
        let mut merged = BTreeMap::<String, LockInfo>::new();
        for found in try_join_all(nodes.iter().map(|node| self.scan(node, pattern))).await?.into_iter().flatten() {
            let info = merged.entry(found.key.clone()).or_insert_with(|| LockInfo::free(&found.key));
            if found.done_for.is_some() {
                info.done_for = found.done_for;
            } else {
                *info = LockInfo { done_for: info.done_for, ..found };
            }
        }
        Ok(merged.into_values().collect())
    }

    /// One entry for each lock, and another for each marker.
    async fn scan(self, node: &Node, pattern: &str) -> Result<Vec<LockInfo>, Fault> {
        // The server narrows the scan, with room for the start of a marker's name. Its `?`
        // is one byte, so the last word is here.
        let prefix = &self.shared.layout.prefix;
        let matcher = WildMatch::new(pattern);
        let wide = format!("{}*{}", glob(prefix, ""), glob(&pattern.replace('?', "*"), "*"));
        let mut found = Vec::new();
        let mut cursor = 0_u64;
        loop {
            let step = redis::cmd("SCAN").arg(cursor).arg("MATCH").arg(&wide).arg("COUNT").arg(SCAN_STEP).take();
            let (next, names): (u64, Vec<Vec<u8>>) = reply(node.query(vec![step]).await?.pop())?;
            let mut keys = Vec::new();
            let mut questions = vec![redis::cmd("TIME")];
            for name in names.iter().filter_map(|name| str::from_utf8(name).ok()) {
                let Some(own) = name.strip_prefix(prefix) else { continue };
                let marked = Layout::marked_key(own);
                let key = marked.unwrap_or(own);
                if !key.starts_with(RESERVED) && matcher.matches(key) {
                    keys.push((key, marked.is_some()));
                    questions.extend(marked.is_none().then(|| command("GET", name)));
                    questions.push(command("PTTL", name));
                }
            }
            let mut answers = node.query(questions).await?.into_iter().map(|answer| match &answer {
                // It has moved since the scan saw it.
                Value::ServerError(error) if Redirect::from_error(error, &node.server.address).is_some() => {
                    Value::Int(-2)
                }
                _ => answer,
            });
            let now = server_time(answers.next())?;
            for (key, is_marker) in keys {
                let mut info = LockInfo::free(key);
                if is_marker {
                    info.done_for = time_left(answers.next())?.map(|left| left.unwrap_or(Duration::MAX));
                } else {
                    describe(&mut info, answers.next(), answers.next(), now)?;
                }
                found.extend((!info.is_blank()).then_some(info));
            }
            cursor = next;
            if cursor == 0 {
                return Ok(found);
            }
        }
    }
}
