//! Turning what a server or a socket says into a cause that tells the user what to do.

use redis::{ErrorKind, RedisError, ServerError, Value};

use crate::redis::config::Address;
use crate::store::Fault;

/// A server's error as one line of plain text. An unknown command's error repeats its
/// arguments, which may be a password.
fn plain(text: &str) -> String {
    let text = text.split(", with args").next().unwrap_or_default();
    text.chars().take(300).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

pub(crate) fn text(error: &ServerError) -> String {
    plain(&format!("{} {}", error.code(), error.details().unwrap_or_default()))
}

/// Redis 6.2 wraps the errors of a script's commands in a plain ERR, so codes are looked for
/// anywhere in the text.
fn says(text: &str, signs: &[&str]) -> bool {
    signs.iter().any(|sign| text.contains(sign))
}

pub(crate) fn is_read_only(error: &ServerError) -> bool {
    says(&text(error), &["READONLY "])
}

pub(crate) fn is_wrong_type(error: &ServerError) -> bool {
    says(&text(error), &["WRONGTYPE "])
}

/// Whether an error is about the whole server, so that no one key of a batch is to blame.
pub(crate) fn is_server_wide(error: &ServerError) -> bool {
    is_read_only(error) || matches!(error.code(), "LOADING" | "BUSY" | "CLUSTERDOWN" | "MASTERDOWN" | "NOAUTH")
}

/// Whether the server does not take this command at all, in whatever words it says so.
pub(crate) fn is_refusal(reply: Option<&Value>) -> bool {
    // The last two are what WAIT gets from a primary that has been demoted.
    let is_passing = |error| is_server_wide(error) || says(&text(error), &["UNBLOCKED", "with replica instances"]);
    matches!(reply, Some(Value::ServerError(error)) if !is_passing(error))
}

fn classify(text: &str) -> Fault {
    if says(text, &["WRONGPASS", "NOAUTH", "invalid password", "without any password"]) {
        Fault::lasting(format!("the user name or password is wrong or missing: {text}"))
    } else if says(text, &["NOPERM", "user executing the script", "ACL failure"]) {
        Fault::lasting(format!("the ACL denies something that locking needs: {text}"))
    } else if says(text, &["unknown command", "Unknown Redis command", "Unknown command", "syntax error"]) {
        Fault::lasting(format!("the server lacks a command that is needed (Redis 6.2 or later, with scripts): {text}"))
    } else if says(text, &["SELECT is not allowed in cluster mode", "DB index is out of range"]) {
        Fault::lasting(format!("the server has no such database, and most clusters have only database 0: {text}"))
    } else if says(text, &["DENIED ", "No such master", "switch database"]) {
        Fault::lasting(text)
    } else if says(text, &["OOM "]) {
        Fault::passing(format!("the server is out of memory: {text}"))
    } else if says(text, &["READONLY "]) {
        Fault::passing(format!("the server is a read-only replica: {text}"))
    } else if says(text, &["TRYAGAIN"]) {
        Fault::passing(format!("the key's slot is being migrated: {text}"))
    } else {
        Fault::passing(text)
    }
}

pub(crate) fn from_server(error: &ServerError) -> Fault {
    classify(&text(error))
}

/// From an error reply that has not been parsed.
pub(crate) fn from_text(text: &str) -> Fault {
    classify(&plain(text))
}

/// Whether a server's first words are that it will not serve this client.
pub(crate) fn turns_away(text: &str) -> bool {
    is_full(text) || says(text, &["NOAUTH", "DENIED "])
}

pub(crate) fn is_full(text: &str) -> bool {
    says(text, &["max number of clients"])
}

pub(crate) fn from_client(error: &RedisError) -> Fault {
    let text = plain(&error.to_string());
    match error.kind() {
        // A full server gives that as its answer to AUTH.
        ErrorKind::AuthenticationFailed if !is_full(&text) => {
            Fault::lasting(format!("the user name or password is wrong: {text}"))
        }
        ErrorKind::Parse => Fault::passing(format!("the reply is not from Redis: {text}")),
        ErrorKind::Io => Fault::passing(format!("the connection was closed: {text}")),
        _ => classify(&text),
    }
}

pub(crate) fn unexpected_reply() -> Fault {
    Fault::passing("the server's reply was not understood")
}

/// A reply as a `T`, or the fault that it is.
pub(crate) fn read<T: redis::FromRedisValue>(reply: Option<Value>) -> Result<T, Fault> {
    match reply {
        Some(Value::ServerError(error)) => Err(from_server(&error)),
        reply => reply.and_then(|reply| redis::from_redis_value(reply).ok()).ok_or_else(unexpected_reply),
    }
}

pub(crate) fn as_text(reply: &Value) -> Option<&str> {
    match reply {
        Value::BulkString(bytes) => str::from_utf8(bytes).ok(),
        Value::VerbatimString { text, .. } | Value::SimpleString(text) => Some(text),
        _ => None,
    }
}

/// Like [`read`], for a command that only the right kind of server has.
pub(crate) fn read_if_supported<T: redis::FromRedisValue>(reply: Option<Value>, advice: &str) -> Result<T, Fault> {
    match &reply {
        Some(Value::ServerError(error)) if says(&text(error), &["unknown command", "cluster support disabled"]) => {
            Err(Fault::lasting(format!("{advice}: {}", text(error))))
        }
        _ => read(reply),
    }
}

impl Fault {
    /// Names the server.
    pub(crate) fn at(self, address: &Address) -> Self {
        match self {
            Self::Passing(cause) => Self::passing(format!("{address}: {cause}")),
            Self::Lasting(cause) => Self::lasting(format!("{address}: {cause}")),
            Self::Rerouted => Self::Rerouted,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_that_a_script_lacks_is_named_in_the_words_of_redis_and_of_valkey() {
        for text in ["ERR Unknown Redis command called from script", "ERR Unknown command called from script"] {
            std::assert_matches!(from_text(text), Fault::Lasting(cause) if cause.contains("lacks a command"));
        }
    }
}
