//! A process's end of a connection.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use lock_checker::event::Worker;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::network::ConnectionId;
use super::{sleep, world};

/// How soon an unanswered attempt to connect is repeated.
const RETRANSMISSION: Duration = Duration::from_secs(1);

pub struct Socket(ConnectionId);

/// A name is looked up once, at the start. A proxy picks its server only when it is reached.
pub async fn connect(worker: Worker, host: &str) -> io::Result<Socket> {
    let looked_up = world().network.borrow().fleet.resolve(host);
    let mut pause = world().scenario.round_trip;
    loop {
        sleep(pause).await;
        if let Poll::Ready(opened) = world().network.borrow_mut().open(worker, looked_up) {
            return opened.map(Socket);
        }
        pause = RETRANSMISSION;
    }
}

impl AsyncRead for Socket {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        world().network.borrow_mut().read(self.0, buffer, cx.waker()).map(Ok)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Poll::Ready(world().network.borrow_mut().write(self.0, bytes).map(|()| bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        world().network.borrow_mut().hang_up(self.0);
    }
}
