use std::assert_matches;

use super::rig::*;
use crate::machine::{HoldNews, LeaseState, Loss, Refusal, WaitState};
use crate::store::{Action, Answer, Confirmation, Fault, Length, Mode, Moment, Reach, Terms};

#[test]
fn a_turn_passes_from_call_to_call_with_rising_tokens_and_no_request() {
    let mut rig = Rig::new();
    let (calls, _) = rig.turn::<3>(exclusive());
    for (call, token) in calls.iter().zip(100..) {
        rig.assert_silent();
        assert_eq!(call.token(), token);
        assert!(calls.iter().skip(token as usize - 99).all(Call::is_waiting));
        rig.leave(call);
    }
    assert!(rig.answer(Answer::Released).is_release());
    rig.assert_unused();
}

#[test]
fn a_turn_ends_after_20_ms_or_with_its_tokens() {
    for (millis, goes_on) in [(19, true), (20, false)] {
        let mut rig = Rig::new();
        let ([first, second], _) = rig.turn(exclusive());
        first.token();
        rig.run_until(millis);
        rig.leave(&first);
        assert_eq!(second.is_waiting(), !goes_on);
    }
    let mut rig = Rig::new();
    let (holder, _) = rig.holder(exclusive());
    let next = rig.call(exclusive());
    rig.leave(&holder);
    assert!(next.is_waiting());
}

#[test]
fn a_turn_admits_no_call_on_other_terms_or_in_doubt() {
    let mut rig = Rig::new();
    let ([first, second], _) = rig.turn(exclusive());
    let other = rig.call(with_ttl(5000));
    rig.leave(&second);
    rig.leave(&first);
    assert!(other.is_waiting());

    let mut rig = Rig::new();
    let ([first, second], _) = rig.turn(exclusive());
    rig.now.generation.0 += 1;
    rig.leave(&first);
    assert!(second.is_waiting());

    let mut rig = Rig::new();
    let ([first, second], _) = rig.turn(exclusive());
    first.token();
    rig.apply(|key, step| key.lose_all(Loss::Shutdown, step));
    rig.leave(&first);
    assert!(second.is_waiting());
}

#[test]
fn a_turn_admits_nobody_past_its_deadline() {
    let mut rig = Rig::new();
    let [first, second] = rig.calls(exclusive());
    let owner = rig.answer(queued()).owner();
    rig.wake_up(owner, 0);
    let sent = rig.take();
    rig.grant_with(&sent, Confirmation::until(sent.stamp, at(10)));
    first.token();
    // With no timer in between.
    rig.now.at = at(10);
    rig.leave(&first);
    assert_matches!(second.poll(), WaitState::Queued | WaitState::AwaitingFirstAnswer);
}

#[test]
fn shared_calls_go_in_together_and_the_last_to_leave_releases() {
    let mut rig = Rig::new();
    let ([first, second], _) = rig.turn(terms(Mode::Shared));
    assert_eq!([first.token(), second.token()], [100, 101]);
    rig.leave(&first);
    rig.assert_silent();
    assert_eq!(first.lease_state(rig.now), LeaseState::Lost(Loss::Ended));
    assert_matches!(second.lease_state(rig.now), LeaseState::Held { .. });
    rig.leave(&second);
    assert!(rig.take().is_release());
}

#[test]
fn a_token_that_the_store_lacks_is_recorded_after_250_ms() {
    let mut rig = Rig::new();
    let ([first, second], _) = rig.turn(exclusive());
    rig.leave(&first);
    let token = second.token();
    assert_eq!(rig.timer, at(250));
    rig.run_until(250);
    assert_eq!(rig.confirm_renewal().token, token);
    rig.leave(&second);
    assert_matches!(rig.take().request.action, Action::Release { token: 101 });
}

#[test]
fn a_turn_ends_when_its_token_is_recorded() {
    let mut rig = Rig::new();
    let ([first, second], owner) = rig.turn(exclusive());
    let token = first.token();
    rig.wake_up(owner, token);
    assert_eq!(rig.confirm_renewal().token, token);
    rig.leave(&first);
    assert!(second.is_waiting());
}

#[test]
fn a_wake_up_has_the_wanted_token_recorded_only_if_a_shared_call_was_given_it() {
    let recorded = |mode, wanted_token| {
        let mut rig = Rig::new();
        let ([first, _second], owner) = rig.turn(terms(mode));
        rig.leave(&first);
        rig.wake_up(owner, wanted_token);
        rig.confirm_renewal().token
    };
    assert_eq!([0, 99, 100, 102].map(|wanted| recorded(Mode::Shared, wanted)), [101, 101, 100, 101]);
    assert_eq!(recorded(Mode::Exclusive, 100), 101);
}

