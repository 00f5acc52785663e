//! Which commands there are, and how many arguments each takes.

use std::ops::RangeInclusive;

use crate::reply::Error;
use crate::request::is;

/// A command that a script may call too.
#[derive(Clone, Copy, Debug)]
pub(crate) enum DataCommand {
    Del,
    Exists,
    Get,
    Mget,
    Pexpire,
    Pexpireat,
    Ping,
    Pttl,
    Publish,
    Scan,
    Set,
    Time,
}

impl DataCommand {
    pub fn writes(self) -> bool {
        matches!(self, Self::Del | Self::Pexpire | Self::Pexpireat | Self::Set)
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Command {
    Data(DataCommand),
    Eval,
    Evalsha,
    Hello,
    Info,
    Select,
    Sentinel,
    Subscribe,
    Wait,
}

const ANY: usize = usize::MAX;

/// The commonest come first.
static COMMANDS: [(&str, Command, RangeInclusive<usize>); 20] = [
    ("set", Command::Data(DataCommand::Set), 2..=ANY),
    ("get", Command::Data(DataCommand::Get), 1..=1),
    ("time", Command::Data(DataCommand::Time), 0..=0),
    ("evalsha", Command::Evalsha, 2..=ANY),
    ("del", Command::Data(DataCommand::Del), 1..=ANY),
    ("mget", Command::Data(DataCommand::Mget), 1..=ANY),
    ("pttl", Command::Data(DataCommand::Pttl), 1..=1),
    ("pexpire", Command::Data(DataCommand::Pexpire), 2..=2),
    ("pexpireat", Command::Data(DataCommand::Pexpireat), 2..=2),
    ("publish", Command::Data(DataCommand::Publish), 2..=2),
    ("wait", Command::Wait, 2..=2),
    ("info", Command::Info, 0..=ANY),
    ("eval", Command::Eval, 2..=ANY),
    ("exists", Command::Data(DataCommand::Exists), 1..=ANY),
    ("hello", Command::Hello, 0..=ANY),
    ("ping", Command::Data(DataCommand::Ping), 0..=1),
    ("scan", Command::Data(DataCommand::Scan), 1..=ANY),
    ("select", Command::Select, 1..=1),
    ("sentinel", Command::Sentinel, 1..=2),
    ("subscribe", Command::Subscribe, 1..=ANY),
];

/// Why words are no command. Clients and scripts are told so differently.
pub(crate) enum Mismatch {
    Unknown,
    ArgumentCount(&'static str),
}

impl Command {
    pub fn find(name: &[u8], arguments: &[&[u8]]) -> Result<Self, Mismatch> {
        let (name, command, counts) = COMMANDS.iter().find(|(known, ..)| is(name, known)).ok_or(Mismatch::Unknown)?;
        if counts.contains(&arguments.len()) { Ok(*command) } else { Err(Mismatch::ArgumentCount(name)) }
    }
}

impl Mismatch {
    pub fn for_client(self, name: &[u8], arguments: &[&[u8]]) -> Error {
        let quoted = |word: &&[u8]| format!("'{}' ", String::from_utf8_lossy(word));
        Error(match self {
            Self::Unknown => format!(
                "ERR unknown command '{}', with args beginning with: {:.128}",
                String::from_utf8_lossy(name),
                arguments.iter().map(quoted).collect::<String>()
            ),
            Self::ArgumentCount(name) => format!("ERR wrong number of arguments for '{name}' command"),
        })
    }

    pub fn for_script(self) -> Error {
        Error::new(match self {
            Self::Unknown => "ERR Unknown Redis command called from script",
            Self::ArgumentCount(_) => "ERR Wrong number of args calling Redis command from script",
        })
    }
}
