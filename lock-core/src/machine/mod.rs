//! One key's state in this process: its waiters, its bid, its grants and its releases.
//!
//! It is a state machine. An event comes in with the time, and [`Effects`] come out. It does no I/O,
//! reads no clock, and does not know which store it runs on.

mod bid;
mod grant;
mod key_state;
mod outcomes;
mod queue;
mod release;
mod seat;
mod step;
#[cfg(test)]
mod tests;
mod timing;
mod turn;

pub(crate) use self::key_state::KeyState;
pub(crate) use self::outcomes::{Ending, HoldNews, LeaseState, Loss, Notice, Refusal, Site};
pub(crate) use self::seat::{Found, Patience, Seat, WaitState, WatcherId};
pub(crate) use self::step::{Admission, Effects, Ids, Step};
