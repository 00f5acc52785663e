//! Running each client's commands in order, and handing out what they produce.

mod deployment;

use std::collections::BTreeMap;
use std::mem::take;
use std::time::Duration;

use crate::channels::Access;
use crate::command::{Command, Mismatch};
use crate::connection::{Connection, State};
use crate::database::{Database, Role};
use crate::info::{Info, run_id};
use crate::keyspace::millis;
use crate::replication::Replication;
use crate::reply::{Error, Reply};
use crate::request::{Unreadable, split_command};
use crate::script::Scripts;
use crate::{ClientId, Entry, Replica, View};

/// A Redis that does only what it is called to do. Every `now` is Unix time, and never goes back.
#[derive(Debug)]
pub struct Server {
    started_at: Duration,
    database: Database,
    replication: Replication,
    scripts: Scripts,
    connections: BTreeMap<ClientId, Connection>,
    last_client: ClientId,
    /// Only a Sentinel has one.
    view: Option<View>,
}

impl Server {
    /// An empty server without a replica. Its run id follows from `now`.
    pub fn new(now: Duration) -> Self {
        Self {
            started_at: now,
            database: Database { now, ..Database::default() },
            replication: Replication::new(run_id(now)),
            scripts: Scripts::default(),
            connections: BTreeMap::new(),
            last_client: ClientId(0),
            view: None,
        }
    }

    /// Opens a connection, which speaks RESP2 until it sends `HELLO 3`.
    pub fn connect(&mut self) -> ClientId {
        self.last_client.0 += 1;
        self.connections.insert(self.last_client, Connection::default());
        self.last_client
    }

    /// Drops a connection, with its output and the commands that are queued behind its WAIT.
    pub fn disconnect(&mut self, client: ClientId) {
        self.connections.remove(&client);
        self.database.channels.unsubscribe(client);
    }

    /// Advances to `now`, takes any fragment of a client's stream, and runs each command that is complete.
    /// Bytes from a client that has been disconnected are ignored.
    pub fn receive(&mut self, client: ClientId, bytes: &[u8], now: Duration) {
        self.advance(now);
        if let Some(connection) = self.connections.get_mut(&client) {
            connection.input.extend_from_slice(bytes);
            self.serve(client);
        }
    }

    /// Ends the WAITs that have timed out or are satisfied, and runs what was queued behind them.
    ///
    /// # Panics
    ///
    /// If `now` is earlier than in a call before.
    pub fn advance(&mut self, now: Duration) {
        assert!(now >= self.database.now, "time went back from {:?} to {now:?}", self.database.now);
        self.database.now = now;
        while let Some((end, client)) = self.first_wait_to_end()
            && end <= now
        {
            self.serve(client);
        }
    }

    /// When [`advance`](Self::advance) next has something to do, which may be the present.
    pub fn next_timer(&self) -> Option<Duration> {
        self.first_wait_to_end().map(|(end, _)| end)
    }

    /// The replies and pushes since the last call: one item for each client that has any, by rising id.
    pub fn take_output(&mut self) -> Vec<(ClientId, Vec<u8>)> {
        let with_output = self.connections.iter_mut().filter(|(_, connection)| !connection.output.is_empty());
        with_output.map(|(client, connection)| (*client, take(&mut connection.output))).collect()
    }

    /// Advances to `now`, then changes what INFO and WAIT show. A WAIT that this satisfies is due at once.
    pub fn set_replica(&mut self, replica: Replica, now: Duration) {
        self.advance(now);
        self.replication.set_built_in(replica, self.database.writes, now);
    }

    /// While it is not allowed, SUBSCRIBE and PUBLISH answer NOPERM. Subscriptions stay.
    pub fn set_pub_sub(&mut self, allowed: bool) {
        self.database.channels.access = if allowed { Access::Allowed } else { Access::Denied };
    }

    /// Has EVALSHA answer NOSCRIPT, for each script until EVAL brings it again.
    pub fn flush_scripts(&mut self) {
        self.scripts = Scripts::default();
    }

    /// The keys that are alive at `now`, sorted.
    pub fn entries(&self, now: Duration) -> Vec<Entry> {
        self.database.keyspace.entries(millis(now))
    }

    fn first_wait_to_end(&self) -> Option<(Duration, ClientId)> {
        let end = |connection: &Connection| connection.wait_ends_at(&self.replication, self.database.now);
        self.connections.iter().filter_map(|(client, connection)| Some((end(connection)?, *client))).min()
    }

    /// Runs a client's commands until one blocks or is incomplete.
    fn serve(&mut self, client: ClientId) {
        // Out of the map meanwhile, so that a command can change both it and the server.
        let Some(mut connection) = self.connections.remove(&client) else { return };
        let input = take(&mut connection.input);
        let mut rest = &input[..];
        while connection.try_resume(&self.replication, self.database.now) {
            match split_command(rest) {
                Ok((words, after)) => {
                    self.answer(client, &mut connection, &words);
                    rest = after;
                }
                Err(Unreadable::Incomplete) => break,
                Err(Unreadable::Malformed) => {
                    connection.send(&Reply::Error(Error::new("ERR Protocol error: expected an array of bulk strings")));
                    connection.state = State::Broken;
                }
            }
        }
        connection.input = rest.to_vec();
        self.connections.insert(client, connection);
    }

    fn answer(&mut self, client: ClientId, connection: &mut Connection, words: &[&[u8]]) {
        let [name, arguments @ ..] = words else { return };
        let writes_before = self.database.writes;
        let reply = Command::find(name, arguments)
            .map_err(|mismatch| mismatch.for_client(name, arguments))
            .and_then(|command| self.run(client, connection, command, arguments))
            .unwrap_or_else(|error| Some(Reply::Error(error)));
        if self.database.writes != writes_before {
            connection.last_write = self.database.writes;
        }
        // A client gets what it publishes to itself ahead of the reply.
        for (receiver, push) in self.database.channels.take_pushes() {
            self.connections.get_mut(&receiver).unwrap_or(connection).send(&push);
        }
        if let Some(reply) = reply {
            connection.send(&reply);
        }
    }

    /// `None` if the answer comes later, or as pushes.
    fn run(
        &mut self,
        client: ClientId,
        connection: &mut Connection,
        command: Command,
        arguments: &[&[u8]],
    ) -> Result<Option<Reply>, Error> {
        let Self { started_at, database, replication, scripts, view, .. } = self;
        match command {
            Command::Data(command) => database.run(command, arguments).map(Some),
            Command::Eval => scripts.eval(arguments, database).map(Some),
            Command::Evalsha => scripts.evalsha(arguments, database).map(Some),
            Command::Hello => connection.hello(client, database.role, arguments).map(Some),
            Command::Info => Ok(Some(Info { started_at: *started_at, database, replication }.reply(arguments))),
            Command::Select => Connection::select(arguments[0]).map(Some),
            Command::Sentinel => match view {
                Some(view) => view.answer(arguments[0]).map(Some),
                None => Err(Mismatch::Unknown.for_client(b"SENTINEL", arguments)),
            },
            Command::Subscribe => database.channels.subscribe(client, arguments).map(|()| None),
            Command::Wait if database.role == Role::Replica => {
                Err(Error::new("ERR WAIT cannot be used with replica instances."))
            }
            Command::Wait => connection.start_wait(arguments[0], arguments[1], database.now).map(|()| None),
        }
    }
}
