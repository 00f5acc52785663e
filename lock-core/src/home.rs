//! The library's own thread. It renews leases whatever the caller's runtime is doing, and
//! does the I/O of dropped calls and of blocking callers.

use std::cell::Cell;
use std::io;
use std::pin::pin;
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};

use tokio::runtime::{Builder, Handle};

use crate::LockError;

static RUNTIME: LazyLock<io::Result<Handle>> = LazyLock::new(|| {
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    thread::Builder::new()
        .name("lock-watchdog".into())
        .spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    Ok(handle)
});

pub(crate) fn runtime() -> Result<&'static Handle, LockError> {
    RUNTIME.as_ref().map_err(|error| LockError::Unavailable {
        key: None,
        cause: format!("the watchdog thread could not start: {error}"),
    })
}

thread_local! { static BLOCKING: Cell<bool> = const { Cell::new(false) }; }

/// Restores the flag, after a panic in a user's subscriber too.
struct Blocking(bool);

impl Drop for Blocking {
    fn drop(&mut self) {
        BLOCKING.set(self.0);
    }
}

/// The current runtime, unless this thread is blocked and so may be keeping it from running.
pub(crate) fn callers_runtime() -> Option<Handle> {
    if BLOCKING.get() { None } else { Handle::try_current().ok() }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Blocks this thread on one of the library's futures. Unlike tokio's `block_on` it may be
/// called on a runtime's thread, because nothing that it waits for runs there.
pub(crate) fn block_on<F: Future>(future: F) -> Result<F::Output, LockError> {
    runtime()?;
    // A task that has used up its budget would be woken only after it yields.
    let mut future = pin!(tokio::task::coop::unconstrained(future));
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    loop {
        let _blocking = Blocking(BLOCKING.replace(true));
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return Ok(output),
            Poll::Pending => thread::park(),
        }
    }
}
