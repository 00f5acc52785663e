use proptest::prelude::*;
use std::assert_matches;

use super::rig::*;
use crate::machine::{Admission, Ids, Loss, Refusal, WaitState};
use crate::store::{Answer, Mode};

#[test]
fn a_call_is_refused_past_max_waiters_or_during_a_shutdown() {
    let mut rig = Rig::new();
    rig.admission = Admission::Open { max_waiters: 2 };
    let waiters: [_; 2] = rig.calls(exclusive());
    assert!(waiters.iter().all(Call::is_waiting));
    let refused = rig.call(exclusive());
    rig.leave(&refused);
    assert_matches!(refused.refusal(), Refusal::TooManyWaiters(2));

    rig.admission = Admission::Closed;
    assert_matches!(rig.call(exclusive()).refusal(), Refusal::ShuttingDown);
    rig.apply(|key, step| key.refuse_waiters(&Refusal::ShuttingDown, step));
    assert!(waiters.iter().all(|call| call.was_woken() && matches!(call.refusal(), Refusal::ShuttingDown)));
}

#[test]
fn an_offer_expires_and_its_call_rejoins_at_its_old_place_with_twice_the_time() {
    let mut rig = Rig::new();
    let [frozen, second, third] = rig.calls(once());
    rig.grant();
    rig.run_until(249);
    rig.assert_silent();
    rig.run_until(250);
    assert!(rig.answer(Answer::Released).is_release());
    assert!(second.is_waiting() && third.is_waiting());

    assert_matches!(frozen.poll(), WaitState::PassedOver);
    rig.apply(|key, step| key.join(&frozen.seat, step));
    rig.grant();
    assert_eq!(rig.timer, at(750));
    frozen.token();
    rig.run_until(1000);
    rig.assert_silent();
}

#[test]
fn calls_that_were_passed_over_rejoin_in_order_of_arrival() {
    let mut rig = Rig::new();
    let calls: [_; 3] = rig.calls(once());
    for offer_expires in [250, 500] {
        rig.grant();
        rig.run_until(offer_expires);
        calls[2].poll();
        rig.answer(Answer::Released);
    }
    for call in &calls[..2] {
        assert_matches!(call.poll(), WaitState::PassedOver);
        rig.apply(|key, step| key.join(&call.seat, step));
    }
    assert!(rig.key.waiters().map(|seat| seat.ticket).eq(calls.iter().map(|call| call.seat.ticket)));
}

#[test]
fn the_driver_can_wake_a_waiter() {
    let mut rig = Rig::new();
    let call = rig.call(exclusive());
    call.poll();
    rig.apply(|_, step| call.seat.wake(step.effects));
    assert!(call.was_woken());
}

#[test]
fn each_offer_of_a_shared_grant_expires_in_its_own_time() {
    let mut rig = Rig::new();
    let ([running, early], _) = rig.turn(terms(Mode::Shared));
    running.token();
    rig.run_until(10);
    let late = rig.call(terms(Mode::Shared));
    rig.run_until(250);
    assert_matches!(early.poll(), WaitState::PassedOver);
    assert_eq!(rig.timer, at(260));
    late.token();
}

#[test]
fn any_number_of_frozen_waiters_cost_two_offers_times() {
    let mut rig = Rig::new();
    let frozen: [_; 20] = rig.calls(once());
    let live = rig.call(once());
    live.poll();
    rig.grant();
    rig.run_until(250);
    assert!(live.was_woken() && live.is_waiting());
    rig.answer(Answer::Released);
    // The time since the ping counts against an offer.
    rig.run_until(400);
    rig.grant();
    rig.run_until(500);
    rig.answer(Answer::Released);
    rig.grant();
    live.token();
    assert!(frozen.iter().all(|call| matches!(call.poll(), WaitState::PassedOver)));
}

#[test]
fn a_taken_offer_pings_nobody() {
    let mut rig = Rig::new();
    let (_holder, _) = rig.holder(once());
    let waiter = rig.call(once());
    waiter.poll();
    rig.run_until(1000);
    assert!(!waiter.was_woken() && waiter.is_waiting());
}

#[test]
fn a_process_whose_waiters_are_frozen_leaves_the_stores_queue() {
    let mut rig = Rig::new();
    let _frozen: [_; 3] = rig.calls(exclusive());
    for time in [300, 600] {
        rig.answer(queued()).acquire();
        rig.run_until(time);
    }
    // The first has ignored its ping for over 500 ms, so the rest are pinged too.
    rig.answer(queued()).acquire();
    rig.run_until(900);
    assert!(rig.answer(Answer::Released).is_release());
    rig.assert_unused();
}

#[test]
fn a_first_waiter_that_answers_its_pings_keeps_the_others_asleep() {
    let mut rig = Rig::new();
    let [first, second] = rig.calls(exclusive());
    second.poll();
    for round in 1..10 {
        first.poll();
        rig.answer(queued());
        assert!(first.was_woken() && !second.was_woken());
        rig.run_until(round * 300);
    }
}

#[test]
fn seats_that_have_left_are_not_kept_for_long() {
    let mut rig = Rig::new();
    let _holder = rig.holder(exclusive());
    let first = rig.call(exclusive());
    let left: Vec<_> = (0..100).map(|_| rig.try_once(exclusive())).collect();
    let kept = left.iter().filter(|call| std::sync::Arc::strong_count(&call.seat) > 1).count();
    assert!(kept <= 18, "{kept}");
    let front = rig.apply(|key, step| key.first_waiter(step).map(|seat| seat.ticket));
    assert_eq!(front, Some(first.seat.ticket));
    assert_eq!(rig.key.waiters().next().map(|seat| seat.ticket), front);
}

#[test]
fn no_two_sources_give_the_same_number() {
    let mut numbers: Vec<_> =
        (0..3).map(|index| Ids::new(index, 3)).flat_map(|mut ids| [ids.next(), ids.next()]).collect();
    numbers.sort_unstable();
    assert_eq!(numbers, [3, 4, 5, 6, 7, 8]);
}

#[test]
fn a_loss_says_its_cause() {
    assert_eq!(Loss::Revoked.to_string(), "the hold was revoked");
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn waiters_go_in_in_order_of_arrival_whoever_gives_up(quits in prop::collection::vec(any::<bool>(), 1..200)) {
        let mut rig = Rig::new();
        let calls: Vec<_> = quits.iter().map(|quits| (rig.call(exclusive()), *quits)).collect();
        for (call, _) in calls.iter().rev().filter(|(_, quits)| *quits) {
            rig.leave(call);
        }
        let serve = |rig: &mut Rig| {
            while let Some(sent) = rig.sent.front() {
                if sent.is_release() {
                    rig.answer(Answer::Released);
                } else {
                    rig.grant();
                }
            }
        };
        for (call, _) in calls.iter().filter(|(_, quits)| !quits) {
            serve(&mut rig);
            call.token();
            rig.leave(call);
        }
        serve(&mut rig);
        rig.assert_unused();
    }
}