#[test]
fn a_wake_up_during_a_renewal_leads_to_another() {
    let mut rig = Rig::new();
    let (call, owner) = rig.holder(exclusive());
    rig.wake_up(owner, 0);
    rig.wake_up(owner, 0);
    assert_eq!(rig.sent.len(), 1);
    rig.confirm_renewal();
    call.lease_state(rig.now);
    rig.answer(Answer::Revoked);
    assert!(call.was_woken());
    assert_eq!(call.lease_state(rig.now), LeaseState::Lost(Loss::Revoked));
    rig.wake_up(owner, 0);
    rig.assert_silent();
}

#[test]
fn a_renewal_moves_the_deadline_without_waking_the_body() {
    let mut rig = Rig::new();
    let (call, _) = rig.holder(with_ttl(1000));
    assert_eq!(call.lease_state(rig.now), LeaseState::Held { until: at(970) });
    rig.run_until(319);
    rig.assert_silent();
    rig.run_until(330);
    assert_eq!(rig.confirm_renewal().lease, ms(1000));
    assert!(!call.was_woken());
    assert_eq!(call.lease_state(rig.now), LeaseState::Held { until: at(1290) });
    assert_matches!(rig.news[..], [HoldNews::Renewed]);
    assert!(rig.key.is_held() && !rig.key.is_drained());
}

#[test]
fn a_body_in_doubt_is_woken_when_its_hold_is_confirmed() {
    let mut rig = Rig::new();
    let (call, _) = rig.holder(exclusive());
    rig.break_connection();
    rig.break_connection();
    // This answers a renewal from between the breaks.
    rig.confirm_renewal();
    assert_matches!(call.lease_state(rig.now), LeaseState::InDoubt { .. });
    rig.confirm_renewal();
    assert!(call.was_woken());
    assert_matches!(call.lease_state(rig.now), LeaseState::Held { .. });
    rig.assert_silent();
}

#[test]
fn a_stamp_from_before_the_latest_confirmation_is_no_doubt() {
    let mut rig = Rig::new();
    let (call, _) = rig.holder(exclusive());
    let read_early = rig.now;
    rig.break_connection();
    rig.confirm_renewal();
    assert_matches!(call.lease_state(read_early), LeaseState::Held { .. });
}

#[test]
fn a_failed_renewal_is_retried_until_the_deadline_and_doubt_does_not_hurry_it() {
    let mut rig = Rig::new();
    let (call, _) = rig.holder(with_ttl(1000));
    rig.run_until(320);
    rig.answer(Answer::Failed(Fault::Rerouted, Reach::Unknown));
    for due in [330, 350, 390, 470, 570, 670, 770, 870, 970] {
        rig.answer(failed(Reach::Unknown));
        rig.break_connection();
        rig.assert_silent();
        assert_eq!(rig.timer, at(due));
        call.lease_state(rig.now);
        rig.run_until(due);
    }
    assert!(call.was_woken());
    assert_eq!(call.lease_state(rig.now), LeaseState::Lost(Loss::Expired));
    assert_matches!(rig.news[..], [HoldNews::RenewalFailed(_), .., HoldNews::Lost(Loss::Expired)]);
    rig.assert_silent();
}

#[test]
fn a_confirmed_renewal_starts_the_pauses_afresh() {
    let mut rig = Rig::new();
    let (_call, owner) = rig.holder(exclusive());
    for _ in 0..2 {
        rig.wake_up(owner, 0);
        rig.answer(failed(Reach::Unsent));
        assert_eq!(rig.timer, at(10));
        rig.wake_up(owner, 0);
        rig.confirm_renewal();
    }
}

#[test]
fn a_holder_sees_its_deadline_pass_by_itself_and_a_late_renewal_revives_nothing() {
    let mut rig = Rig::new();
    let (call, _) = rig.holder(with_ttl(1000));
    rig.run_until(969);
    assert_matches!(call.lease_state(rig.now), LeaseState::Held { .. });
    rig.now.at = at(970);
    assert_eq!(call.lease_state(rig.now), LeaseState::Lost(Loss::Expired));
    rig.confirm_renewal();
    assert_eq!(call.lease_state(rig.now), LeaseState::Lost(Loss::Expired));
}

#[test]
fn a_lost_hold_keeps_its_first_cause_and_is_reported_once() {
    let mut rig = Rig::new();
    let (call, owner) = rig.holder(exclusive());
    rig.wake_up(owner, 0);
    rig.answer(Answer::Revoked);
    rig.apply(|key, step| key.lose_all(Loss::Shutdown, step));
    assert_eq!(call.lease_state(rig.now), LeaseState::Lost(Loss::Revoked));
    assert_matches!(rig.news[..], [HoldNews::Lost(Loss::Revoked)]);
}

