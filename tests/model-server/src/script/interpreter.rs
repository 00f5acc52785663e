//! The Lua state and the compiled scripts, which all servers on a thread share because they are slow to make.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::mem::swap;
use std::rc::Rc;

use mlua::chunk::ChunkMode;
use mlua::{Function, Lua, LuaOptions, MultiValue, StdLib, Table, Value};

use super::convert;
use crate::command::{Command, Mismatch};
use crate::database::Database;
use crate::reply::{Error, Reply};

thread_local! {
    pub(super) static INTERPRETER: Interpreter = Interpreter::new().expect("start Lua");
}

#[derive(Debug)]
pub(super) struct Script {
    pub digest: String,
    function: Function,
}

pub(super) struct Interpreter {
    /// The globals that scripts see.
    environment: Table,
    /// Takes a script, its keys and its arguments, and returns its result or an error table.
    runner: Function,
    by_source: RefCell<BTreeMap<Vec<u8>, Rc<Script>>>,
    /// A server's database is moved here while its script runs, where `redis.call` can reach it.
    lent: Rc<RefCell<Database>>,
    lua: Lua,
}

impl Interpreter {
    fn new() -> mlua::Result<Self> {
        let lua = Lua::new_with(StdLib::STRING | StdLib::TABLE | StdLib::MATH, LuaOptions::default())?;
        let lent = Rc::<RefCell<Database>>::default();
        let database = Rc::clone(&lent);
        let protected_call = lua.create_function(move |lua, values: MultiValue| {
            let reply = call(lua, &values, &mut database.borrow_mut()).unwrap_or_else(Reply::Error);
            convert::to_lua(lua, reply)
        })?;
        let (environment, runner) = lua.load(include_str!("sandbox.lua")).set_name("=sandbox").call(protected_call)?;
        Ok(Self { environment, runner, by_source: RefCell::default(), lent, lua })
    }

    pub fn compile(&self, source: &[u8]) -> Result<Rc<Script>, Error> {
        if let Some(script) = self.by_source.borrow().get(source) {
            return Ok(Rc::clone(script));
        }
        let chunk = self.lua.load(source).set_name("@user_script").set_mode(ChunkMode::Text);
        let function = chunk.set_environment(self.environment.clone()).into_function().map_err(|error| {
            let cause = if let mlua::Error::SyntaxError { message, .. } = error { message } else { error.to_string() };
            Error(format!("ERR Error compiling script (new function): {cause}"))
        })?;
        let script = Rc::new(Script { digest: sha1_smol::Sha1::from(source).digest().to_string(), function });
        self.by_source.borrow_mut().insert(source.to_vec(), Rc::clone(&script));
        Ok(script)
    }

    pub fn run(&self, script: &Script, keys: &[&[u8]], arguments: &[&[u8]], database: &mut Database) -> Reply {
        swap(database, &mut self.lent.borrow_mut());
        let reply = self.run_on_lent(script, keys, arguments);
        swap(database, &mut self.lent.borrow_mut());
        reply.expect("the runner catches a script's errors")
    }

    fn run_on_lent(&self, script: &Script, keys: &[&[u8]], arguments: &[&[u8]]) -> mlua::Result<Reply> {
        let list = |words: &[&[u8]]| self.lua.create_sequence_from(words.iter().map(mlua::LuaString::wrap));
        convert::to_reply(self.runner.call::<Value>((&script.function, list(keys)?, list(arguments)?))?)
    }
}

fn call(lua: &Lua, values: &MultiValue, database: &mut Database) -> Result<Reply, Error> {
    let words: Option<Vec<_>> = values.iter().map(|value| convert::to_argument(lua, value)).collect();
    let words = words.ok_or_else(|| Error::new("ERR Lua redis lib command arguments must be strings or integers"))?;
    let words: Vec<_> = words.iter().map(Vec::as_slice).collect();
    let [name, arguments @ ..] = &words[..] else {
        return Err(Error::new("ERR Please specify at least one argument for this redis lib call"));
    };
    match Command::find(name, arguments).map_err(Mismatch::for_script)? {
        Command::Data(command) => database.run(command, arguments),
        _ => Err(Error::new("ERR This Redis command is not allowed from script")),
    }
}
