//! Carries data from primaries to replicas, and acknowledgements back.
//!
//! The data is small, so a change travels as a copy of all of it.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use lock_checker::event::Time;
use lock_model_server::Snapshot;

use super::fleet::{Endpoint, Fleet};
use super::server::unix_time;
use super::world;

/// How a replica is doing, apart from partitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// Data takes this long to reach it. An acknowledgement comes back at once.
    Lag(Duration),
    /// Its connection is closed, and it opens no other.
    Disconnected,
}

/// A replica's connection to its primary.
#[derive(Default)]
struct Stream {
    /// The primary's count of writes when it last sent its data.
    sent: Option<u64>,
    on_the_way: VecDeque<(Time, Snapshot)>,
}

struct Replica {
    primary: Endpoint,
    pace: Pace,
    stream: Option<Stream>,
}

#[derive(Default)]
pub struct Replication {
    replicas: BTreeMap<Endpoint, Replica>,
}

impl Replication {
    pub fn primary_of(&self, node: Endpoint) -> Option<Endpoint> {
        self.replicas.get(&node).map(|replica| replica.primary)
    }

    pub fn follow(&mut self, node: Endpoint, primary: Endpoint, pace: Pace, fleet: &mut Fleet) {
        self.close_streams(node, fleet);
        fleet.model(node).demote();
        self.replicas.insert(node, Replica { primary, pace, stream: None });
    }

    pub fn promote(&mut self, node: Endpoint, fleet: &mut Fleet) {
        if let Some(mut replica) = self.replicas.remove(&node) {
            replica.close(node, fleet);
        }
        fleet.model(node).promote(unix_time());
    }

    pub fn set_pace(&mut self, node: Endpoint, pace: Pace, fleet: &mut Fleet) {
        let Some(replica) = self.replicas.get_mut(&node) else { return };
        replica.pace = pace;
        if pace == Pace::Disconnected {
            replica.stream = None;
            fleet.model(replica.primary).detach_replica(&node.to_string());
        }
    }

    /// Those to a node and those from it.
    pub fn close_streams(&mut self, node: Endpoint, fleet: &mut Fleet) {
        for (&own, replica) in self.replicas.iter_mut().filter(|(own, it)| **own == node || it.primary == node) {
            replica.close(own, fleet);
        }
    }

    /// Connects, sends and applies what it can, and returns when more will arrive.
    pub fn carry(&mut self, fleet: &mut Fleet, now: Time) -> Time {
        let arrivals = self.replicas.iter_mut().filter_map(|(&node, replica)| replica.carry(node, fleet, now));
        arrivals.min().unwrap_or(Time::MAX)
    }
}

impl Replica {
    /// A primary that cannot hear the close goes on listing the replica.
    fn close(&mut self, node: Endpoint, fleet: &mut Fleet) {
        if self.stream.take().is_some() && fleet.can_talk(node, self.primary) {
            fleet.model(self.primary).detach_replica(&node.to_string());
        }
    }

    fn carry(&mut self, node: Endpoint, fleet: &mut Fleet, now: Time) -> Option<Time> {
        let Pace::Lag(lag) = self.pace else { return None };
        if !fleet.can_talk(node, self.primary) || !fleet.model(self.primary).is_primary() {
            return None;
        }
        let stream = self.stream.get_or_insert_with(|| {
            world().say(|| format!("{node}       attaches to {}", self.primary));
            let has = fleet.model(node).position();
            fleet.model(self.primary).attach_replica(&node.to_string(), &has, unix_time());
            Stream::default()
        });
        let primary = fleet.model(self.primary);
        if stream.sent.replace(primary.writes()) != Some(primary.writes()) {
            stream.on_the_way.push_back((now + lag, primary.snapshot()));
        }
        while let Some((_, snapshot)) = stream.on_the_way.pop_front_if(|(arrival, _)| *arrival <= now) {
            fleet.model(node).load(snapshot);
            let writes = fleet.model(node).writes();
            fleet.model(self.primary).acknowledge(&node.to_string(), writes, unix_time());
        }
        stream.on_the_way.front().map(|(arrival, _)| *arrival)
    }
}
