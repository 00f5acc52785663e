use std::hash::{BuildHasher, RandomState};
use std::io;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};

use socket2::{Domain, Socket, Type};

/// With their bus ports these lie below the range that the system gives to outgoing connections.
const CANDIDATES: Range<u16> = 10_000..20_000;
const CLUSTER_BUS_OFFSET: u16 = 10_000;

/// A free loopback TCP port that no other `Port`, in any process, gets while this one lives.
///
/// Nothing listens on it until its owner does, so it also stands for an unreachable server.
#[derive(Debug)]
pub struct Port {
    number: u16,
    /// The UDP port of the same number is the reservation: it outlasts a server's restarts.
    _reservation: UdpSocket,
}

impl Port {
    /// Reserves a port whose cluster bus port is free too.
    pub fn reserve() -> Self {
        // In turn, since the lockers of a finished test may go on dialling its ports.
        static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| AtomicU16::new(RandomState::new().hash_one(()) as u16 / 2));
        let mut candidates =
            CANDIDATES.map(|_| CANDIDATES.start + NEXT.fetch_add(1, Relaxed) % CANDIDATES.len() as u16);
        candidates.find_map(|number| Self::try_reserve(number).ok()).expect("no free loopback port")
    }

    fn try_reserve(number: u16) -> io::Result<Self> {
        let port = Self { number, _reservation: UdpSocket::bind(loopback(number))? };
        for number in [port.number(), port.cluster_bus()] {
            // Never listening, a copy that a concurrent fork inherits cannot block the server.
            let probe = Socket::new(Domain::IPV4, Type::STREAM, None)?;
            probe.set_reuse_address(true)?;
            probe.bind(&loopback(number).into())?;
        }
        Ok(port)
    }

    /// The port's number.
    pub fn number(&self) -> u16 {
        self.number
    }

    /// `redis://127.0.0.1:<port>`.
    pub fn url(&self) -> String {
        format!("redis://{}", loopback(self.number))
    }

    pub(crate) fn cluster_bus(&self) -> u16 {
        self.number + CLUSTER_BUS_OFFSET
    }
}

pub(crate) fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}
