use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::{io, thread};

use crate::Port;
use crate::port::loopback;

/// Serves each client of a loopback port on a thread of its own, until it is dropped.
#[derive(Debug)]
pub(super) struct Listener {
    pub(super) port: Port,
    stopped: Arc<AtomicBool>,
}

impl Listener {
    pub(super) fn start(serve: impl FnOnce(TcpStream) -> io::Result<()> + Clone + Send + 'static) -> Self {
        let listener = Self { port: Port::reserve(), stopped: Arc::default() };
        let socket = TcpListener::bind(loopback(listener.port.number())).expect("listen on a reserved port");
        let stopped = Arc::clone(&listener.stopped);
        thread::spawn(move || {
            for client in socket.incoming().flatten().take_while(|_| !stopped.load(SeqCst)) {
                let serve = serve.clone();
                thread::spawn(move || serve(client));
            }
        });
        listener
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.stopped.store(true, SeqCst);
        // Wakes the thread, so that it sees the stop.
        let _ = TcpStream::connect(loopback(self.port.number()));
    }
}
