use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use crate::locked;

/// One way through the proxy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the client to the server.
    Requests,
    /// From the server to the client, pushed messages included.
    Replies,
}

impl Direction {
    pub(super) const BOTH: [Self; 2] = [Self::Requests, Self::Replies];
}

/// One client's connection through a [`Proxy`](super::Proxy).
#[derive(Clone, Debug)]
pub struct Connection(Arc<Ends>);

#[derive(Debug)]
struct Ends {
    client: TcpStream,
    server: TcpStream,
    pipes: [Pipe; 2],
    closed: AtomicBool,
    cut_at_next_reply: AtomicBool,
}

#[derive(Debug, Default)]
struct Pipe {
    backlog: Mutex<Backlog>,
    changed: Condvar,
}

#[derive(Debug, Default)]
struct Backlog {
    /// Each with the time it is due. An empty one is the end of the stream.
    chunks: VecDeque<(Instant, Vec<u8>)>,
    held: bool,
    cut: bool,
}

impl Pipe {
    fn change(&self, change: impl FnOnce(&mut Backlog)) {
        change(&mut locked(&self.backlog));
        self.changed.notify_one();
    }

    /// Blocks until a chunk may go. `None` ends the stream.
    fn next(&self) -> Option<Vec<u8>> {
        let mut backlog = locked(&self.backlog);
        while !backlog.cut {
            let due = backlog.chunks.front().filter(|_| !backlog.held).map(|(due, _)| *due);
            let wait = due.map_or(Duration::MAX, |due| due.saturating_duration_since(Instant::now()));
            if wait.is_zero() {
                let (_, chunk) = backlog.chunks.pop_front()?;
                return (!chunk.is_empty()).then_some(chunk);
            }
            backlog = self.changed.wait_timeout(backlog, wait).unwrap_or_else(PoisonError::into_inner).0;
        }
        None
    }
}

impl Connection {
    pub(super) fn new(client: TcpStream, server: TcpStream) -> io::Result<Self> {
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        Ok(Self(Arc::new(Ends {
            client,
            server,
            pipes: Default::default(),
            closed: AtomicBool::new(false),
            cut_at_next_reply: AtomicBool::new(false),
        })))
    }

    /// Keeps back all that goes this way, even the closing, until [`deliver`](Self::deliver).
    pub fn hold(&self, direction: Direction) {
        locked(&self.pipe(direction).backlog).held = true;
    }

    /// Sends on what was held, even if its sender has closed since, and stops holding.
    pub fn deliver(&self, direction: Direction) {
        let pipe = self.pipe(direction);
        // Callers deliver on hundreds of connections at once, and waking all their threads stalls the machine.
        if std::mem::take(&mut locked(&pipe.backlog).held) {
            pipe.changed.notify_one();
        }
    }

    /// How many bytes are on their way, held or delayed.
    pub fn backlog(&self, direction: Direction) -> usize {
        locked(&self.pipe(direction).backlog).chunks.iter().map(|(_, chunk)| chunk.len()).sum()
    }

    /// Closes both sides and discards what is on its way.
    pub fn cut(&self) {
        for pipe in &self.0.pipes {
            pipe.change(|backlog| backlog.cut = true);
        }
        self.cut_client();
        let _ = self.0.server.shutdown(Shutdown::Both);
    }

    /// Closes the client's side only, so that held requests can still be delivered.
    pub fn cut_client(&self) {
        self.0.closed.store(true, SeqCst);
        let _ = self.0.client.shutdown(Shutdown::Both);
    }

    /// Whether neither side has closed.
    pub fn is_open(&self) -> bool {
        !self.0.closed.load(SeqCst)
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(super) fn cut_at_next_reply(&self) {
        self.0.cut_at_next_reply.store(true, SeqCst);
    }

    /// Carries one direction to its end. `admit` sees each chunk first, and gives its delay.
    pub(super) fn carry(&self, direction: Direction, mut admit: impl FnMut(&[u8]) -> Duration) {
        let Ends { client, server, .. } = &*self.0;
        let (mut from, mut to) = match direction {
            Direction::Requests => (client, server),
            Direction::Replies => (server, client),
        };
        let pipe = self.pipe(direction);
        // The writer has its own thread, so that a delay does not limit throughput.
        thread::scope(|scope| {
            scope.spawn(move || {
                while let Some(chunk) = pipe.next() {
                    // The other direction's reader notices a receiver that has gone.
                    let _ = to.write_all(&chunk);
                }
                let _ = to.shutdown(Shutdown::Write);
            });
            let mut buffer = vec![0; 64 * 1024];
            loop {
                let length = match from.read(&mut buffer) {
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                    read => read.unwrap_or(0),
                };
                if direction == Direction::Replies && self.0.cut_at_next_reply.load(SeqCst) {
                    self.cut();
                }
                let chunk = buffer[..length].to_vec();
                let due = Instant::now() + admit(&chunk);
                pipe.change(|backlog| backlog.chunks.push_back((due, chunk)));
                if length == 0 {
                    return self.0.closed.store(true, SeqCst);
                }
            }
        });
    }

    fn pipe(&self, direction: Direction) -> &Pipe {
        &self.0.pipes[direction as usize]
    }
}
