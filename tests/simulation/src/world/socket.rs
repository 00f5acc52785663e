//! A process's end of a connection.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use lock_checker::event::Worker;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::network::ConnectionId;
use super::{sleep, world};

pub struct Socket(ConnectionId);

pub async fn connect(worker: Worker) -> io::Result<Socket> {
    let round_trip = world().scenario.round_trip;
    sleep(round_trip).await;
    let opened = world().network.borrow_mut().open(worker);
    opened.map(Socket).ok_or_else(|| io::ErrorKind::ConnectionRefused.into())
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
