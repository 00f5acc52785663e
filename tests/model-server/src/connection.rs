//! One client's buffers and state, and the commands that concern nothing else.

use std::time::Duration;

use crate::database::Role;
use crate::info;
use crate::replication::Replication;
use crate::reply::{Error, Protocol, Reply};
use crate::request::{integer, is};

const DATABASES: i64 = 16;

/// Names a connection. A server never uses one twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClientId(pub u64);

#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum State {
    #[default]
    Ready,
    /// In a WAIT.
    Waiting { replicas: i64, deadline: Option<Duration> },
    /// It has sent something that is not RESP, so no more of its commands run.
    Broken,
}

#[derive(Debug, Default)]
pub(crate) struct Connection {
    pub state: State,
    /// What has arrived and not yet run.
    pub input: Vec<u8>,
    pub output: Vec<u8>,
    /// The number of its latest write, among all of the server's.
    pub last_write: u64,
    protocol: Protocol,
}

impl Connection {
    pub fn send(&mut self, reply: &Reply) {
        reply.encode(self.protocol, &mut self.output);
    }

    pub fn hello(&mut self, client: ClientId, role: Role, arguments: &[&[u8]]) -> Result<Reply, Error> {
        if let [version, options @ ..] = arguments {
            let protocol = match integer(version) {
                Ok(2) => Protocol::Resp2,
                Ok(3) => Protocol::Resp3,
                Ok(_) => return Err(Error::new("NOPROTO unsupported protocol version")),
                Err(_) => return Err(Error::new("ERR Protocol version is not an integer or out of range")),
            };
            match options {
                [] => {}
                [option, _user, _password] if is(option, "auth") => {}
                [option, ..] => {
                    return Err(Error(format!("ERR Syntax error in HELLO option '{}'", option.escape_ascii())));
                }
            }
            self.protocol = protocol;
        }
        Ok(info::greeting(client, role, self.protocol))
    }

    pub fn select(index: &[u8]) -> Result<Reply, Error> {
        let exists = (0..DATABASES).contains(&integer(index)?);
        exists.then(Reply::ok).ok_or_else(|| Error::new("ERR DB index is out of range"))
    }

    pub fn start_wait(&mut self, replicas: &[u8], timeout: &[u8], now: Duration) -> Result<(), Error> {
        let replicas = integer(replicas)?;
        let deadline = match integer(timeout) {
            Ok(0) => None,
            Ok(millis @ 1..) => Some(now + Duration::from_millis(millis.unsigned_abs())),
            Ok(_) => return Err(Error::new("ERR timeout is negative")),
            Err(_) => return Err(Error::new("ERR timeout is not an integer or out of range")),
        };
        self.state = State::Waiting { replicas, deadline };
        Ok(())
    }

    /// When its WAIT ends, unless the replica changes first.
    pub fn wait_ends_at(&self, replication: &Replication, now: Duration) -> Option<Duration> {
        let State::Waiting { replicas, deadline } = self.state else { return None };
        if replication.replicas_with(self.last_write) >= replicas { Some(now) } else { deadline }
    }

    /// Answers its WAIT if that is due. Returns whether its next command may run.
    pub fn try_resume(&mut self, replication: &Replication, now: Duration) -> bool {
        if self.wait_ends_at(replication, now).is_some_and(|end| end <= now) {
            self.send(&Reply::Integer(replication.replicas_with(self.last_write)));
            self.state = State::Ready;
        }
        matches!(self.state, State::Ready)
    }
}
