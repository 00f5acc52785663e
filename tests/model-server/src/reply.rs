//! Replies, and their bytes in RESP2 and RESP3.

use std::io::Write;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Protocol {
    #[default]
    Resp2,
    Resp3,
}

/// An error's text, which starts with its code.
#[derive(Debug)]
pub(crate) struct Error(pub String);

impl Error {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    pub fn syntax() -> Self {
        Self::new("ERR syntax error")
    }
}

#[derive(Debug)]
pub(crate) enum Reply {
    Nil,
    Integer(i64),
    Status(String),
    Error(Error),
    Bulk(Vec<u8>),
    Verbatim(String),
    Array(Vec<Reply>),
    /// Names and values in turn.
    Map(Vec<Reply>),
    Push(Vec<Reply>),
}

impl Reply {
    pub fn ok() -> Self {
        Self::Status("OK".to_owned())
    }

    pub fn bulk(bytes: impl Into<Vec<u8>>) -> Self {
        Self::Bulk(bytes.into())
    }

    pub fn count(count: usize) -> Self {
        Self::Integer(count as i64)
    }

    pub fn encode(&self, protocol: Protocol, output: &mut Vec<u8>) {
        match (self, protocol) {
            (Self::Nil, Protocol::Resp2) => line('$', -1, output),
            (Self::Nil, Protocol::Resp3) => line('_', "", output),
            (Self::Integer(number), _) => line(':', number, output),
            (Self::Status(text), _) => line('+', text.replace(['\r', '\n'], " "), output),
            (Self::Error(Error(text)), _) => line('-', text.replace(['\r', '\n'], " "), output),
            (Self::Bulk(bytes), _) => blob('$', bytes, output),
            (Self::Verbatim(text), Protocol::Resp2) => blob('$', text.as_bytes(), output),
            (Self::Verbatim(text), Protocol::Resp3) => blob('=', format!("txt:{text}").as_bytes(), output),
            (Self::Array(items) | Self::Map(items) | Self::Push(items), _) => {
                match (self, protocol) {
                    (Self::Map(_), Protocol::Resp3) => line('%', items.len() / 2, output),
                    (Self::Push(_), Protocol::Resp3) => line('>', items.len(), output),
                    _ => line('*', items.len(), output),
                }
                items.iter().for_each(|item| item.encode(protocol, output));
            }
        }
    }
}

fn line(kind: char, text: impl std::fmt::Display, output: &mut Vec<u8>) {
    write!(output, "{kind}{text}\r\n").expect("a Vec takes any write");
}

fn blob(kind: char, bytes: &[u8], output: &mut Vec<u8>) {
    line(kind, bytes.len(), output);
    output.extend_from_slice(bytes);
    output.extend_from_slice(b"\r\n");
}