#[test]
fn a_lost_body_that_runs_on_holds_up_its_process_only_while_the_store_may_have_its_hold() {
    let mut rig = Rig::new();
    let (_holder, owner) = rig.holder(with_ttl(1000));
    let _waiter = rig.call(exclusive());
    rig.wake_up(owner, 0);
    rig.answer(Answer::Revoked);
    rig.run_until(969);
    rig.assert_silent();
    rig.run_until(970);
    rig.take().acquire();

    let mut rig = Rig::new();
    let (holder, owner) = rig.holder(exclusive());
    let _waiter = rig.call(exclusive());
    rig.wake_up(owner, 0);
    rig.answer(Answer::Gone);
    assert_eq!(holder.lease_state(rig.now), LeaseState::Lost(Loss::Gone));
    rig.take().acquire();
}

#[test]
fn a_grant_in_another_mode_shows_that_the_earlier_holds_have_gone() {
    for is_revoked in [false, true] {
        let mut rig = Rig::new();
        let (reader, owner) = rig.holder(terms(Mode::Shared));
        if is_revoked {
            rig.wake_up(owner, 0);
            rig.answer(Answer::Revoked);
        }
        let (writer, _) = rig.holder(exclusive());
        assert_matches!(reader.lease_state(rig.now), LeaseState::Lost(_));
        assert_matches!(writer.lease_state(rig.now), LeaseState::Held { .. });
        assert_matches!(rig.try_once(exclusive()).refusal(), Refusal::Busy);
    }
}

#[test]
fn a_loss_takes_back_an_offer() {
    let mut rig = Rig::new();
    let call = rig.call(exclusive());
    let owner = rig.grant();
    rig.wake_up(owner, 0);
    rig.answer(Answer::Gone);
    assert_matches!(call.poll(), WaitState::PassedOver);
    assert!(rig.news.is_empty());
}

fn limited(max_hold: u64) -> Terms {
    Terms { max_hold: Some(Length::new(ms(max_hold))), ..with_ttl(1000) }
}

#[test]
fn renewals_stop_once_they_reach_the_end_of_max_hold() {
    let mut rig = Rig::new();
    let (call, _) = rig.holder(limited(1200));
    rig.apply(|key, step| key.limit_hold(&call.seat, at(1200), step));
    rig.assert_silent();
    rig.run_until(320);
    assert_eq!(rig.confirm_renewal().until, at(1200));
    rig.run_until(2000);
    rig.assert_silent();
    assert_eq!(call.lease_state(rig.now), LeaseState::Lost(Loss::MaxHold));
}

#[test]
fn a_hold_without_a_deadline_is_told_of_max_hold_and_never_renewed_otherwise() {
    let mut rig = Rig::new();
    let call = rig.call(limited(5000));
    let sent = rig.take();
    rig.grant_with(&sent, Confirmation::until(sent.stamp, Moment::NEVER));
    call.token();
    rig.run_until(250);
    assert_eq!(rig.timer, Moment::NEVER);
    rig.apply(|key, step| key.limit_hold(&call.seat, at(5000), step));
    let sent = rig.answer(Answer::Renewed(Confirmation::until(rig.now, at(5000))));
    assert_eq!((sent.renew().until, rig.timer), (at(5000), at(5000)));

    rig.apply(|key, step| key.lose_all(Loss::Shutdown, step));
    assert_eq!(rig.timer, at(1250), "no store keeps a lost hold for more than a lease");
}

#[test]
fn a_hold_of_ten_ttls_is_reported_once() {
    let mut rig = Rig::new();
    rig.run_until(1000);
    let _holder = rig.holder(with_ttl(1000));
    for renewal in 1..60 {
        rig.run_until(1000 + renewal * 320);
        rig.confirm_renewal();
    }
    rig.news.retain(|news| !matches!(news, HoldNews::Renewed));
    assert_matches!(rig.news[..], [HoldNews::Long(held_for)] if held_for == ms(10_240));
}

#[test]
fn a_watcher_that_has_stopped_is_not_woken() {
    let mut rig = Rig::new();
    let (call, _) = rig.holder(exclusive());
    call.lease_state(rig.now);
    call.seat.wake_watchers();
    assert!(call.was_woken());
    call.lease_state(rig.now);
    call.seat.unwatch(WATCHER);
    call.seat.wake_watchers();
    assert!(!call.was_woken());
}

#[test]
fn each_watcher_of_a_seat_is_woken() {
    let mut rig = Rig::new();
    let (call, _) = rig.holder(exclusive());
    call.lease_state(rig.now);
    let other = crate::machine::WatcherId(WATCHER.0.saturating_add(1));
    call.seat.lease_state(rig.now, Some((other, std::task::Waker::noop())));
    rig.leave(&call);
    assert!(call.was_woken());
}
