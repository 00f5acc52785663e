//! What becomes of connections when a server stops or restarts, or the URL moves.

use lock_model_server::Server as Model;

use super::Network;
use crate::world::fleet::{Endpoint, Stop};
use crate::world::server::Server;

impl Network {
    pub fn stop(&mut self, server: Endpoint, stop: Stop) {
        if stop == Stop::Crash {
            self.replication.close_streams(server, &mut self.fleet);
            if !self.has_proxy {
                self.close_clients(server);
            }
        }
        self.fleet.down.insert(server, stop);
    }

    /// A replica comes back as one.
    pub fn restart(&mut self, server: Endpoint, mut model: Model) {
        self.replication.close_streams(server, &mut self.fleet);
        if self.replication.primary_of(server).is_some() {
            model.demote();
        }
        let old = self.fleet.model(server);
        for connection in self.connections.values_mut().filter(|connection| connection.server == server) {
            connection.client = connection.client.filter(|_| self.has_proxy).map(|client| model.take_over(old, client));
        }
        self.fleet.servers.insert(server, Server::unwatched(model));
        self.fleet.down.remove(&server);
    }

    /// Without a proxy, the connections that are open stay where they are.
    pub fn move_url(&mut self, target: Endpoint) {
        let source = std::mem::replace(&mut self.fleet.url_target, target);
        if !self.has_proxy || source == target {
            return;
        }
        let mut old = self.fleet.servers.remove(&source).expect("the URL led to a server");
        for connection in self.connections.values_mut() {
            connection.server = target;
            connection.client = connection.client.map(|it| self.fleet.model(target).take_over(&mut old.model, it));
        }
        self.fleet.servers.insert(source, old);
    }

    /// A process that is cut off does not hear of it.
    pub fn close_clients(&mut self, server: Endpoint) {
        for connection in self.connections.values_mut().filter(|connection| connection.server == server) {
            if let Some(client) = connection.client.take() {
                self.fleet.server(server).disconnect(client);
            }
            if !self.fleet.are_separated(connection.worker.into(), server) {
                connection.cut();
            }
        }
    }
}
