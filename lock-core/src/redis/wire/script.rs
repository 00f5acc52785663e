//! Calling the Lua scripts on one connection: in full the first time, then by digest.

use std::sync::LazyLock;

use redis::Cmd;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Script {
    Tokens,
    Acquire,
    Permits,
    Release,
    Finish,
    Renew,
}

const SOURCES: [&str; 6] =
    [lock_lua::TOKENS, lock_lua::ACQUIRE, lock_lua::PERMITS, lock_lua::RELEASE, lock_lua::FINISH, lock_lua::RENEW];

static DIGESTS: LazyLock<[String; 6]> =
    LazyLock::new(|| SOURCES.map(|source| redis::Script::new(source).get_hash().to_owned()));

/// The scripts that a server is thought to have.
#[derive(Debug, Default)]
pub(crate) struct Scripts([bool; 6]);

impl Scripts {
    /// Starts a call with room for its keys and `arguments` more.
    pub fn call(&mut self, script: Script, keys: usize, arguments: usize) -> Cmd {
        let mut command = Cmd::with_capacity(3 + keys + arguments, 128 + 64 * (keys + arguments));
        if std::mem::replace(&mut self.0[script as usize], true) {
            command.arg("EVALSHA").arg(&DIGESTS[script as usize]);
        } else {
            command.arg("EVAL").arg(SOURCES[script as usize]);
        }
        command.arg(keys);
        command
    }
}
