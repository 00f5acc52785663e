//! Byte streams between the processes and the server. Each keeps its order, as TCP does.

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

use super::server::Server;
use super::timer::sleep_until;
use super::world;
use crate::scenario::Scenario;
use crate::trace;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ConnectionId(u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Requests,
    Replies,
    Both,
}

/// What stands between a process and the server.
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
    client: ClientId,
    status: Status,
    requests: Packets,
    replies: Packets,
    unread: Vec<u8>,
    reader: Option<Waker>,
}

pub struct Network {
    pub server: Server,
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
            server: Server::new(scenario),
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
            if connection.status == Status::Open {
                connection.status = Status::Cut;
                connection.reader.take().into_iter().for_each(Waker::wake);
            }
        }
        self.stir();
    }

    pub fn open_connections(&self) -> usize {
        self.connections.values().filter(|connection| connection.status != Status::HungUp).count()
    }

    pub(super) fn open(&mut self, worker: Worker) -> Option<ConnectionId> {
        if self.obstacles.contains(&(worker, Obstacle::Refusal)) {
            return None;
        }
        self.opened += 1;
        let connection = Connection {
            worker,
            client: self.server.connect(),
            status: Status::Open,
            requests: Packets::new(),
            replies: Packets::new(),
            unread: Vec::new(),
            reader: None,
        };
        self.connections.insert(ConnectionId(self.opened), connection);
        Some(ConnectionId(self.opened))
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
        world().history.borrow_mut().process(worker).writes += 1;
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
        let world = world();
        let mut next = Time::MAX;
        for (id, connection) in &mut self.connections {
            while let Some(bytes) = connection.take_arrived(Direction::Requests, &self.obstacles, now, &mut next) {
                world.say(|| format!("p{}#{:<4} > {}", connection.worker.0, id.0, trace::describe(&bytes)));
                self.server.receive(connection.client, &bytes);
            }
        }
        for (client, bytes) in self.server.take_output() {
            if let Some((&id, &Connection { worker, .. })) = self.connections.iter().find(|(_, it)| it.client == client)
            {
                let arrival = self.arrival(worker);
                self.connection(id).replies.push_back((arrival, bytes));
            }
        }
        for (id, connection) in self.connections.iter_mut().filter(|(_, it)| it.status == Status::Open) {
            while let Some(bytes) = connection.take_arrived(Direction::Replies, &self.obstacles, now, &mut next) {
                world.say(|| format!("p{}#{:<4} < {}", connection.worker.0, id.0, trace::describe(&bytes)));
                connection.unread.extend_from_slice(&bytes);
                connection.reader.take().into_iter().for_each(Waker::wake);
            }
        }
        for (_, over) in self.connections.extract_if(.., |_, it| it.status == Status::HungUp && it.requests.is_empty())
        {
            self.server.disconnect(over.client);
        }
        Some(next.min(self.server.next_timer().unwrap_or(Time::MAX))).filter(|next| *next != Time::MAX)
    }
}

impl Connection {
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
