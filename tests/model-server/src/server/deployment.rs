//! What a simulation does to a server as one of several: replication, failovers, losses of data and proxies.

use std::time::Duration;

use super::Server;
use crate::connection::State;
use crate::database::{Eviction, Role};
use crate::keyspace::{Keyspace, millis};
use crate::reply::{Error, Reply};
use crate::{ClientId, Position, Snapshot, View};

impl Server {
    /// Where its data stands.
    pub fn position(&self) -> Position {
        Position { id: self.replication.id.clone(), writes: self.database.writes }
    }

    /// How many writes its data has seen.
    pub fn writes(&self) -> u64 {
        self.database.writes
    }

    /// A copy of its data.
    pub fn snapshot(&self) -> Snapshot {
        Snapshot {
            keyspace: self.database.keyspace.clone(),
            position: self.position(),
            has_backlog: self.replication.has_backlog,
        }
    }

    /// A server that starts from a file. Its history has a new id, as after a promotion.
    pub fn restore(snapshot: Snapshot, now: Duration) -> Self {
        let mut server = Self::new(now);
        server.load(snapshot);
        server.replication.promote(server.database.writes, now);
        server
    }

    /// Replaces its data with its primary's.
    pub fn load(&mut self, snapshot: Snapshot) {
        self.database.keyspace = snapshot.keyspace;
        self.database.writes = snapshot.position.writes;
        self.replication.id = snapshot.position.id;
        self.replication.has_backlog = snapshot.has_backlog;
    }

    /// Lists a replica that has data up to `has`, and counts a full or a partial sync.
    pub fn attach_replica(&mut self, host: &str, has: &Position, now: Duration) {
        self.replication.attach(host, Some(has), now);
    }

    /// A listed replica has so many writes. A WAIT that this satisfies is due at once.
    pub fn acknowledge(&mut self, host: &str, writes: u64, now: Duration) {
        self.replication.acknowledge(host, writes, now);
    }

    /// Stops listing a replica.
    pub fn detach_replica(&mut self, host: &str) {
        self.replication.detach(host);
    }

    /// Whether it takes writes.
    pub fn is_primary(&self) -> bool {
        self.database.role == Role::Primary
    }

    /// `REPLICAOF NO ONE`, which changes nothing on a primary.
    pub fn promote(&mut self, now: Duration) {
        if !self.is_primary() {
            self.database.role = Role::Primary;
            self.replication.promote(self.database.writes, now);
        }
    }

    /// `REPLICAOF`. It keeps its data until it loads other, and a WAIT in progress fails.
    pub fn demote(&mut self) {
        self.database.role = Role::Replica;
        self.replication.detach_all();
        let waiting = self.connections.iter_mut().filter(|(_, it)| matches!(it.state, State::Waiting { .. }));
        let unblock = waiting.map(|(client, connection)| {
            connection.send(&Reply::Error(Error::new("UNBLOCKED force unblock from blocking operation")));
            connection.state = State::Ready;
            *client
        });
        for client in unblock.collect::<Vec<_>>() {
            self.serve(client);
        }
    }

    /// `FLUSHALL`.
    pub fn flush(&mut self) {
        self.database.keyspace = Keyspace::default();
        self.database.writes += 1;
    }

    /// From now on INFO shows a memory limit and a policy that evicts.
    pub fn allow_eviction(&mut self) {
        self.database.eviction = Eviction::Allowed;
    }

    /// Counts an eviction, and removes the key. One that is not there stands for another application's.
    pub fn evict(&mut self, key: &str, now: Duration) {
        self.database.keyspace.remove(key.as_bytes(), millis(now));
        self.database.evicted += 1;
        self.database.writes += 1;
    }

    /// Takes over a client of `old`, as a proxy does that keeps its client's connection open. Unanswered
    /// commands run here, and subscriptions are lost.
    pub fn take_over(&mut self, old: &mut Self, client: ClientId) -> ClientId {
        let own = self.connect();
        if let Some(mut connection) = old.connections.remove(&client) {
            connection.last_write = 0;
            self.connections.insert(own, connection);
        }
        old.disconnect(client);
        own
    }

    /// Makes it a Sentinel with this view. Its subscribers hear of a change of primary.
    pub fn set_view(&mut self, view: View) {
        if self.view.as_ref().is_some_and(|old| old.primary != view.primary) {
            drop(self.database.channels.publish(b"+switch-master", view.primary.as_bytes()));
            for (client, push) in self.database.channels.take_pushes() {
                self.connections.entry(client).and_modify(|connection| connection.send(&push));
            }
        }
        self.view = Some(view);
    }
}
