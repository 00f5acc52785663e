//! What a call finds around it: the enclosing lease, and the locker to use.

use std::cell::RefCell;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::OnceLock;
use std::task::{Context, Poll};

use pin_project_lite::pin_project;

use super::lease::Lease;
use crate::call::{Ambient, Frame};
use crate::{LockError, Locker};

const URL_VARIABLE: &str = "LOCK_REDIS_URL";

thread_local! {
    static SCOPED: Ambient<Locker> = const { Ambient::unset() };
    static THREAD_DEFAULTS: RefCell<Vec<Rc<Locker>>> = const { RefCell::new(Vec::new()) };
}

static INSTALLED: Slot = OnceLock::new();

type Slot = OnceLock<Box<Installed>>;

struct Installed {
    locker: Locker,
    /// A forked child cannot use that one, and installs its own here.
    after_fork: Slot,
}

impl Installed {
    fn new(locker: Locker) -> Box<Self> {
        Box::new(Self { locker, after_fork: Slot::new() })
    }

    fn slot() -> &'static Slot {
        let mut slot = &INSTALLED;
        while let Some(inherited) = slot.get().filter(|installed| installed.locker.driver.is_forked()) {
            slot = &inherited.after_fork;
        }
        slot
    }
}

/// The lease of the innermost locked body that is running this code, if there is one.
///
/// A task or thread that a body spawns inherits nothing, and a [`Guard`](crate::Guard) sets nothing.
pub fn current() -> Option<Lease> {
    Frame::current().map(Lease)
}

fn thread_default() -> Option<Locker> {
    THREAD_DEFAULTS.try_with(|defaults| defaults.borrow().last().map(|locker| Locker::clone(locker))).ok().flatten()
}

pub(crate) fn current_locker() -> Result<Locker, LockError> {
    let installed = || Installed::slot().get().map(|installed| installed.locker.clone());
    if let Some(locker) = Ambient::get(&SCOPED).or_else(thread_default).or_else(installed) {
        return Ok(locker);
    }
    let url = std::env::var_os(URL_VARIABLE).unwrap_or_default();
    let url = url.to_string_lossy();
    if url.trim().is_empty() {
        return Err(LockError::invalid(format!(
            "no locker is set: call `Locker::connect(url).await?.install()?` at start-up, or set {URL_VARIABLE}; \
             in a test, use `Locker::in_memory().set_default()`"
        )));
    }
    let locker = Locker::builder(url).start().map_err(|error| match error {
        LockError::Invalid { cause, .. } => LockError::invalid(format!("{URL_VARIABLE}: {cause}")),
        other => other,
    })?;
    Ok(Installed::slot().get_or_init(|| Installed::new(locker)).locker.clone())
}

pub(crate) fn install(locker: &Locker) -> Result<(), LockError> {
    locker.driver.release_before_this_thread_ends();
    Installed::slot().set(Installed::new(locker.clone())).map_err(|_| {
        LockError::invalid(format!(
            "a locker is already installed, by `install` or by a call that used {URL_VARIABLE}; \
             use `scope` or `set_default` to override it"
        ))
    })
}

pin_project! {
    pub(crate) struct Scoped<F> {
        #[pin]
        pub future: F,
        pub locker: Locker,
    }
}

impl<F: Future> Future for Scoped<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        Ambient::with(&SCOPED, this.locker.clone(), || this.future.poll(cx))
    }
}

/// Keeps a locker as this thread's default. See [`Locker::set_default`].
#[derive(Debug)]
#[must_use = "the default is removed as soon as the guard is dropped"]
pub struct DefaultGuard(Rc<Locker>);

impl DefaultGuard {
    pub(crate) fn new(locker: Locker) -> Self {
        let locker = Rc::new(locker);
        let _ = THREAD_DEFAULTS.try_with(|defaults| defaults.borrow_mut().push(locker.clone()));
        Self(locker)
    }
}

impl Drop for DefaultGuard {
    fn drop(&mut self) {
        let _ =
            THREAD_DEFAULTS.try_with(|defaults| defaults.borrow_mut().retain(|locker| !Rc::ptr_eq(locker, &self.0)));
    }
}
