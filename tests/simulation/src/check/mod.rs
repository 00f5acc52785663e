//! Judges a run. `docs/simulation.md` lists the rules.
//!
//! Most of them take a stretch of time, strike out what has a reason, and bound the gaps that are left.

mod bounds;
mod cost;
mod deployment;
mod disturbance;
mod occupancy;
mod order;
mod outcomes;
mod progress;
mod revokes;
mod safety;
mod spans;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::time::Duration;

use lock_checker::check::{Anomaly, Span};

pub use self::deployment::Limit;
use crate::history::{Call, History};
use crate::scenario::Scenario;

/// The rule that a run has broken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Breach {
    /// Of the library, or of the simulation at a busy loop.
    Panic,
    /// One of the shared checker's.
    Safety(Anomaly),
    /// A call never returned.
    Hang,
    /// A dropped locker kept a task or a connection.
    LeftRunning,
    /// The server kept a hold that nothing used.
    IdleHold,
    /// A call waited for a key that it could have had.
    IdleWait,
    /// A call for a free key did not succeed soon after the last obstacle had gone.
    SlowRecovery,
    /// A process that found no replica kept the key, which others may need no replica for.
    KeptFromRival,
    /// A body was not polled under a good lease.
    BodyStalled,
    /// A call or a shutdown went on after it should have returned.
    Overdue,
    /// A lease was lost or in doubt without cause.
    NeedlessLoss,
    /// `Busy`, `Unavailable` or `ShuttingDown` without cause.
    NeedlessRefusal,
    /// A revoke missed its hold, or a body ran on after a revoke or a shutdown.
    NotStopped,
    /// A call went in before an earlier one of its process.
    CallsOutOfOrder,
    /// A process went in before an earlier one, or its turn was too long.
    ProcessesOutOfOrder,
    /// More round trips or requests than the work needs.
    Wasteful,
}

/// A breach, with its evidence.
#[derive(Clone, Debug)]
pub struct Finding {
    /// The rule.
    pub breach: Breach,
    /// When it was broken.
    pub span: Span,
    /// By which call or process, and how.
    pub text: String,
}

#[derive(Default)]
pub struct Verdict {
    pub findings: Vec<Finding>,
    pub limits: BTreeSet<Limit>,
}

struct Judge<'a> {
    scenario: &'a Scenario,
    history: &'a History,
    /// A few round trips.
    prompt: Duration,
    verdict: RefCell<Verdict>,
}

pub fn check(scenario: &Scenario, history: &History) -> Verdict {
    let prompt = scenario.round_trip * bounds::FEW_ROUND_TRIPS + bounds::ROUNDING;
    let judge = Judge { scenario, history, prompt, verdict: RefCell::default() };
    if scenario.deployment.is_some() {
        judge.check_deployment();
        return judge.verdict.take();
    }
    judge.check_safety();
    judge.check_progress();
    judge.check_outcomes();
    judge.check_orders_to_stop();
    judge.check_order();
    judge.check_cost();
    judge.verdict.take()
}

impl Judge<'_> {
    fn found(&self, breach: Breach, span: Span, text: String) {
        self.verdict.borrow_mut().findings.push(Finding { breach, span, text });
    }

    fn found_in(&self, breach: Breach, call: &Call, span: Span, text: &str) {
        self.found(breach, span, format!("call {:?} {text}", call.id));
    }

    fn calls(&self) -> impl Iterator<Item = &Call> + Clone {
        self.history.calls.iter()
    }
}
