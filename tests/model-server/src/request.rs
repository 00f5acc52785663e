//! Reading commands out of a client's bytes, and numbers out of their arguments.

use crate::reply::Error;

pub(crate) enum Unreadable {
    /// More bytes may complete it.
    Incomplete,
    Malformed,
}

/// The words of the first command in `input`, and the bytes that follow it.
pub(crate) fn split_command(input: &[u8]) -> Result<(Vec<&[u8]>, &[u8]), Unreadable> {
    let mut rest = input;
    let count = take_length(b'*', &mut rest)?;
    let mut words = Vec::with_capacity(count.min(rest.len()));
    for _ in 0..count {
        let length = take_length(b'$', &mut rest)?;
        let word = rest.split_off(..length + 2).ok_or(Unreadable::Incomplete)?;
        words.push(word.strip_suffix(b"\r\n").ok_or(Unreadable::Malformed)?);
    }
    Ok((words, rest))
}

fn take_length(kind: u8, rest: &mut &[u8]) -> Result<usize, Unreadable> {
    let end = rest.iter().position(|&byte| byte == b'\n').ok_or(Unreadable::Incomplete)?;
    let digits = rest[..end].strip_prefix(&[kind]).and_then(|line| line.strip_suffix(b"\r"));
    *rest = &rest[end + 1..];
    let length = digits.and_then(|digits| u32::try_from(integer(digits).ok()?).ok());
    length.map(|length| length as usize).ok_or(Unreadable::Malformed)
}

/// As strict as Redis: no plus sign, no leading zero.
pub(crate) fn integer(word: &[u8]) -> Result<i64, Error> {
    let is_canonical = matches!(word, [b'0'] | [b'1'..=b'9', ..] | [b'-', b'1'..=b'9', ..]);
    let number = str::from_utf8(word).ok().filter(|_| is_canonical).and_then(|text| text.parse().ok());
    number.ok_or_else(|| Error::new("ERR value is not an integer or out of range"))
}

pub(crate) fn is(word: &[u8], keyword: &str) -> bool {
    word.eq_ignore_ascii_case(keyword.as_bytes())
}
