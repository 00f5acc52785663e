//! What a run has really done. Seeds in which something never happens prove nothing about it.

use std::collections::BTreeSet;

use lock_checker::event::{Outcome, Style};

use crate::check::Limit;
use crate::fault::FaultKind;
use crate::history::{Call, History};
use crate::scenario::{self, Access, DEPLOYMENT_FAULTS, Family, Incident, Scenario, Twist};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Feature {
    Body(Style),
    Fault(FaultKind),
    NoFault,
    Twist(Twist),
    Returned(Returned),
    /// A key went from one call of a process to the next with no new grant.
    Turn,
    Access(Access),
    Incident(Incident),
    Limit(Limit),
}

/// The outcomes that a correct library gives, without their data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Returned {
    Ok,
    PassedThrough,
    Replayed,
    AlreadyDone,
    Busy,
    Unavailable,
    Lost,
    ShuttingDown,
}

impl Returned {
    const ALL: [Self; 8] = [
        Self::Ok,
        Self::PassedThrough,
        Self::Replayed,
        Self::AlreadyDone,
        Self::Busy,
        Self::Unavailable,
        Self::Lost,
        Self::ShuttingDown,
    ];

    fn of(call: &Call) -> Option<Self> {
        match call.outcome? {
            Outcome::Ok => Some(Self::Ok),
            Outcome::PassedThrough => Some(Self::PassedThrough),
            Outcome::Replayed(_) => Some(Self::Replayed),
            Outcome::AlreadyDone => Some(Self::AlreadyDone),
            Outcome::Busy => Some(Self::Busy),
            Outcome::Unavailable => Some(Self::Unavailable),
            Outcome::Lost => Some(Self::Lost),
            Outcome::ShuttingDown => Some(Self::ShuttingDown),
            Outcome::Dropped | Outcome::Invalid => None,
        }
    }
}

pub fn all(family: Family) -> Vec<Feature> {
    match family {
        Family::Server => (scenario::styles().into_iter().map(Feature::Body))
            .chain(FaultKind::ALL.map(Feature::Fault))
            .chain(Twist::ALL.map(Feature::Twist))
            .chain(Returned::ALL.map(Feature::Returned))
            .chain([Feature::NoFault, Feature::Turn])
            .collect(),
        Family::Deployment => (Access::ALL.map(Feature::Access).into_iter())
            .chain(Incident::ALL.map(Feature::Incident))
            .chain(DEPLOYMENT_FAULTS.map(Feature::Fault))
            .chain([Returned::Ok, Returned::Busy, Returned::Unavailable, Returned::Lost].map(Feature::Returned))
            .collect(),
    }
}

pub fn of(scenario: &Scenario, history: &History) -> BTreeSet<Feature> {
    let mut features: BTreeSet<_> = history.faults.iter().map(|fault| Feature::Fault(fault.kind)).collect();
    if features.is_empty() {
        features.insert(Feature::NoFault);
    }
    features.extend(scenario.deployment.as_ref().map(|deployment| Feature::Access(deployment.access)));
    features.extend(history.incidents.iter().map(|&(incident, _)| Feature::Incident(incident)));
    let tokens: BTreeSet<_> = history.calls.iter().filter_map(|call| call.token).collect();
    for call in &history.calls {
        let happened = [
            (call.body().is_some(), Feature::Body(call.plan.style)),
            (call.body().is_some() && !scenario.has_pub_sub(), Feature::Twist(Twist::NoPubSub)),
            (call.task.1.place() == Some((call.worker, None)), Feature::Twist(Twist::NoRuntime)),
            (call.outcome == Some(Outcome::Dropped), Feature::Twist(Twist::DroppedCalls)),
            (call.plan.overstay.is_some() && call.outcome == Some(Outcome::Lost), Feature::Twist(Twist::OverdueGuards)),
            (call.token.is_some_and(|token| tokens.contains(&(token - 1))), Feature::Turn),
        ];
        features.extend(happened.into_iter().filter_map(|(did, feature)| did.then_some(feature)));
        features.extend(Returned::of(call).map(Feature::Returned));
    }
    if history.revokes.iter().any(|revoke| revoke.found == Some(true)) {
        features.insert(Feature::Twist(Twist::Revokes));
    }
    features
}
