//! Holding back one connection's grants and renewals until the trust rule has judged them.

use std::task::Waker;

use super::server::{Knowledge, Server};
use crate::redis::config::Deployment;
use crate::redis::trust::pulse::Glance;
use crate::redis::trust::rule::Verdict;
use crate::redis::wire::job::Job;
use crate::store::{Action, Answer, Events, Fault, Lane, Moment, Reach, Stamp};

/// An answer, with what the server showed straight after it.
pub(super) struct Answered {
    pub job: Job,
    pub answer: Answer,
    pub glance: Option<Glance>,
    pub at: Moment,
}

#[derive(Default)]
pub(super) struct Gate {
    held_back: Vec<Answered>,
    /// Only here for its capacity.
    passing: Vec<Answered>,
}

/// Some connection of the node leads to a primary that has been replaced.
pub(super) struct TwoPrimaries;

impl Gate {
    pub fn is_empty(&self) -> bool {
        self.held_back.is_empty()
    }

    /// Hands on at once any answer that confirms no hold.
    pub fn push(&mut self, answered: Answered, events: &dyn Events, lane: Lane, now: Stamp) {
        if matches!(answered.answer, Answer::Granted(_) | Answer::Renewed(_)) {
            self.held_back.push(answered);
        } else {
            events.answer(&answered.job.request, answered.answer, lane, now);
        }
    }

    /// Hands on what can be judged. For the rest, `waker` is woken when the trust changes.
    pub fn open(
        &mut self,
        server: &Server,
        events: &dyn Events,
        lane: Lane,
        waker: &Waker,
    ) -> Result<(), TwoPrimaries> {
        if self.is_empty() {
            return Ok(());
        }
        let now = events.stamp();
        let mut knowledge = server.knowledge();
        knowledge.reliance.demand(&server.pulse_wanted);
        let mut result = Ok(());
        self.passing.extend(self.held_back.extract_if(.., |answered| {
            judge(answered, &mut knowledge, server, now.at).unwrap_or_else(|two_primaries| {
                result = Err(two_primaries);
                false
            })
        }));
        if !self.held_back.is_empty() {
            knowledge.reliance.wake_on_change(waker);
        }
        drop(knowledge);
        for Answered { job, answer, .. } in self.passing.drain(..) {
            events.answer(&job.request, answer, lane, now);
        }
        result
    }

    pub fn take_all(&mut self) -> impl Iterator<Item = Job> {
        self.held_back.drain(..).map(|answered| answered.job)
    }
}

/// Returns whether the answer, as it has amended it, may be handed on.
fn judge(
    answered: &mut Answered,
    knowledge: &mut Knowledge,
    server: &Server,
    now: Moment,
) -> Result<bool, TwoPrimaries> {
    let Answered { job, answer, glance, at } = answered;
    let Knowledge { trust, health, reliance, fault, .. } = knowledge;
    let settings = &server.shared.settings;
    let Some(glance) = glance else {
        // The grant was not expected. Its repeat will come with a glance.
        *answer = Answer::Failed(Fault::Rerouted, Reach::Answered);
        return Ok(true);
    };
    let failed = |fault: Fault| Answer::Failed(fault.at(&server.address), Reach::Answered);
    if matches!(job.request.action, Action::Acquire(acquire) if acquire.once)
        && let Some(refusal) = health.refusal_of_once(settings, glance.evictions)
    {
        *answer = failed(refusal);
        return Ok(true);
    }
    match (trust.judge(glance, *at, job.slot, now), &mut *answer) {
        // A short lease has spent most of what it had left at the gate.
        (Verdict::Trusted { .. }, Answer::Granted(granted))
            if (*at..now + (now - *at)).contains(&granted.confirmation.deadline) =>
        {
            *answer = Answer::Failed(Fault::Rerouted, Reach::Answered);
        }
        (Verdict::Trusted { starts_at, resumes_at }, confirming) => {
            reliance.add(job.slot, trust.fresh_until().unwrap_or(now));
            match confirming {
                Answer::Granted(granted) => {
                    granted.starts_at = starts_at;
                    granted.confirmation.resumes_at = resumes_at;
                }
                Answer::Renewed(confirmation) => confirmation.resumes_at = resumes_at,
                _ => {}
            }
        }
        (Verdict::TwoPrimaries, _) => return Err(TwoPrimaries),
        _ if matches!(fault, Some(Fault::Lasting(_))) || *at + settings.timeout * 2 <= now => {
            *answer = failed(fault.clone().unwrap_or_else(|| unproved(&settings.deployment)));
        }
        (Verdict::OtherPrimary, _) => {
            server.pulse_wanted.notify_one();
            return Ok(false);
        }
        (Verdict::Unproved, _) => return Ok(false),
    }
    Ok(true)
}

fn unproved(deployment: &Deployment) -> Fault {
    let authority = match deployment {
        Deployment::Standalone => "no new connection has reached it in time; if it is only slow, raise timeout",
        Deployment::Sentinel { .. } => "most Sentinels do not name it, or cannot be reached",
        Deployment::Cluster => "most of the cluster's primaries do not name it, or cannot be reached",
    };
    Fault::passing(format!("the server may have been replaced: its replicas do not vouch for it, and {authority}"))
}
