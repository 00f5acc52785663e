//! Commands and replies, short enough to read.

use std::sync::LazyLock;

use redis::{Parser, Value};

const LONGEST_WORD: usize = 60;
/// A locker's id, in hexadecimal. The pid beside it says as much.
const ID_DIGITS: usize = 32;

/// Each script's name, source and hash.
static SCRIPTS: LazyLock<[(&str, &str, String); 8]> = LazyLock::new(|| {
    use lock_lua::{ACQUIRE, FINISH, PERMITS, PULSE, RELEASE, RENEW, REVOKE, TOKENS};
    let scripts = [
        ("acquire.lua", ACQUIRE),
        ("finish.lua", FINISH),
        ("permits.lua", PERMITS),
        ("pulse.lua", PULSE),
        ("release.lua", RELEASE),
        ("renew.lua", RENEW),
        ("revoke.lua", REVOKE),
        ("tokens.lua", TOKENS),
    ];
    scripts.map(|(name, source)| (name, source, sha1_smol::Sha1::from(source).digest().to_string()))
});

pub fn describe(mut bytes: &[u8]) -> String {
    let mut parser = Parser::new();
    let values = std::iter::from_fn(|| parser.parse_value(&mut bytes).ok());
    values.map(|value| words(&value)).collect::<Vec<_>>().join("; ")
}

fn words(value: &Value) -> String {
    match value {
        Value::Array(items) | Value::Push { data: items, .. } => {
            format!("[{}]", items.iter().map(words).collect::<Vec<_>>().join(" "))
        }
        Value::Map(_) => "{…}".to_owned(),
        Value::Int(number) => number.to_string(),
        Value::BulkString(bytes) => word(&String::from_utf8_lossy(bytes)),
        Value::VerbatimString { text, .. } => info(text),
        other => word(&format!("{other:?}")),
    }
}

/// The fields that the trust rule reads and that change.
fn info(text: &str) -> String {
    let fields = text.lines().filter_map(|line| line.split_once(':')).filter_map(|(name, value)| match name {
        "role" => Some(value.to_owned()),
        "master_replid" => Some(format!("id={}", &value[value.len() - 12..][..6])),
        "evicted_keys" | "sync_full" | "sync_partial_ok" if value != "0" => Some(format!("{name}={value}")),
        _ => value.strip_prefix("ip=")?.split(',').next().map(str::to_owned),
    });
    format!("<{}>", fields.collect::<Vec<_>>().join(" "))
}

fn word(text: &str) -> String {
    if let Some((name, ..)) = SCRIPTS.iter().find(|(_, source, hash)| text == *source || text == hash) {
        return (*name).to_owned();
    }
    let mut text = text.trim_start_matches("lock:").lines().next().unwrap_or("''").to_owned();
    if let Some(start) = text.as_bytes().windows(ID_DIGITS).position(|id| id.iter().all(u8::is_ascii_hexdigit)) {
        text.replace_range(start..start + ID_DIGITS, "");
    }
    text.chars().take(LONGEST_WORD).collect()
}
