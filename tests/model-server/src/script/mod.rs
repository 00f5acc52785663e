//! EVAL and EVALSHA, and the scripts that one server has been sent.

mod convert;
mod interpreter;

use std::collections::BTreeMap;
use std::rc::Rc;

use self::interpreter::{INTERPRETER, Script};
use crate::database::Database;
use crate::reply::{Error, Reply};
use crate::request::integer;

#[derive(Debug, Default)]
pub(crate) struct Scripts {
    by_digest: BTreeMap<Vec<u8>, Rc<Script>>,
}

impl Scripts {
    pub fn eval(&mut self, arguments: &[&[u8]], database: &mut Database) -> Result<Reply, Error> {
        let key_count = key_count(arguments)?;
        let script = INTERPRETER.with(|interpreter| interpreter.compile(arguments[0]))?;
        self.by_digest.insert(script.digest.clone().into_bytes(), Rc::clone(&script));
        Ok(run(&script, &arguments[2..], key_count, database))
    }

    pub fn evalsha(&self, arguments: &[&[u8]], database: &mut Database) -> Result<Reply, Error> {
        let key_count = key_count(arguments)?;
        let script = self.by_digest.get(&arguments[0].to_ascii_lowercase());
        let script = script.ok_or_else(|| Error::new("NOSCRIPT No matching script. Please use EVAL."))?;
        Ok(run(script, &arguments[2..], key_count, database))
    }
}

fn key_count(arguments: &[&[u8]]) -> Result<usize, Error> {
    match usize::try_from(integer(arguments[1])?) {
        Ok(count) if count <= arguments.len() - 2 => Ok(count),
        Ok(_) => Err(Error::new("ERR Number of keys can't be greater than number of args")),
        Err(_) => Err(Error::new("ERR Number of keys can't be negative")),
    }
}

fn run(script: &Script, words: &[&[u8]], key_count: usize, database: &mut Database) -> Reply {
    let (keys, arguments) = words.split_at(key_count);
    INTERPRETER.with(|interpreter| interpreter.run(script, keys, arguments, database))
}
