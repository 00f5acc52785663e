//! The library's own threads, and blocking on its futures.

use std::cell::Cell;
use std::pin::pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::{io, mem};

use tokio::runtime::{Builder, Handle};

/// Tells whether this process is a fork of the one that made it.
#[derive(Debug)]
pub(super) struct ForkDetector(Option<forkguard::Guard>);

impl ForkDetector {
    pub fn new() -> Self {
        // It fails only when the process is out of memory.
        Self(forkguard::Guard::try_new().ok())
    }

    pub fn has_forked(&self) -> bool {
        self.0.clone().is_some_and(|mut guard| guard.detected_fork())
    }
}

/// The handle of a thread that starts when it is first needed, and again after a fork.
pub(super) struct LazyThread<T>(Mutex<Option<(ForkDetector, T)>>);

impl<T: Clone> LazyThread<T> {
    pub const fn new() -> Self {
        Self(Mutex::new(None))
    }

    pub fn get(&self, start: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let mut started = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        // Dropping the parent's handle could wait for a thread that the child does not have.
        mem::forget(started.take_if(|(fork, _)| fork.has_forked()));
        let (_, handle) = match &*started {
            Some(started) => started,
            None => started.insert((ForkDetector::new(), start()?)),
        };
        Ok(handle.clone())
    }
}

fn start_runtime(name: &str) -> io::Result<Handle> {
    let runtime = Builder::new_current_thread().enable_all().thread_name("lock-blocking").build()?;
    let handle = runtime.handle().clone();
    thread::Builder::new().name(name.into()).spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    Ok(handle)
}

/// Renews whatever the caller's runtime is doing, and does the I/O of dropped calls and blocking callers.
pub(super) fn library() -> io::Result<Handle> {
    static THREAD: LazyThread<Handle> = LazyThread::new();
    THREAD.get(|| start_runtime("lock-watchdog"))
}

pub(super) fn user_code() -> io::Result<Handle> {
    static THREAD: LazyThread<Handle> = LazyThread::new();
    THREAD.get(|| start_runtime("lock-login"))
}

thread_local! { static IS_BLOCKING: Cell<bool> = const { Cell::new(false) }; }

/// Restores the flag, after a panic too.
struct WasBlocking(bool);

impl Drop for WasBlocking {
    fn drop(&mut self) {
        IS_BLOCKING.set(self.0);
    }
}

/// The current runtime, unless this thread is blocked and so may be keeping it from running.
pub(super) fn callers_runtime() -> Option<Handle> {
    if IS_BLOCKING.get() { None } else { Handle::try_current().ok() }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Blocks this thread on one of the library's futures. Unlike tokio's `block_on` it may be
/// called on a runtime's thread, because nothing that it waits for runs there.
pub(crate) fn block_on<F: Future>(future: F) -> F::Output {
    // A task that has used up its budget would be woken only after it yields.
    let mut future = pin!(tokio::task::coop::unconstrained(future));
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    let _restore = WasBlocking(IS_BLOCKING.replace(true));
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => thread::park(),
        }
    }
}
