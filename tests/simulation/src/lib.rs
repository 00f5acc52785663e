//! Several processes run the real library against model servers, on simulated time and under seeded
//! faults. `docs/simulation.md` describes the method.

mod cast;
mod check;
mod coverage;
mod fault;
mod history;
mod mishap;
mod record;
mod run;
mod scenario;
mod sweep;
mod trace;
mod world;

pub use crate::check::{Breach, Finding, Limit};
pub use crate::run::Run;
pub use crate::scenario::Family;
pub use crate::sweep::{OnFailure, Tally, sweep};
