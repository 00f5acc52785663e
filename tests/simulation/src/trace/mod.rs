//! The story of a seed, as lines of text. It is kept only when asked for, since a seed can be run again.

mod wire;

use std::cell::RefCell;

use lock_checker::event::Time;

pub use self::wire::describe;

/// One line, and when it happened.
pub type Line = (Time, String);

pub enum Trace {
    Off,
    On(RefCell<Vec<Line>>),
}

impl Trace {
    pub fn add(&self, at: Time, line: impl FnOnce() -> String) {
        if let Self::On(lines) = self {
            lines.borrow_mut().push((at, line()));
        }
    }

    pub fn take(&self) -> Vec<Line> {
        match self {
            Self::Off => Vec::new(),
            Self::On(lines) => lines.take(),
        }
    }
}
