//! Values on their way between Lua and commands. Scripts speak RESP2, whatever their client does.

use mlua::{Lua, LuaString, ObjectLike, Table, Value};

use crate::reply::{Error, Reply};

/// `%.17g` writes a whole number below this in plain digits.
const FIRST_WITH_EXPONENT: u64 = 10_u64.pow(17);

/// An argument of `redis.call`, if the value can be one.
pub(super) fn to_argument(lua: &Lua, value: &Value) -> Option<Vec<u8>> {
    match value {
        Value::String(text) => Some(text.as_bytes().to_vec()),
        Value::Integer(number) if number.unsigned_abs() < FIRST_WITH_EXPONENT => Some(number.to_string().into_bytes()),
        Value::Integer(_) | Value::Number(_) => {
            let string_library: Table = lua.globals().get("string").ok()?;
            let text: LuaString = string_library.call_function("format", ("%.17g", value)).ok()?;
            Some(text.as_bytes().to_vec())
        }
        _ => None,
    }
}

/// A command's reply, as `redis.pcall` returns it.
pub(super) fn to_lua(lua: &Lua, reply: Reply) -> mlua::Result<Value> {
    Ok(match reply {
        Reply::Nil => Value::Boolean(false),
        Reply::Integer(number) => Value::Integer(number),
        Reply::Status(text) => Value::Table(lua.create_table_from([("ok", text)])?),
        Reply::Error(Error(text)) => Value::Table(lua.create_table_from([("err", text)])?),
        Reply::Bulk(bytes) => Value::String(lua.create_string(bytes)?),
        Reply::Verbatim(text) => Value::String(lua.create_string(text)?),
        Reply::Array(items) | Reply::Map(items) | Reply::Push(items) => {
            let items: mlua::Result<Vec<_>> = items.into_iter().map(|item| to_lua(lua, item)).collect();
            Value::Table(lua.create_sequence_from(items?)?)
        }
    })
}

/// A script's result, as its client gets it.
pub(super) fn to_reply(value: Value) -> mlua::Result<Reply> {
    Ok(match value {
        Value::Boolean(true) => Reply::Integer(1),
        Value::Integer(number) => Reply::Integer(number),
        Value::Number(number) => Reply::Integer(number as i64),
        Value::String(text) => Reply::Bulk(text.as_bytes().to_vec()),
        Value::Table(table) => table_to_reply(&table)?,
        _ => Reply::Nil,
    })
}

fn table_to_reply(table: &Table) -> mlua::Result<Reply> {
    if let Value::String(text) = table.raw_get("err")? {
        return Ok(Reply::Error(Error(text.to_string_lossy())));
    }
    if let Value::String(text) = table.raw_get("ok")? {
        return Ok(Reply::Status(text.to_string_lossy()));
    }
    // It ends at the first nil.
    table.sequence_values().map(|item| to_reply(item?)).collect::<mlua::Result<_>>().map(Reply::Array)
}
