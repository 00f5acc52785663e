//! The model server on the simulation's clock, with a note of every change to its locks.

use std::time::Duration;

use lock_checker::event::Time;
use lock_checker::key::Key;
use lock_model_server::{ClientId, Entry, Replica, Server as Model};

use super::world;
use crate::record::LockState;
use crate::scenario::Scenario;

/// The Unix time at which every simulation starts.
pub const START: Duration = Duration::from_secs(1_800_000_000);
const PREFIX: &str = "lock:";

pub struct Server {
    pub model: Model,
    /// Its keys when it was last looked at. Only a lone server is watched.
    seen: Option<Vec<Entry>>,
}

pub fn unix_time() -> Duration {
    START + world().timers.now()
}

fn lock_key(entry: &Entry) -> Option<Key> {
    entry.key.strip_prefix(PREFIX).filter(|name| !name.starts_with('%')).and_then(Key::parse)
}

fn are_same(one: &Entry, other: &Entry) -> bool {
    one.key == other.key && one.value == other.value && one.expires_at == other.expires_at
}

impl Server {
    pub fn new(scenario: &Scenario) -> Self {
        let mut model = Model::new(START);
        if let Some(deployment) = &scenario.deployment {
            return Self::unwatched(deployment.configure(model));
        }
        model.set_pub_sub(scenario.has_pub_sub());
        if scenario.has_replica() {
            model.set_replica(Replica::Acknowledging, START);
        }
        Self { model, seen: Some(Vec::new()) }
    }

    pub fn unwatched(model: Model) -> Self {
        Self { model, seen: None }
    }

    pub fn connect(&mut self) -> ClientId {
        self.model.connect()
    }

    pub fn disconnect(&mut self, client: ClientId) {
        self.model.disconnect(client);
    }

    pub fn receive(&mut self, client: ClientId, bytes: &[u8]) {
        self.model.receive(client, bytes, unix_time());
        self.note_changes();
    }

    pub fn next_timer(&self) -> Option<Time> {
        self.model.next_timer().map(|at| at.saturating_sub(START))
    }

    pub fn take_output(&mut self) -> Vec<(ClientId, Vec<u8>)> {
        if self.next_timer().is_some_and(|at| at <= world().timers.now()) {
            self.model.advance(unix_time());
            self.note_changes();
        }
        self.model.take_output()
    }

    pub fn set_replica(&mut self, replica: Replica) {
        self.model.set_replica(replica, unix_time());
        self.note_changes();
    }

    pub fn flush_scripts(&mut self) {
        self.model.flush_scripts();
    }

    /// The names that will still be there after `time`, but for the token counter and the reign.
    pub fn lasting(&self, time: Duration) -> Vec<String> {
        let names = self.model.entries(unix_time() + time).into_iter().map(|entry| entry.key);
        names.filter(|name| !matches!(name.strip_prefix(PREFIX), Some("%%token" | "%%reign"))).collect()
    }

    fn note_changes(&mut self) {
        let Some(seen) = &self.seen else { return };
        let world = world();
        let entries = self.model.entries(unix_time());
        let changed = entries.iter().filter(|entry| !seen.iter().any(|seen| are_same(seen, entry)));
        let gone = seen.iter().filter(|seen| !entries.iter().any(|entry| entry.key == seen.key));
        let mut history = world.history.borrow_mut();
        for (entry, key) in changed.filter_map(|entry| Some((entry, lock_key(entry)?))) {
            let state = LockState::parse(entry, START);
            world.say(|| format!("server   {key} {state}"));
            history.locks.entry(key).or_default().push((world.timers.stamp(), state));
        }
        for key in gone.filter_map(lock_key) {
            world.say(|| format!("server   {key} is free"));
            history.locks.entry(key).or_default().push((world.timers.stamp(), LockState::default()));
        }
        self.seen = Some(entries);
    }
}
