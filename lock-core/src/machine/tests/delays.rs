//! Grants and renewals that come while a forgotten holder may still be running.

use super::rig::*;
use crate::machine::{LeaseState, Loss, Refusal};
use crate::store::{Answer, Confirmation, Granted, Moment, Novelty, Reach};

/// Grants the oldest request, with a token that tells when.
fn grant(rig: &mut Rig, novelty: Novelty, starts_at: u64) -> Sent {
    let sent = rig.take();
    let token = 1 + rig.now.at.0 / 1_000_000;
    let granted = Granted::new(Confirmation::of_lease(sent.stamp, sent.acquire().lease), token..token + 1, token);
    rig.answer_to(&sent, Answer::Granted(Granted { novelty, starts_at: at(starts_at), ..granted }));
    sent
}

#[test]
fn a_single_attempt_keeps_its_key_and_starts_on_a_token_from_after_the_delay() {
    let mut rig = Rig::new();
    let call = rig.try_once(exclusive());
    let owner = grant(&mut rig, Novelty::New, 500).owner();
    rig.run_until(300);
    assert_eq!(grant(&mut rig, Novelty::Repeat, 500).acquire().unwanted_token, 1);
    assert!(call.is_waiting());
    rig.run_until(500);
    assert_eq!(grant(&mut rig, Novelty::Repeat, 500).owner(), owner);
    assert_eq!(call.token(), 501);
}

#[test]
fn a_token_that_was_kept_from_before_the_end_of_the_delay_is_replaced() {
    let mut rig = Rig::new();
    let call = rig.call(exclusive());
    grant(&mut rig, Novelty::New, 200);
    rig.run_until(200);
    grant(&mut rig, Novelty::SameToken, 200);
    assert!(call.is_waiting());
    grant(&mut rig, Novelty::Repeat, 200);
    call.token();
}

#[test]
fn later_losses_put_off_only_a_hold_that_they_have_taken() {
    for (novelty, starts) in [(Novelty::Repeat, true), (Novelty::New, false)] {
        let mut rig = Rig::new();
        let call = rig.call(exclusive());
        grant(&mut rig, Novelty::New, 200);
        rig.run_until(200);
        grant(&mut rig, novelty, 400);
        assert_eq!(call.is_waiting(), !starts);
    }
}

#[test]
fn a_single_attempt_ends_when_the_server_loses_its_hold_during_the_delay() {
    let mut rig = Rig::new();
    let call = rig.try_once(exclusive());
    grant(&mut rig, Novelty::New, 1700);
    rig.run_until(300);
    grant(&mut rig, Novelty::New, 2000);
    assert!(matches!(call.refusal(), Refusal::Failed(_)));
}

#[test]
fn an_owner_with_a_stray_cannot_show_that_its_hold_has_lasted_and_makes_way() {
    let mut rig = Rig::new();
    let call = rig.call(exclusive());
    let owner = rig.answer(failed(Reach::Unknown)).owner();
    rig.run_until(10);
    grant(&mut rig, Novelty::Repeat, 200);
    rig.run_until(200);
    grant(&mut rig, Novelty::Repeat, 400);
    assert!(call.is_waiting() && rig.take().is_release());
    assert_ne!(rig.take().owner(), owner);
}

#[test]
fn a_holder_resumes_on_another_primary_only_if_its_old_lease_outlasts_the_delay() {
    for (ttl, outlasts) in [(3000, true), (1500, false)] {
        let mut rig = Rig::new();
        let (call, _) = rig.holder(with_ttl(ttl));
        rig.break_connection();
        while rig.now.at < at(1700) || !rig.sent.is_empty() {
            assert!(!matches!(call.lease_state(rig.now), LeaseState::Held { .. }));
            let Some(sent) = rig.sent.pop_front() else {
                let Moment(nanos) = rig.timer.min(at(1700));
                rig.run_until(nanos.unsigned_abs() / 1_000_000);
                continue;
            };
            let confirmation = Confirmation { resumes_at: at(1700), ..Confirmation::of_lease(sent.stamp, ms(ttl)) };
            rig.answer_to(&sent, Answer::Renewed(confirmation));
        }
        match call.lease_state(rig.now) {
            LeaseState::Held { .. } => assert!(outlasts),
            state => assert_eq!((state, outlasts), (LeaseState::Lost(Loss::Expired), false)),
        }
    }
}
