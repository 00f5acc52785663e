//! Proxies on a cluster's bus, which know the nodes at both ends of each link.

use std::net::TcpStream;
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;
use std::{io, thread};

use super::listener::Listener;
use super::{Connection, Direction, silence};
use crate::locked;
use crate::port::loopback;

/// Where the header of a bus message has its sender's id.
const SENDER: Range<usize> = 40..80;

/// The links between a cluster's nodes, which are named by their ids.
#[derive(Clone, Debug, Default)]
pub(crate) struct Bus(Arc<Mutex<State>>);

#[derive(Debug, Default)]
struct State {
    links: Vec<Link>,
    /// A node is here once for each [`Isolation`] of it.
    isolated: Vec<String>,
}

#[derive(Debug)]
struct Link {
    ends: [String; 2],
    connection: Connection,
}

/// The proxy on one node's bus port.
#[derive(Debug)]
pub(crate) struct Gate {
    listener: Listener,
    node: Arc<OnceLock<String>>,
}

/// A node that is cut off the cluster bus until this is dropped.
#[derive(Debug)]
#[must_use = "dropping it heals the bus"]
pub struct Isolation {
    bus: Bus,
    node: String,
}

impl Bus {
    /// Starts a proxy for a node that is yet to start, and will listen on `bus_port`.
    pub(crate) fn gate(&self, bus_port: u16) -> Gate {
        let node = Arc::new(OnceLock::<String>::new());
        let (bus, receiver) = (self.clone(), Arc::clone(&node));
        let serve = move |client| receiver.get().map_or(Ok(()), |receiver| bus.serve(client, receiver, bus_port));
        Gate { listener: Listener::start(serve), node }
    }

    pub(crate) fn isolate(&self, node: &str) -> Isolation {
        self.change(|state| state.isolated.push(node.to_owned()));
        Isolation { bus: self.clone(), node: node.to_owned() }
    }

    pub(crate) fn isolates(&self, node: &str) -> bool {
        locked(&self.0).isolated.iter().any(|isolated| isolated == node)
    }

    /// Makes a change, then holds exactly the links that have an isolated end.
    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = locked(&self.0);
        change(&mut state);
        for Link { ends, connection } in &state.links {
            if ends.iter().any(|end| state.isolated.contains(end)) {
                silence(connection);
            } else {
                Direction::BOTH.into_iter().for_each(|direction| connection.deliver(direction));
            }
        }
    }

    fn serve(&self, client: TcpStream, receiver: &str, bus_port: u16) -> io::Result<()> {
        // A node whose link is closed makes another at once.
        let Some(sender) = sender(&client)? else { return Ok(()) };
        let connection = Connection::new(client, TcpStream::connect(loopback(bus_port))?)?;
        let link = Link { ends: [sender, receiver.to_owned()], connection: connection.clone() };
        self.change(|state| state.links.push(link));
        thread::scope(|scope| {
            scope.spawn(|| connection.carry(Direction::Replies, |_| Duration::ZERO));
            connection.carry(Direction::Requests, |_| Duration::ZERO);
        });
        self.change(|state| state.links.retain(|link| !link.connection.is(&connection)));
        Ok(())
    }
}

/// Who opened a link, unless its first message is cut short or of a kind that names no sender.
fn sender(client: &TcpStream) -> io::Result<Option<String>> {
    let mut header = [0; SENDER.end];
    client.peek(&mut header)?;
    let id = &header[SENDER];
    Ok(id.iter().all(u8::is_ascii_hexdigit).then(|| String::from_utf8_lossy(id).into_owned()))
}

impl Gate {
    /// The port for the node to announce.
    pub(crate) fn port(&self) -> u16 {
        self.listener.port.number()
    }

    /// Lets links in, now that the node has an id.
    pub(crate) fn open(&self, node: &str) {
        self.node.get_or_init(|| node.to_owned());
    }
}

impl Drop for Isolation {
    fn drop(&mut self) {
        self.bus.change(|state| {
            if let Some(index) = state.isolated.iter().position(|node| *node == self.node) {
                state.isolated.swap_remove(index);
            }
        });
    }
}
