//! Opening sockets. The simulation supplies its own.

use std::io;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use redis::io::tcp::socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

/// Keeps an idle connection alive through NAT gateways and load balancers.
const KEEPALIVE: Duration = Duration::from_secs(30);

/// Bytes to and from a server.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// A way to reach servers.
pub trait Network: Send + Sync {
    /// Opens a stream on the executor that polls the result.
    fn connect(&self, host: &str, port: u16) -> BoxFuture<'static, io::Result<Box<dyn Stream>>>;
}

pub(crate) struct Tcp;

impl Network for Tcp {
    fn connect(&self, host: &str, port: u16) -> BoxFuture<'static, io::Result<Box<dyn Stream>>> {
        let address = (host.to_owned(), port);
        async move {
            let socket = TcpStream::connect(address).await?;
            socket.set_nodelay(true)?;
            SockRef::from(&socket).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
            Ok(Box::new(socket) as Box<dyn Stream>)
        }
        .boxed()
    }
}
