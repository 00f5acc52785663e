//! The names and values that a locker uses in Redis. docs/architecture.md describes them.

use std::sync::LazyLock;

use crc16::{State, XMODEM};

use crate::redis::config::{Deployment, Settings, hash_tag};
use crate::store::{Identity, Mode, Owner, RESERVED, Stored, WakeUp};

pub(crate) const SLOTS: usize = 16384;
const MARKER_FORMAT: &[u8] = b"once1 ";

fn slot_of(parts: &[&str]) -> u16 {
    let mut crc = State::<XMODEM>::new();
    parts.iter().for_each(|part| crc.update(part.as_bytes()));
    crc.get() % SLOTS as u16
}

/// The smallest number whose decimal form hashes to `slot`: a hash tag that leads there.
fn tag_for(slot: u16) -> u32 {
    static TAGS: LazyLock<Vec<u32>> = LazyLock::new(|| {
        let mut tags = vec![0; SLOTS];
        // Every slot has a tag below this bound.
        for tag in (0..110_000).rev() {
            tags[usize::from(slot_of(&[itoa::Buffer::new().format(tag)]))] = tag;
        }
        tags
    });
    TAGS[usize::from(slot) % SLOTS]
}

#[derive(Debug)]
pub(crate) struct Layout {
    pub prefix: String,
    pub clustered: bool,
    /// Starts every wake-up channel.
    pub channels: String,
    /// This locker's uuid, which starts its owner ids and ends its channels.
    pub id: String,
    /// `.pid@host`, which ends its owner ids.
    process: String,
}

impl Layout {
    pub fn new(settings: &Settings, identity: &Identity) -> Self {
        Self {
            prefix: settings.prefix.clone(),
            clustered: settings.deployment == Deployment::Cluster,
            channels: format!("{}{RESERVED}wake:", settings.prefix),
            id: format!("{:032x}", identity.id),
            process: format!(".{}@{}", identity.pid, identity.host),
        }
    }

    fn hash_slot(&self, key: &str) -> u16 {
        match hash_tag(&self.prefix).or_else(|| hash_tag(key)) {
            Some(tag) => slot_of(&[tag]),
            None => slot_of(&[&self.prefix, key]),
        }
    }

    /// Where a key is routed. Outside a cluster there is only slot 0.
    pub fn slot(&self, key: &str) -> u16 {
        if self.clustered { self.hash_slot(key) } else { 0 }
    }

    pub fn lock_key<'a>(&self, key: &str, buffer: &'a mut String) -> &'a str {
        buffer.clear();
        buffer.extend([&self.prefix, key]);
        buffer
    }

    pub fn counter_key(&self, slot: u16) -> String {
        self.own_key("token", slot)
    }

    pub fn reign_key(&self, slot: u16) -> String {
        self.own_key("reign", slot)
    }

    /// The one slot that all keys are in, if the prefix has a hash tag.
    pub fn only_slot(&self) -> Option<u16> {
        hash_tag(&self.prefix).map(|tag| slot_of(&[tag]))
    }

    fn own_key(&self, name: &str, slot: u16) -> String {
        if self.clustered {
            format!("{}{RESERVED}{name}:{{{}}}", self.prefix, tag_for(slot))
        } else {
            [&self.prefix, RESERVED, name].concat()
        }
    }

    /// Tagged outside a cluster too, so that markers survive a move into one.
    pub fn marker_key(&self, key: &str) -> String {
        format!("{}{RESERVED}once:{{{}}}:{key}", self.prefix, tag_for(self.hash_slot(key)))
    }

    /// The key whose marker this is, both without the prefix.
    pub fn marked_key(name: &str) -> Option<&str> {
        Some(name.strip_prefix(RESERVED)?.strip_prefix("once:{")?.split_once("}:")?.1)
    }

    pub fn owner<'a>(&self, owner: Owner, buffer: &'a mut String) -> &'a str {
        buffer.clear();
        buffer.extend([&self.id, ".", itoa::Buffer::new().format(owner.0), &self.process]);
        buffer
    }

    /// The whole value of a key that has one exclusive holder and no queue.
    pub fn short_record<'a>(&self, owner: Owner, token: i64, buffer: &'a mut String) -> &'a str {
        buffer.clear();
        let mut number = itoa::Buffer::new();
        let mut digits = itoa::Buffer::new();
        buffer.extend(["lock1=", &self.id, ".", number.format(owner.0), &self.process, " ", digits.format(token)]);
        buffer
    }

    /// Reads `<owner> 0 <wanted token> 0 <key>`, if it is meant for this locker.
    pub fn wake_up<'a>(&self, message: &'a str) -> Option<(&'a str, WakeUp)> {
        let mut fields = message.splitn(5, ' ');
        let owner = fields.next()?.strip_prefix(&self.id)?.strip_prefix('.')?.strip_suffix(&self.process)?;
        let wanted_token = fields.nth(1)?.parse().ok()?;
        let key = fields.nth(1)?.strip_prefix(&self.prefix)?;
        Some((key, WakeUp { owner: Owner(owner.parse().ok()?), wanted_token }))
    }
}

pub(crate) fn mode_text(mode: Mode, buffer: &mut itoa::Buffer) -> &str {
    match mode {
        Mode::Exclusive => "x",
        Mode::Shared => "s",
        Mode::Permits(permits) => buffer.format(permits),
    }
}

pub(crate) fn marker_value(stored: &Stored) -> Vec<u8> {
    [MARKER_FORMAT, stored.as_deref().unwrap_or_default()].concat()
}

/// A marker in a format that is not known still counts, but replays nothing.
pub(crate) fn stored_in(marker: &[u8]) -> Stored {
    marker.strip_prefix(MARKER_FORMAT).filter(|value| !value.is_empty()).map(Into::into)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn layout(settings: &Settings) -> Layout {
        Layout::new(settings, &Identity { id: 1, pid: 2, host: "host".into() })
    }

    fn cluster_slot(name: &str) -> u16 {
        slot_of(&[hash_tag(name).unwrap_or(name)])
    }

    #[test]
    fn every_slot_has_a_tag() {
        assert!((0..SLOTS as u16).all(|slot| cluster_slot(&format!("{{{}}}", tag_for(slot))) == slot));
    }

    #[test]
    fn stored_names_do_not_change() {
        let layout = layout(&Settings::from_url("redis+cluster://node?prefix=").unwrap());
        assert_eq!(layout.slot("123456789"), 0x31C3);
        assert_eq!(layout.counter_key(0), "%%token:{3560}");
        assert_eq!(layout.marker_key("{3560}a"), "%%once:{3560}:{3560}a");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_key_shares_its_slot_with_its_counter_and_marker(prefix in "(|lock:|\\}:|\\{app\\}:)", key in "[a{}:]{1,8}") {
            let mut settings = Settings::from_url("redis+cluster://node").unwrap();
            settings.prefix = prefix;
            let layout = layout(&settings);
            let slot = layout.slot(&key);
            let marker = layout.marker_key(&key);
            prop_assert_eq!(cluster_slot(layout.lock_key(&key, &mut String::new())), slot);
            prop_assert_eq!(cluster_slot(&layout.counter_key(slot)), slot);
            prop_assert_eq!(cluster_slot(&marker), slot);
            prop_assert_eq!(Layout::marked_key(&marker[layout.prefix.len()..]), Some(key.as_str()));
        }
    }
}
