//! The requests that hold no lock: checking the servers, inspecting, listing, forgetting.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::{select_ok, try_join_all};
use redis::{Cmd, Value};
use wildmatch::WildMatch;

use super::conn::{Node, Shared};
use super::topology::{Hop, Topology};
use super::wire::faults::{self, read as reply};
use super::wire::layout::Layout;
use super::wire::record;
use super::wire::replies::Redirect;
use crate::store::{Fault, Foreign, LockInfo, RECORD_TOKEN_AFTER, RESERVED, TURN};

const MAX_REDIRECTS: usize = 5;
/// One to see the marker and one to remove it, unless it changes in between.
const MAX_FORGET_STEPS: usize = 8;
/// Small enough that renewals behind one step of a scan wait only milliseconds.
const SCAN_STEP: usize = 2000;
/// Enough for a record with a few holders and waiters.
const HEAD_BYTES: usize = 1024;
/// The PTTL of a key that does not exist.
const NO_KEY: i64 = -2;

fn command(name: &str, key: &str) -> Cmd {
    redis::cmd(name).arg(key).take()
}

/// A PTTL: `None` for no key, `Some(None)` for no expiry.
fn time_left(pttl: i64) -> Option<Option<Duration>> {
    (pttl != NO_KEY).then(|| u64::try_from(pttl).ok().map(Duration::from_millis))
}

fn marker_life(pttl: Option<Value>) -> Result<Option<Duration>, Fault> {
    Ok(time_left(reply(pttl)?).map(|left| left.unwrap_or(Duration::MAX)))
}

fn server_time(time: Option<Value>) -> Result<Duration, Fault> {
    let (seconds, micros): (u32, u32) = reply(time)?;
    Ok(Duration::from_secs(seconds.into()) + Duration::from_micros(micros.into()))
}

/// Asks for the start of a value, since a foreign one may be of any size.
fn head_of(name: &str) -> Cmd {
    command("GETRANGE", name).arg(0).arg(HEAD_BYTES - 1).take()
}

/// What Redis has said of a lock's key.
struct Reading {
    value: Option<Value>,
    /// `None` if there is no such key.
    expiry: Option<Option<Duration>>,
}

impl Reading {
    fn new(head: Option<Value>, pttl: Option<Value>) -> Result<Self, Fault> {
        Ok(Self { value: head, expiry: time_left(reply(pttl)?) })
    }

    fn needs_whole_value(&self) -> bool {
        match &self.value {
            _ if self.expiry.is_none() => false,
            // An empty head may also be of a key that was not there yet.
            Some(Value::BulkString(head)) => head.is_empty() || head.len() == HEAD_BYTES && head.starts_with(b"lock1"),
            // The ACL may deny GETRANGE.
            Some(Value::ServerError(error)) => !faults::is_wrong_type(error),
            _ => true,
        }
    }

    fn describe(self, key: &str, now: Duration) -> Result<LockInfo, Fault> {
        let free = LockInfo::free(key);
        let Some(expires_in) = self.expiry else { return Ok(free) };
        let value = match self.value {
            Some(Value::Nil) => return Ok(free),
            Some(Value::ServerError(error)) if faults::is_wrong_type(&error) => Vec::new(),
            value => reply::<Vec<u8>>(value)?,
        };
        Ok(match str::from_utf8(&value).ok().zip(expires_in).and_then(|(text, left)| record::parse(text, left, now)) {
            Some((holders, waiters)) => LockInfo { holders, waiters, ..free },
            None => LockInfo { foreign: Some(Foreign { expires_in }), ..free },
        })
    }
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
    /// Succeeds once a primary has been reached, and bodies may start on it. A dead shard is no reason not to start.
    pub async fn check(self) -> Result<(), Fault> {
        self.topology.discovery.ready().await;
        loop {
            let nodes = self.topology.primaries()?;
            let checks = nodes.iter().map(|node| {
                Box::pin(async {
                    node.query(vec![redis::cmd("TIME")]).await?;
                    if let Some(fault @ Fault::Lasting(_)) = node.server.refusal() {
                        return Err(fault.at(&node.server.address));
                    }
                    node.server.wait_until_ready().await;
                    Ok(())
                })
            });
            let result = select_ok(checks).await.map(drop);
            // The first answer may have named a primary that has been replaced.
            if !nodes.iter().any(|node| node.server.is_retired()) {
                return result;
            }
        }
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
        let questions = [head_of(&lock), command("PTTL", &lock), command("PTTL", &marker), redis::cmd("TIME")];
        let mut answers = try_join_all(questions.map(|question| self.ask(key, question))).await?.into_iter();
        let [head, pttl, marker, time] = std::array::from_fn(|_| answers.next().flatten());
        let mut reading = Reading::new(head, pttl)?;
        if reading.needs_whole_value() {
            reading.value = self.ask(key, command("GET", &lock)).await?;
        }
        Ok(LockInfo { done_for: marker_life(marker)?, ..reading.describe(key, server_time(time)?)? })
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
            let mut locks = Vec::new();
            let mut markers = Vec::new();
            for name in names.iter().filter_map(|name| str::from_utf8(name).ok()) {
                let Some(own) = name.strip_prefix(prefix) else { continue };
                let (key, kind) = match Layout::marked_key(own) {
                    Some(key) => (key, &mut markers),
                    None => (own, &mut locks),
                };
                if !key.starts_with(RESERVED) && matcher.matches(key) {
                    kind.push(Scanned { name, key });
                }
            }
            found.extend(Self::read_scanned(node, &locks, &markers).await?.into_iter().filter(|info| !info.is_blank()));
            cursor = next;
            if cursor == 0 {
                return Ok(found);
            }
        }
    }

    async fn read_scanned(node: &Node, locks: &[Scanned<'_>], markers: &[Scanned<'_>]) -> Result<Vec<LockInfo>, Fault> {
        let mut questions = vec![redis::cmd("TIME")];
        questions.extend(locks.iter().flat_map(|lock| [head_of(lock.name), command("PTTL", lock.name)]));
        questions.extend(markers.iter().map(|marker| command("PTTL", marker.name)));
        // A key may have moved to another node since the scan saw it.
        let unless_moved = |answer: Option<Value>, absent: Value| match &answer {
            Some(Value::ServerError(error)) if Redirect::from_error(error, &node.server.address).is_some() => {
                Some(absent)
            }
            _ => answer,
        };
        let mut answers = node.query(questions).await?.into_iter();
        let now = server_time(answers.next())?;
        let mut readings = Vec::new();
        for lock in locks {
            let head = answers.next();
            readings.push((lock, Reading::new(head, unless_moved(answers.next(), Value::Int(NO_KEY)))?));
        }
        let mut found = Vec::new();
        for marker in markers {
            let done_for = marker_life(unless_moved(answers.next(), Value::Int(NO_KEY)))?;
            found.push(LockInfo { done_for, ..LockInfo::free(marker.key) });
        }

        let cut_short: Vec<_> = readings.iter_mut().filter(|(_, reading)| reading.needs_whole_value()).collect();
        if !cut_short.is_empty() {
            let values = node.query(cut_short.iter().map(|(lock, _)| command("GET", lock.name)).collect()).await?;
            for ((_, reading), value) in cut_short.into_iter().zip(values) {
                reading.value = unless_moved(Some(value), Value::Nil);
            }
        }
        for (lock, reading) in readings {
            found.push(reading.describe(lock.key, now)?);
        }
        Ok(found)
    }
}

/// A Redis key that a scan has found, and the lock's key that it stands for.
struct Scanned<'a> {
    name: &'a str,
    key: &'a str,
}
