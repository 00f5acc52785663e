//! Byte streams between the processes and the servers. Each keeps its order, as TCP does.

mod servers;

use std::collections::{BTreeMap, VecDeque};
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Poll, Waker};
use std::time::Duration;

use fastrand::Rng;
use lock_checker::event::{Time, Worker};
use lock_model_server::ClientId;
use tokio::io::ReadBuf;

use super::fleet::{Endpoint, Fleet, Stop};
use super::replication::Replication;
use super::server::Server;
use super::timer::sleep_until;
use super::world;
use crate::scenario::{Access, Scenario};
use crate::trace;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ConnectionId(u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Requests,
    Replies,
    Both,
}

/// What stands between a process and every server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// Nothing arrives.
    Silence(Direction),
    /// Each packet takes up to this much longer.
    Delay(Duration),
    /// No new connection is accepted.
    Refusal,
}

/// Bytes, and the earliest that they can arrive.
type Packets = VecDeque<(Time, Vec<u8>)>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Status {
    Open,
    /// The process reads what had arrived, and then the end. Its requests may still be on their way.
    Cut,
    HungUp,
}

struct Connection {
    worker: Worker,
    server: Endpoint,
    /// `None` once the server has forgotten it.
    client: Option<ClientId>,
    status: Status,
    requests: Packets,
    replies: Packets,
    unread: Vec<u8>,
    reader: Option<Waker>,
}

pub struct Network {
    pub fleet: Fleet,
    pub replication: Replication,
    has_proxy: bool,
    connections: BTreeMap<ConnectionId, Connection>,
    opened: u32,
    obstacles: Vec<(Worker, Obstacle)>,
    round_trip: Duration,
    carrier: Option<Waker>,
    random: Rng,
}

impl Network {
    pub fn new(scenario: &Scenario, random: Rng) -> Self {
        Self {
            fleet: Fleet::new(Server::new(scenario)),
            replication: Replication::default(),
            has_proxy: scenario.deployment.as_ref().is_some_and(|deployment| deployment.access == Access::Proxy),
            connections: BTreeMap::new(),
            opened: 0,
            obstacles: Vec::new(),
            round_trip: scenario.round_trip,
            carrier: None,
            random,
        }
    }

    /// The task that moves packets.
    pub async fn carry() {
        let mut timer = None;
        poll_fn(|cx| {
            let world = world();
            let mut network = world.network.borrow_mut();
            network.carrier = Some(cx.waker().clone());
            while let Some(next) = network.deliver(world.timers.now()) {
                if Pin::new(timer.insert(sleep_until(next))).poll(cx).is_pending() {
                    break;
                }
            }
            Poll::Pending
        })
        .await
    }

    /// The server of a seed that has only one.
    pub fn lone_server(&mut self) -> &mut Server {
        self.fleet.server(Endpoint::FIRST_NODE)
    }

    /// Has the carrier look again.
    pub fn stir(&mut self) {
        self.carrier.take().into_iter().for_each(Waker::wake);
    }

    pub fn obstruct(&mut self, worker: Worker, obstacle: Obstacle) {
        self.obstacles.push((worker, obstacle));
    }

    pub fn clear(&mut self, worker: Worker, obstacle: Obstacle) {
        let index = self.obstacles.iter().position(|other| *other == (worker, obstacle)).expect("it was obstructed");
        self.obstacles.remove(index);
        self.stir();
    }

    /// Closes a process's connections. Requests on their way are lost, or else land at `landing`.
    pub fn cut(&mut self, worker: Worker, landing: Option<Time>) {
        for connection in self.connections.values_mut().filter(|connection| connection.worker == worker) {
            match landing {
                Some(landing) => connection.requests.iter_mut().for_each(|(at, _)| *at = landing.max(*at)),
                None => connection.requests.clear(),
            }
            connection.cut();
        }
        self.stir();
    }

    pub fn open_connections(&self) -> usize {
        self.connections.values().filter(|connection| connection.status != Status::HungUp).count()
    }

    /// `Pending` if nothing answers.
    pub(super) fn open(&mut self, worker: Worker, looked_up: Endpoint) -> Poll<io::Result<ConnectionId>> {
        let server = if self.has_proxy { self.fleet.url_target } else { looked_up };
        let stop = self.fleet.down.get(&server).copied();
        let is_silent = stop == Some(Stop::PowerLoss) || self.fleet.are_separated(worker.into(), server);
        // A proxy accepts a client, and then holds its requests.
        if is_silent && !self.has_proxy {
            return Poll::Pending;
        }
        if stop == Some(Stop::Crash) || self.obstacles.contains(&(worker, Obstacle::Refusal)) {
            return Poll::Ready(Err(io::ErrorKind::ConnectionRefused.into()));
        }
        self.opened += 1;
        let connection = Connection {
            worker,
            server,
            client: Some(self.fleet.server(server).connect()),
            status: Status::Open,
            requests: Packets::new(),
            replies: Packets::new(),
            unread: Vec::new(),
            reader: None,
        };
        self.connections.insert(ConnectionId(self.opened), connection);
        Poll::Ready(Ok(ConnectionId(self.opened)))
    }

    pub(super) fn hang_up(&mut self, id: ConnectionId) {
        self.connection(id).status = Status::HungUp;
        self.stir();
    }

