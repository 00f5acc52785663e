use std::fmt;

/// One command on its way to the server.
pub struct Request<'a> {
    words: Vec<&'a [u8]>,
}

impl<'a> Request<'a> {
    /// The command's name, then its arguments.
    pub fn words(&self) -> &[&'a [u8]] {
        &self.words
    }

    /// Whether the command has this name, in any case.
    pub fn is(&self, name: &str) -> bool {
        self.words.first().is_some_and(|first| first.eq_ignore_ascii_case(name.as_bytes()))
    }

    /// Whether it runs a script.
    pub fn is_script(&self) -> bool {
        self.is("EVAL") || self.is("EVALSHA")
    }

    /// Whether one of its words is exactly `word`.
    pub fn has(&self, word: &str) -> bool {
        self.words.contains(&word.as_bytes())
    }
}

impl fmt::Debug for Request<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.words.iter().map(|word| String::from_utf8_lossy(word))).finish()
    }
}

/// Finds the commands in a client's stream, wherever the reads split it.
#[derive(Default)]
pub(super) struct Decoder {
    pending: Vec<u8>,
    /// The stream is not RESP arrays: TLS, say.
    opaque: bool,
}

impl Decoder {
    pub(super) fn feed(&mut self, bytes: &[u8], mut each: impl FnMut(&Request)) {
        if self.opaque {
            return;
        }
        self.pending.extend_from_slice(bytes);
        let mut rest = &self.pending[..];
        while let Some((request, after)) = split_request(rest) {
            each(&request);
            rest = after;
        }
        self.opaque = rest.first().is_some_and(|&byte| byte != b'*');
        let decoded = self.pending.len() - rest.len();
        self.pending.drain(..decoded);
    }
}

fn split_request(bytes: &[u8]) -> Option<(Request<'_>, &[u8])> {
    let (count, mut rest) = split_length(b'*', bytes)?;
    let mut words = Vec::new();
    for _ in 0..count {
        let (length, body) = split_length(b'$', rest)?;
        let (word, after) = body.split_at_checked(length)?;
        words.push(word);
        rest = after.strip_prefix(b"\r\n")?;
    }
    Some((Request { words }, rest))
}

fn split_length(marker: u8, bytes: &[u8]) -> Option<(usize, &[u8])> {
    let bytes = bytes.strip_prefix(&[marker])?;
    let (digits, rest) = bytes.split_at(bytes.iter().position(|&byte| byte == b'\r')?);
    Some((str::from_utf8(digits).ok()?.parse().ok()?, rest.strip_prefix(b"\r\n")?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commands_are_found_wherever_the_stream_is_split() {
        let stream = redis::pipe().set("k", "*1\r\n").get("k").get_packed_pipeline();
        for size in 1..=stream.len() {
            let (mut decoder, mut seen) = (Decoder::default(), Vec::new());
            for chunk in stream.chunks(size) {
                decoder.feed(chunk, |request| seen.push(format!("{request:?}")));
            }
            assert_eq!(seen, [r#"["SET", "k", "*1\r\n"]"#, r#"["GET", "k"]"#]);
        }
    }
}
