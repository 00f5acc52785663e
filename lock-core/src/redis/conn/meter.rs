//! Watching the bytes that come from a server, for what the Redis client does not tell.

use std::io;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::network::Stream;

#[derive(Default)]
pub(super) struct Meter {
    has_new_bytes: AtomicBool,
    /// The first thing that the server said, if that was an error.
    opening_error: OnceLock<Option<String>>,
}

impl Meter {
    pub fn watch(self: &Arc<Self>, stream: Box<dyn Stream>) -> impl Stream + use<> {
        Metered { stream, meter: self.clone() }
    }

    /// Whether anything has come since this was last asked, if only a part of a reply.
    pub fn take_new_bytes(&self) -> bool {
        self.has_new_bytes.swap(false, Ordering::Relaxed)
    }

    /// A server that turns a client away may say why before it is asked anything, which the client discards.
    pub fn opening_error(&self) -> Option<&str> {
        self.opening_error.get()?.as_deref()
    }

    fn note(&self, bytes: &[u8]) {
        self.has_new_bytes.store(true, Ordering::Relaxed);
        self.opening_error.get_or_init(|| {
            let line = bytes.strip_prefix(b"-")?.split(|byte| *byte == b'\r').next()?;
            Some(String::from_utf8_lossy(line).into_owned())
        });
    }
}

struct Metered {
    stream: Box<dyn Stream>,
    meter: Arc<Meter>,
}

impl AsyncRead for Metered {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let filled = buffer.filled().len();
        let polled = Pin::new(&mut self.stream).poll_read(cx, buffer);
        if let Some(bytes @ [_, ..]) = buffer.filled().get(filled..) {
            self.meter.note(bytes);
        }
        polled
    }
}

impl AsyncWrite for Metered {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