    pub(super) fn write(&mut self, id: ConnectionId, bytes: &[u8]) -> io::Result<()> {
        let Connection { worker, status, .. } = *self.connection(id);
        if status != Status::Open {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        let arrival = self.arrival(worker);
        self.connection(id).requests.push_back((arrival, bytes.to_vec()));
        let world = world();
        world.history.borrow_mut().process(worker).writes.push(world.timers.now());
        self.stir();
        Ok(())
    }

    pub(super) fn read(&mut self, id: ConnectionId, buffer: &mut ReadBuf<'_>, waker: &Waker) -> Poll<()> {
        let connection = self.connection(id);
        if connection.unread.is_empty() && connection.status == Status::Open {
            connection.reader = Some(waker.clone());
            return Poll::Pending;
        }
        let count = buffer.remaining().min(connection.unread.len());
        buffer.put_slice(connection.unread.drain(..count).as_slice());
        Poll::Ready(())
    }

    fn connection(&mut self, id: ConnectionId) -> &mut Connection {
        self.connections.get_mut(&id).expect("a connection lasts as long as its socket")
    }

    /// The usual time varies so little that three round trips always take longer than two.
    fn arrival(&mut self, worker: Worker) -> Time {
        let mut arrival = world().timers.now() + self.round_trip * self.random.u32(400..=500) / 1000;
        for &(victim, obstacle) in &self.obstacles {
            if let (true, Obstacle::Delay(most)) = (victim == worker, obstacle) {
                arrival += most * self.random.u32(..=1000) / 1000;
            }
        }
        arrival
    }

    /// Hands over what has arrived, and returns when more will.
    fn deliver(&mut self, now: Time) -> Option<Time> {
        let mut next = self.deliver_requests(now);
        next = next.min(self.replication.carry(&mut self.fleet, now));
        next = next.min(self.collect_replies());
        // What was queued behind a WAIT may have written.
        next = next.min(self.replication.carry(&mut self.fleet, now));
        next = next.min(self.deliver_replies(now));
        for (_, over) in self.connections.extract_if(.., |_, it| it.status == Status::HungUp && it.requests.is_empty())
        {
            over.client.into_iter().for_each(|client| self.fleet.server(over.server).disconnect(client));
        }
        Some(next).filter(|next| *next != Time::MAX)
    }

    fn deliver_requests(&mut self, now: Time) -> Time {
        let mut next = Time::MAX;
        for (id, connection) in &mut self.connections {
            let Connection { worker, server, client, .. } = *connection;
            if connection.requests.is_empty() || !self.fleet.can_talk(worker.into(), server) {
                continue;
            }
            while let Some(bytes) = connection.take_arrived(Direction::Requests, &self.obstacles, now, &mut next) {
                let Some(client) = client else { continue };
                world().say(|| format!("p{}#{:<4} > {server} {}", worker.0, id.0, trace::describe(&bytes)));
                self.fleet.server(server).receive(client, &bytes);
            }
        }
        next
    }

    /// Sends the servers' output on its way, and returns when they next have something to do.
    fn collect_replies(&mut self) -> Time {
        let mut next = Time::MAX;
        let mut replies = Vec::new();
        for (&endpoint, server) in self.fleet.servers.iter_mut().filter(|(it, _)| !self.fleet.down.contains_key(it)) {
            for (client, bytes) in server.take_output() {
                let own = self.connections.iter().find(|(_, it)| it.client == Some(client) && it.server == endpoint);
                replies.extend(own.map(|(&id, connection)| (id, connection.worker, bytes)));
            }
            next = next.min(server.next_timer().unwrap_or(Time::MAX));
        }
        for (id, worker, bytes) in replies {
            let arrival = self.arrival(worker);
            self.connection(id).replies.push_back((arrival, bytes));
        }
        next
    }

    fn deliver_replies(&mut self, now: Time) -> Time {
        let mut next = Time::MAX;
        for (id, connection) in &mut self.connections {
            let Connection { worker, server, status, .. } = *connection;
            if connection.replies.is_empty()
                || status != Status::Open
                || self.fleet.are_separated(worker.into(), server)
            {
                continue;
            }
            while let Some(bytes) = connection.take_arrived(Direction::Replies, &self.obstacles, now, &mut next) {
                world().say(|| format!("p{}#{:<4} < {server} {}", worker.0, id.0, trace::describe(&bytes)));
                connection.unread.extend_from_slice(&bytes);
                connection.reader.take().into_iter().for_each(Waker::wake);
            }
        }
        next
    }
}

impl Connection {
    fn cut(&mut self) {
        if self.status == Status::Open {
            self.status = Status::Cut;
            self.reader.take().into_iter().for_each(Waker::wake);
        }
    }

    /// The first packet, if it has arrived. If it is on its way, `next` becomes no later than its arrival.
    fn take_arrived(
        &mut self,
        way: Direction,
        obstacles: &[(Worker, Obstacle)],
        now: Time,
        next: &mut Time,
    ) -> Option<Vec<u8>> {
        let packets = if way == Direction::Requests { &mut self.requests } else { &mut self.replies };
        let &(arrival, _) = packets.front()?;
        if [way, Direction::Both].iter().any(|&way| obstacles.contains(&(self.worker, Obstacle::Silence(way)))) {
            return None;
        }
        if now < arrival {
            *next = arrival.min(*next);
            return None;
        }
        packets.pop_front().map(|(_, bytes)| bytes)
    }
}
