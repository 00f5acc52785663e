//! The commands that clients and scripts share, and all that those can read or change.

use std::time::Duration;

use crate::channels::Channels;
use crate::command::DataCommand;
use crate::glob;
use crate::keyspace::{Keyspace, millis};
use crate::reply::{Error, Reply};
use crate::request::{integer, is};

const DEFAULT_SCAN_COUNT: usize = 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Role {
    #[default]
    Primary,
    Replica,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum Eviction {
    #[default]
    Never,
    Allowed,
}

#[derive(Debug, Default)]
pub(crate) struct Database {
    pub now: Duration,
    pub keyspace: Keyspace,
    pub channels: Channels,
    /// How many commands have done something that replicas are sent.
    pub writes: u64,
    pub role: Role,
    pub eviction: Eviction,
    pub evicted: u64,
}

/// What an expiry's milliseconds count from.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Since {
    Now,
    Epoch,
}

#[derive(Default)]
struct SetOptions<'a> {
    only_if_absent: bool,
    returns_old_value: bool,
    expiry: Option<(Since, &'a [u8])>,
}

impl<'a> SetOptions<'a> {
    fn parse(mut words: &[&'a [u8]]) -> Result<Self, Error> {
        let mut options = Self::default();
        while let Some(word) = words.split_off_first() {
            match &word.to_ascii_uppercase()[..] {
                b"NX" => options.only_if_absent = true,
                b"GET" => options.returns_old_value = true,
                b"PX" => options.set_expiry(Since::Now, words.split_off_first().copied())?,
                b"PXAT" => options.set_expiry(Since::Epoch, words.split_off_first().copied())?,
                _ => return Err(Error::syntax()),
            }
        }
        Ok(options)
    }

    fn set_expiry(&mut self, since: Since, amount: Option<&'a [u8]>) -> Result<(), Error> {
        if self.expiry.is_some_and(|(earlier, _)| earlier != since) {
            return Err(Error::syntax());
        }
        self.expiry = Some((since, amount.ok_or_else(Error::syntax)?));
        Ok(())
    }
}

fn invalid_expiry(command: &str) -> Error {
    Error(format!("ERR invalid expire time in '{command}' command"))
}

impl Database {
    /// There must be as many arguments as `Command::find` asks for.
    pub fn run(&mut self, command: DataCommand, arguments: &[&[u8]]) -> Result<Reply, Error> {
        if self.role == Role::Replica && command.writes() {
            return Err(Error::new("READONLY You can't write against a read only replica."));
        }
        Ok(match command {
            DataCommand::Del => Reply::count(arguments.iter().filter(|key| self.delete(key)).count()),
            DataCommand::Exists => Reply::count(arguments.iter().filter(|key| self.exists(key)).count()),
            DataCommand::Get => self.get(arguments[0]),
            DataCommand::Mget => Reply::Array(arguments.iter().map(|key| self.get(key)).collect()),
            DataCommand::Pexpire => self.expire(arguments[0], Since::Now, arguments[1])?,
            DataCommand::Pexpireat => self.expire(arguments[0], Since::Epoch, arguments[1])?,
            DataCommand::Ping => arguments.first().map_or(Reply::Status("PONG".to_owned()), |&echo| Reply::bulk(echo)),
            DataCommand::Pttl => Reply::Integer(self.time_left(arguments[0])),
            DataCommand::Publish => self.publish(arguments[0], arguments[1])?,
            DataCommand::Scan => self.scan(arguments[0], &arguments[1..])?,
            DataCommand::Set => self.set(arguments[0], arguments[1], &SetOptions::parse(&arguments[2..])?)?,
            DataCommand::Time => Reply::Array(vec![
                Reply::bulk(self.now.as_secs().to_string()),
                Reply::bulk(self.now.subsec_micros().to_string()),
            ]),
        })
    }

    fn exists(&self, key: &[u8]) -> bool {
        self.keyspace.get(key, millis(self.now)).is_some()
    }

    fn get(&self, key: &[u8]) -> Reply {
        self.keyspace.get(key, millis(self.now)).map_or(Reply::Nil, |stored| Reply::Bulk(stored.value.clone()))
    }

    fn time_left(&self, key: &[u8]) -> i64 {
        let now = millis(self.now);
        self.keyspace.get(key, now).map_or(-2, |stored| stored.expires_at.map_or(-1, |expires_at| expires_at - now))
    }

    fn delete(&mut self, key: &[u8]) -> bool {
        let existed = self.keyspace.remove(key, millis(self.now));
        self.writes += u64::from(existed);
        existed
    }

    /// `None` if it overflows.
    fn unix_millis(&self, since: Since, amount: i64) -> Option<i64> {
        match since {
            Since::Now => millis(self.now).checked_add(amount),
            Since::Epoch => Some(amount),
        }
    }

    fn set(&mut self, key: &[u8], value: &[u8], options: &SetOptions<'_>) -> Result<Reply, Error> {
        let expires_at = options.expiry.map(|(since, amount)| {
            let amount = integer(amount)?;
            self.unix_millis(since, amount).filter(|_| amount > 0).ok_or_else(|| invalid_expiry("set"))
        });
        let expires_at = expires_at.transpose()?;
        let old_value = options.returns_old_value.then(|| self.get(key));
        if options.only_if_absent && self.exists(key) {
            return Ok(old_value.unwrap_or(Reply::Nil));
        }
        self.keyspace.set(key, value, expires_at);
        self.writes += 1;
        Ok(old_value.unwrap_or_else(Reply::ok))
    }

    fn expire(&mut self, key: &[u8], since: Since, amount: &[u8]) -> Result<Reply, Error> {
        let now = millis(self.now);
        let expires_at = self.unix_millis(since, integer(amount)?).ok_or_else(|| invalid_expiry("pexpire"))?;
        let Some(stored) = self.keyspace.get_mut(key, now) else { return Ok(Reply::Integer(0)) };
        // A key lives through the millisecond of its expiry, yet naming the present one deletes it.
        if expires_at <= now {
            self.keyspace.remove(key, now);
        } else {
            stored.expires_at = Some(expires_at);
        }
        self.writes += 1;
        Ok(Reply::Integer(1))
    }

    fn publish(&mut self, channel: &[u8], message: &[u8]) -> Result<Reply, Error> {
        let receivers = self.channels.publish(channel, message)?;
        self.writes += u64::from(self.role == Role::Primary);
        Ok(Reply::count(receivers))
    }

    fn scan(&self, cursor: &[u8], options: &[&[u8]]) -> Result<Reply, Error> {
        let cursor = String::from_utf8_lossy(cursor).parse().map_err(|_| Error::new("ERR invalid cursor"))?;
        let mut pattern = &b"*"[..];
        let mut count = DEFAULT_SCAN_COUNT;
        for option in options.chunks(2) {
            match *option {
                [name, value] if is(name, "match") => pattern = value,
                [name, value] if is(name, "count") => {
                    count = integer(value)?.try_into().ok().filter(|&count| count > 0).ok_or_else(Error::syntax)?;
                }
                _ => return Err(Error::syntax()),
            }
        }
        let (next, keys) = self.keyspace.scan(cursor, count, millis(self.now));
        let found = keys.into_iter().filter(|key| glob::matches(pattern, key)).map(Reply::bulk).collect();
        Ok(Reply::Array(vec![Reply::bulk(next.to_string()), Reply::Array(found)]))
    }
}
