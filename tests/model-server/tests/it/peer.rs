//! Talking to the model in words and values instead of bytes.

use std::time::Duration;

use lock_model_server::{ClientId, Server};
use redis::{Parser, Value};

/// A command, or some of its arguments.
pub type Words = Vec<String>;

pub fn words(line: &str) -> Words {
    line.split_whitespace().map(str::to_owned).collect()
}

pub fn eval(script: &str, key_count: usize, rest: &[String]) -> Words {
    [&["EVAL".to_owned(), script.to_owned(), key_count.to_string()], rest].concat()
}

pub fn pack(command: &Words) -> Vec<u8> {
    redis::Cmd::new().arg(command).get_packed_command()
}

/// All that the model has sent since the last call, and to whom.
pub fn output(server: &mut Server) -> Vec<(ClientId, Value)> {
    let mut values = Vec::new();
    for (client, bytes) in server.take_output() {
        let mut parser = Parser::new();
        let mut rest = &bytes[..];
        loop {
            match parser.parse_value(&mut rest) {
                Ok(value) => values.push((client, value)),
                Err(error) if error.is_io_error() => break,
                Err(error) => panic!("{error} in {}", bytes.escape_ascii()),
            }
        }
    }
    values
}

/// Runs a command whose only output is its reply.
#[track_caller]
pub fn ask(server: &mut Server, client: ClientId, command: &Words, now: Duration) -> Value {
    server.receive(client, &pack(command), now);
    match &output(server)[..] {
        [(receiver, reply)] if *receiver == client => reply.clone(),
        other => panic!("{command:?} gave {other:?}"),
    }
}
