mod bus;
mod connection;
mod listener;
mod request;

use std::collections::BTreeMap;
use std::net::TcpStream;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fmt, io, thread};

pub use bus::Isolation;
pub(crate) use bus::{Bus, Gate};
pub use connection::{Connection, Direction};
use listener::Listener;
use request::Decoder;
pub use request::Request;

use crate::port::loopback;
use crate::{locked, wait_for};

/// What a [`Trap`] does to the connection of the request that springs it.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// Holds the request or its reply, and all behind it, until [`Connection::deliver`].
    Hold(Direction),
    /// Cuts the connection. The server never sees the request.
    Cut,
    /// Forwards the request, and cuts the connection in place of the server's next reply.
    DropReply,
}

/// A fault that waits for one request.
#[derive(Clone, Debug, Default)]
pub struct Trap(Arc<Mutex<Option<Connection>>>);

impl Trap {
    /// The connection that sprang it, if one has.
    pub fn sprung(&self) -> Option<Connection> {
        locked(&self.0).clone()
    }

    /// Blocks until it is sprung.
    #[track_caller]
    pub fn wait(&self) -> Connection {
        wait_for("a request to spring the trap", || self.sprung())
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Admission {
    #[default]
    Open,
    Silent,
    Refused,
}

/// Sees each request, and says whether it wants more.
type Observer = Box<dyn FnMut(&Request, &Connection) -> bool + Send>;

#[derive(Default)]
struct State {
    server_port: u16,
    admission: Admission,
    delays: [Duration; 2],
    connections: BTreeMap<usize, Connection>,
    accepted: usize,
    commands: u64,
    observers: Vec<Observer>,
}

/// A TCP proxy in front of a loopback port, on threads of its own, that injects faults.
pub struct Proxy {
    state: Arc<Mutex<State>>,
    listener: Listener,
}

impl Proxy {
    /// Starts a proxy that forwards to `server_port`.
    pub fn to(server_port: u16) -> Self {
        let state = Arc::new(Mutex::new(State { server_port, ..State::default() }));
        let shared = Arc::clone(&state);
        Self { state, listener: Listener::start(move |client| serve(client, &shared)) }
    }

    /// The port that clients connect to.
    pub fn port(&self) -> u16 {
        self.listener.port.number()
    }

    /// `redis://127.0.0.1:<port>`.
    pub fn url(&self) -> String {
        self.listener.port.url()
    }

    /// Delays all that goes this way from now on. The system's timers add about 0.1 ms.
    pub fn delay(&self, direction: Direction, delay: Duration) {
        locked(&self.state).delays[direction as usize] = delay;
    }

    /// Leads new connections to another server, as a change of DNS does. Those that exist stay.
    pub fn redirect(&self, server_port: u16) {
        locked(&self.state).server_port = server_port;
    }

    /// Cuts every connection. New ones are treated as before.
    pub fn cut(&self) {
        locked(&self.state).connections.values().for_each(Connection::cut);
    }

    /// Holds all traffic, of new connections too, as a partition does, until [`heal`](Self::heal).
    pub fn silence(&self) {
        let mut state = locked(&self.state);
        state.admission = Admission::Silent;
        state.connections.values().for_each(silence);
    }

    /// Closes new connections at once, until [`heal`](Self::heal). Those that exist go on.
    pub fn refuse(&self) {
        locked(&self.state).admission = Admission::Refused;
    }

    /// Ends silence, refusal and delays, and delivers all that was held.
    pub fn heal(&self) {
        let mut state = locked(&self.state);
        state.admission = Admission::Open;
        state.delays = Default::default();
        for direction in Direction::BOTH {
            state.connections.values().for_each(|connection| connection.deliver(direction));
        }
    }

    /// Applies `fault` at the next request that `matches`, and to those read together with it.
    pub fn trap(&self, fault: Fault, mut matches: impl FnMut(&Request) -> bool + Send + 'static) -> Trap {
        let trap = Trap::default();
        let sprung = Arc::clone(&trap.0);
        locked(&self.state).observers.push(Box::new(move |request, connection| {
            if !matches(request) {
                return true;
            }
            // Locked throughout, so that a test never sees the fault without the record, or the reverse.
            let mut sprung = locked(&sprung);
            match fault {
                Fault::Hold(direction) => connection.hold(direction),
                Fault::Cut => connection.cut(),
                Fault::DropReply => connection.cut_at_next_reply(),
            }
            *sprung = Some(connection.clone());
            false
        }));
        trap
    }

    /// Shows `observer` every request from now on, before it is forwarded.
    /// It may act on the connection, but must not call the proxy.
    pub fn watch(&self, mut observer: impl FnMut(&Request, &Connection) + Send + 'static) {
        locked(&self.state).observers.push(Box::new(move |request, connection| {
            observer(request, connection);
            true
        }));
    }

    /// The open connections, oldest first.
    pub fn connections(&self) -> Vec<Connection> {
        locked(&self.state).connections.values().filter(|c| c.is_open()).cloned().collect()
    }

    /// How many connections it has ever forwarded.
    pub fn accepted(&self) -> usize {
        locked(&self.state).accepted
    }

    /// How many commands clients have ever sent. It cannot see into TLS.
    pub fn commands(&self) -> u64 {
        locked(&self.state).commands
    }
}

impl fmt::Debug for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Proxy").field(&self.port()).finish()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        locked(&self.state).admission = Admission::Refused;
        self.cut();
    }
}

fn silence(connection: &Connection) {
    Direction::BOTH.into_iter().for_each(|direction| connection.hold(direction));
}

fn serve(client: TcpStream, state: &Mutex<State>) -> io::Result<()> {
    let server_port = locked(state).server_port;
    let connection = Connection::new(client, TcpStream::connect(loopback(server_port))?)?;
    let id = {
        let mut state = locked(state);
        match state.admission {
            Admission::Open => {}
            Admission::Silent => silence(&connection),
            Admission::Refused => return Ok(()),
        }
        state.accepted += 1;
        let id = state.accepted;
        state.connections.insert(id, connection.clone());
        id
    };
    thread::scope(|scope| {
        scope.spawn(|| {
            connection.carry(Direction::Replies, |_| locked(state).delays[Direction::Replies as usize]);
        });
        let mut decoder = Decoder::default();
        connection.carry(Direction::Requests, |chunk| {
            let mut state = locked(state);
            decoder.feed(chunk, |request| {
                state.commands += 1;
                state.observers.retain_mut(|observer| observer(request, &connection));
            });
            state.delays[Direction::Requests as usize]
        });
    });
    locked(state).connections.remove(&id);
    Ok(())
}
