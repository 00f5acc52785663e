//! Opening sockets. The simulation supplies its own.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, Either, select};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use redis::io::tcp::socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, lookup_host};

use crate::store::{Platform, Sleep};

/// Keeps an idle connection alive through NAT gateways and load balancers.
const KEEPALIVE: Duration = Duration::from_secs(30);
/// How long one of a host's addresses is tried alone.
const HEAD_START: Duration = Duration::from_millis(250);

/// Bytes to and from a server.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// A way to reach servers.
pub trait Network: Send + Sync {
    /// Opens a stream on the executor that polls the result.
    fn connect(&self, host: &str, port: u16) -> BoxFuture<'static, io::Result<Box<dyn Stream>>>;
}

pub(crate) struct Tcp(pub Arc<dyn Platform>);

impl Network for Tcp {
    fn connect(&self, host: &str, port: u16) -> BoxFuture<'static, io::Result<Box<dyn Stream>>> {
        let address = (host.to_owned(), port);
        let platform = self.0.clone();
        async move {
            let addresses = lookup_host(address).await?;
            let socket = race(addresses, || platform.sleep_until(platform.now() + HEAD_START)).await?;
            socket.set_nodelay(true)?;
            SockRef::from(&socket).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
            Ok(Box::new(socket) as Box<dyn Stream>)
        }
        .boxed()
    }
}

/// Tries the next address as soon as one has failed or had its head start, and takes the first that answers.
async fn race(
    mut addresses: impl Iterator<Item = SocketAddr>,
    head_start: impl Fn() -> Sleep,
) -> io::Result<TcpStream> {
    let mut attempts = FuturesUnordered::new();
    let mut last_error = io::Error::new(io::ErrorKind::NotFound, "the host has no address");
    loop {
        attempts.extend(addresses.next().map(TcpStream::connect));
        match select(attempts.next(), head_start()).await {
            Either::Left((Some(Ok(socket)), _)) => return Ok(socket),
            Either::Left((Some(Err(error)), _)) => last_error = error,
            Either::Left((None, _)) => return Err(last_error),
            Either::Right(_) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::net::{TcpListener, TcpSocket};
    use tokio::time::{sleep, timeout};

    use super::*;

    fn loopback_socket() -> TcpSocket {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        socket
    }

    #[tokio::test]
    async fn an_address_that_drops_packets_or_refuses_is_passed_over() {
        // A listener whose backlog is full answers nothing.
        let full = loopback_socket().listen(1).unwrap();
        let mut backlog = Vec::new();
        while let Ok(socket) = timeout(HEAD_START, TcpStream::connect(full.local_addr().unwrap())).await {
            backlog.push(socket.unwrap());
        }
        let closed = loopback_socket();
        let open = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let addresses = [full.local_addr(), closed.local_addr(), open.local_addr()].map(Result::unwrap);

        let racing = race(addresses.into_iter(), || Box::pin(sleep(HEAD_START)));
        let socket = timeout(Duration::from_secs(10), racing).await.unwrap().unwrap();
        assert_eq!(socket.peer_addr().unwrap(), addresses[2]);
    }
}
