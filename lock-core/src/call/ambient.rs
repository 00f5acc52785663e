//! A value that code finds around it, without being passed it.

use std::cell::RefCell;
use std::thread::LocalKey;

use tokio::task;

/// For a `thread_local!`. The value is tied to the task too, because the code that it is set for may
/// drive a runtime, whose spawned tasks must inherit nothing.
pub(crate) struct Ambient<T>(RefCell<Option<Setting<T>>>);

struct Setting<T> {
    value: T,
    task: Option<task::Id>,
}

struct Restore<T: 'static> {
    ambient: &'static LocalKey<Ambient<T>>,
    earlier: Option<Setting<T>>,
}

impl<T> Drop for Restore<T> {
    fn drop(&mut self) {
        let _ = self.ambient.try_with(|ambient| ambient.0.replace(self.earlier.take()));
    }
}

impl<T: Clone> Ambient<T> {
    pub const fn unset() -> Self {
        Self(RefCell::new(None))
    }

    pub fn get(ambient: &'static LocalKey<Self>) -> Option<T> {
        let visible = |ambient: &Self| match &*ambient.0.borrow() {
            Some(setting) if setting.task == task::try_id() => Some(setting.value.clone()),
            _ => None,
        };
        ambient.try_with(visible).ok().flatten()
    }

    /// Sets the value while `code` runs.
    pub fn with<R>(ambient: &'static LocalKey<Self>, value: T, code: impl FnOnce() -> R) -> R {
        let setting = Setting { value, task: task::try_id() };
        let earlier = ambient.try_with(|ambient| ambient.0.replace(Some(setting))).ok().flatten();
        let _restore = Restore { ambient, earlier };
        code()
    }
}
