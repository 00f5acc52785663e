//! Keys, and rendering them so that different arguments never give the same one.

use std::fmt::{self, Display, Write};
use std::sync::Arc;

use smallvec::SmallVec;

use crate::LockError;
use crate::store::RESERVED;

const MAX_KEY_BYTES: usize = 4096;
/// Stands in for the template of a plain string, which must not become a metric label.
const NO_TEMPLATE: &str = "(plain)";

/// The name of a lock, without the locker's prefix.
///
/// Make one with `key!`, which escapes its values, or from a string, which is used as it is.
#[derive(Clone)]
pub struct Key {
    pub(crate) text: Arc<str>,
    pub(crate) template: &'static str,
    /// False if a value's `Display` failed, which leaves the text ambiguous.
    complete: bool,
}

impl Key {
    pub(crate) fn validate(&self) -> Result<(), LockError> {
        let cause = if self.text.len() > MAX_KEY_BYTES {
            "the key is longer than 4 KiB; hash the long part"
        } else if !self.complete {
            "the Display implementation of a value in the key returned an error"
        } else if self.text.is_empty() {
            "the key is empty"
        } else if self.text.starts_with(RESERVED) {
            "keys that start with %% are reserved"
        } else {
            return Ok(());
        };
        Err(LockError::invalid(cause).about(&self.text[..self.text.floor_char_boundary(100)]))
    }
}

impl From<&str> for Key {
    fn from(text: &str) -> Self {
        Self { text: text.into(), template: NO_TEMPLATE, complete: true }
    }
}

impl From<String> for Key {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl From<&String> for Key {
    fn from(text: &String) -> Self {
        text.as_str().into()
    }
}

impl From<&Key> for Key {
    fn from(key: &Key) -> Self {
        key.clone()
    }
}

impl AsRef<str> for Key {
    fn as_ref(&self) -> &str {
        &self.text
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for Key {}

impl Display for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(&self.text, formatter)
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.text, formatter)
    }
}

/// Renders a template piece by piece, for the macros.
#[derive(Debug)]
pub struct KeyWriter {
    bytes: SmallVec<u8, 128>,
    template: &'static str,
    complete: bool,
}

impl KeyWriter {
    /// Starts a key.
    #[inline]
    pub fn new(template: &'static str) -> Self {
        Self { bytes: SmallVec::new(), template, complete: true }
    }

    /// Appends text of the template itself.
    pub fn text(&mut self, text: &str) {
        self.complete &= self.write_str(text).is_ok();
    }

    /// Appends a value, percent-encoding whatever could blur where it ends.
    pub fn escaped(&mut self, value: &dyn Display, separator: Option<char>) {
        self.complete &= write!(Escaper { key: self, separator }, "{value}").is_ok();
    }

    /// Appends a value as it is.
    pub fn raw(&mut self, value: &dyn Display) {
        self.complete &= write!(self, "{value}").is_ok();
    }

    /// Ends the key.
    pub fn finish(self) -> Key {
        let text = str::from_utf8(&self.bytes).unwrap_or_default().into();
        Key { text, template: self.template, complete: self.complete }
    }
}

impl Write for KeyWriter {
    /// Stops just past the limit, so that a huge value costs no more than a long one.
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let room = (MAX_KEY_BYTES + 1).saturating_sub(self.bytes.len());
        self.bytes.extend(&text.as_bytes()[..text.ceil_char_boundary(room)]);
        Ok(())
    }
}

struct Escaper<'a> {
    key: &'a mut KeyWriter,
    separator: Option<char>,
}

impl Write for Escaper<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let text = &text[..text.ceil_char_boundary(MAX_KEY_BYTES + 1)];
        let special = |c: char| matches!(c, '%' | ':' | '{' | '}') || c.is_control() || Some(c) == self.separator;
        let mut written = 0;
        for (start, character) in text.match_indices(special) {
            self.key.write_str(&text[written..start])?;
            for byte in character.bytes() {
                self.key.write_str(percent_encoding::percent_encode_byte(byte))?;
            }
            written = start + character.len();
        }
        self.key.write_str(&text[written..])
    }
}
