//! Who is each shard's primary, according to most Sentinels, most cluster primaries or the plain URL.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};
use std::thread::sleep;
use std::time::Duration;

use lock_checker::event::{Event, Shard, Time};
use lock_test_support::{Sentinel, Server};
use redis::Connection;

use super::Stage;
use super::servers::Servers;
use crate::history::{Recorder, now};

const PERIOD: Duration = Duration::from_millis(25);
/// Of three Sentinels, or of three primaries.
const MAJORITY: usize = 2;

/// Servers are known here by their ports.
pub struct Authority(Mutex<State>);

struct State {
    /// One for each shard.
    primaries: Vec<u16>,
    /// By voter: whom it last named, for each shard.
    votes: HashMap<u16, Vec<u16>>,
}

impl Authority {
    pub fn new(servers: &Servers) -> Self {
        let primaries: Vec<_> = (0..servers.shards()).map(|shard| servers.sole_primary(Shard(shard)).port()).collect();
        let votes = servers.voters().iter().map(|voter| (voter.port(), primaries.clone())).collect();
        Self(Mutex::new(State { primaries, votes }))
    }

    pub fn primary(&self, shard: Shard) -> u16 {
        self.state().primaries[usize::from(shard.0)]
    }

    pub fn name(&self, shard: Shard, port: u16, after: Time, recorder: &Recorder) {
        let mut state = self.state();
        if std::mem::replace(&mut state.primaries[usize::from(shard.0)], port) != port {
            recorder.record(Event::Promoted { shard, port, after });
        }
    }

    /// Returns whether the vote is new, and makes a majority.
    fn vote(&self, voter: &Server, shard: Shard, port: u16, servers: &Servers) -> bool {
        let index = usize::from(shard.0);
        let mut state = self.state();
        let vote = &mut state.votes.get_mut(&voter.port()).expect("a voter")[index];
        if std::mem::replace(vote, port) == port {
            return false;
        }
        let electorate = if let Servers::Cluster(_) = servers {
            let mut primaries = state.primaries.clone();
            primaries[index] = port;
            primaries
        } else {
            state.votes.keys().copied().collect()
        };
        electorate.iter().filter(|voter| state.votes[voter][index] == port).count() >= MAJORITY
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("nothing panics with the authority locked")
    }
}

/// Keeps asking a Sentinel or a cluster's node, whoever causes the failovers.
pub fn listen_to(voter: &Server, stage: &Stage<'_>, done: &AtomicBool) {
    let Stage { servers, authority, recorder, .. } = stage;
    let mut connection = None;
    let mut last_asked_at = now();
    while !done.load(Relaxed) {
        let asked_at = now();
        connection = connection.or_else(|| voter.try_connection().ok());
        let Some(votes) = connection.as_mut().and_then(|open| ask(open, servers)) else {
            connection = None;
            last_asked_at = asked_at;
            sleep(PERIOD);
            continue;
        };
        for (shard, port) in votes {
            if authority.vote(voter, shard, port, servers) {
                authority.name(shard, port, last_asked_at, recorder);
            }
        }
        last_asked_at = asked_at;
        sleep(PERIOD);
    }
}

fn ask(voter: &mut Connection, servers: &Servers) -> Option<Vec<(Shard, u16)>> {
    if let Servers::Cluster(cluster) = servers {
        let listing: String = redis::cmd("CLUSTER").arg("NODES").query(voter).ok()?;
        let vote = |shard| Some((shard, cluster.owner_in(&listing, super::canary::slot(shard))?.port()));
        return Some((0..servers.shards()).map(Shard).filter_map(vote).collect());
    }
    let question = redis::cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(Sentinel::NAME).take();
    let (_, announced): (String, u16) = question.query(voter).ok()?;
    let (shard, node) = servers.nodes().find(|(_, node)| node.address().port() == announced)?;
    Some(vec![(shard, node.port())])
}
