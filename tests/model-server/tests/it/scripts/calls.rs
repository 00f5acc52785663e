//! The keys and arguments of each script, as the head of its file lists them.

use crate::peer::Words;

const COUNTER: &str = "counter";
pub const REIGN: &str = "reign";
const CHANNELS: &str = "wake:";
/// An owner's id starts with this many characters that name its locker.
const LOCKER_ID_LENGTH: usize = 32;

#[derive(Clone, Copy, Debug)]
pub enum Script {
    Acquire,
    Finish,
    Forget,
    Permits,
    Pulse,
    Release,
    Renew,
    Revoke,
    Tokens,
}

impl Script {
    pub fn source(self) -> &'static str {
        match self {
            Self::Acquire => lock_lua::ACQUIRE,
            Self::Finish => lock_lua::FINISH,
            Self::Forget => lock_lua::FORGET,
            Self::Permits => lock_lua::PERMITS,
            Self::Pulse => lock_lua::PULSE,
            Self::Release => lock_lua::RELEASE,
            Self::Renew => lock_lua::RENEW,
            Self::Revoke => lock_lua::REVOKE,
            Self::Tokens => lock_lua::TOKENS,
        }
    }
}

#[derive(Debug)]
pub enum Call {
    Script { script: Script, keys: Words, arguments: Words },
    Plain(Words),
}

/// An owner's hold on a key, or its attempt at one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hold {
    pub key: &'static str,
    pub owner: String,
    pub token: u64,
}

pub struct Terms {
    pub mode: &'static str,
    pub lease: u64,
    pub tokens: u64,
    pub min_hold: u64,
    pub round: u64,
    pub listener: &'static str,
    pub once: bool,
    pub replay: bool,
    pub unwanted_token: u64,
}

macro_rules! list {
    ($($word:expr),*) => { vec![$($word.to_string()),*] };
}

pub fn owner(number: u8) -> String {
    format!("{}.{number}.1@host", "a".repeat(LOCKER_ID_LENGTH))
}

pub fn channel(listener: &str) -> String {
    format!("{CHANNELS}{}{listener}", &owner(0)[..LOCKER_ID_LENGTH])
}

pub fn marker(key: &str) -> String {
    format!("once:{key}")
}

fn short_record(hold: &Hold) -> String {
    format!("lock1={} {}", hold.owner, hold.token)
}

pub fn set(hold: &Hold, lease: u64) -> Call {
    Call::Plain(list!["SET", hold.key, short_record(hold), "NX", "PX", lease])
}

pub fn tokens(wanted: u64) -> Call {
    Call::Script { script: Script::Tokens, keys: list![COUNTER], arguments: list![wanted] }
}

pub fn acquire(hold: &Hold, terms: &Terms) -> Call {
    let Terms { mode, lease, tokens, min_hold, round, listener, once, replay, unwanted_token } = *terms;
    let mut keys = list![hold.key, COUNTER];
    keys.extend(once.then(|| marker(hold.key)));
    let arguments =
        list![hold.owner, mode, lease, tokens, min_hold, round, listener, CHANNELS, u8::from(replay), unwanted_token];
    Call::Script { script: Script::Acquire, keys, arguments }
}

pub fn permits(key: &str, terms: &Terms, owners: Words) -> Call {
    let arguments = [list![terms.mode, terms.lease, terms.tokens, terms.min_hold], owners].concat();
    Call::Script { script: Script::Permits, keys: list![key, COUNTER], arguments }
}

pub fn renew(holds: &[Hold], lease: u64) -> Call {
    let keys = holds.iter().map(|hold| hold.key.to_owned()).collect();
    let arguments = holds.iter().flat_map(|hold| list![short_record(hold), lease]).collect();
    Call::Script { script: Script::Renew, keys, arguments }
}

pub fn release(holds: &[Hold]) -> Call {
    let keys = holds.iter().map(|hold| hold.key.to_owned()).collect();
    let arguments = holds.iter().map(short_record).chain(list![CHANNELS]).collect();
    Call::Script { script: Script::Release, keys, arguments }
}

pub fn finish(hold: &Hold, marker_life: Option<u64>) -> Call {
    let mut keys = list![hold.key];
    let mut arguments = list![hold.owner, CHANNELS];
    if let Some(life) = marker_life {
        keys.push(marker(hold.key));
        arguments.extend(list![format!("once1 {}", hold.token), life]);
    }
    Call::Script { script: Script::Finish, keys, arguments }
}

pub fn revoke(hold: &Hold) -> Call {
    Call::Script { script: Script::Revoke, keys: list![hold.key], arguments: list![hold.token, CHANNELS] }
}

/// An amendment is the record that is expected, and the start of the reign.
pub fn pulse(life: u64, amendment: Option<(&str, &str)>) -> Call {
    let mut arguments = list![life];
    arguments.extend(amendment.into_iter().flat_map(|(expected, start)| list![expected, start, "7 0 1"]));
    Call::Script { script: Script::Pulse, keys: list![REIGN], arguments }
}

pub fn forget(key: &str, seen_expiry: u128) -> Call {
    Call::Script { script: Script::Forget, keys: list![marker(key)], arguments: list![seen_expiry] }
}
