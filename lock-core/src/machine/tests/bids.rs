use std::assert_matches;

use super::rig::*;
use crate::machine::{LeaseState, Refusal, WaitState};
use crate::store::{Answer, Fault, IfBusy, Length, Mode, Moment, Reach, TURN_CALLS, Terms};

#[test]
fn one_bid_is_sent_however_many_calls_wait() {
    let mut rig = Rig::new();
    let [first, second] = rig.calls(exclusive());
    assert_matches!(first.poll(), WaitState::AwaitingFirstAnswer);
    assert_matches!(second.poll(), WaitState::Queued);
    let acquire = rig.answer(queued()).acquire();
    assert_eq!((acquire.round, acquire.if_busy, acquire.lease), (0, IfBusy::Queue, ms(30_000)));
    assert!(first.was_woken(), "it has to set its timer");
    assert_matches!(first.poll(), WaitState::Queued);
    rig.assert_silent();

    rig.run_until(299);
    rig.assert_silent();
    rig.run_until(300);
    assert_eq!(rig.take().acquire().round, 1);
}

#[test]
fn a_bid_asks_for_as_many_tokens_as_its_turn_may_use() {
    let wanted = |terms, waiters| {
        let mut rig = Rig::new();
        let _calls: Vec<_> = (0..waiters).map(|_| rig.call(terms)).collect();
        let owner = rig.answer(queued()).owner();
        rig.wake_up(owner, 0);
        rig.take().acquire().tokens
    };
    assert_eq!([1, 2, 3, 100].map(|waiters| wanted(exclusive(), waiters)), [1, 16, 24, TURN_CALLS]);
    assert_eq!([1, 2].map(|waiters| wanted(terms(Mode::Shared), waiters)), [1, TURN_CALLS]);
    assert_eq!(wanted(once(), 3), 1);

    let mut rig = Rig::new();
    let _reader = rig.holder(terms(Mode::Shared));
    let _second = rig.call(terms(Mode::Shared));
    assert_eq!(rig.take().acquire().tokens, TURN_CALLS);
}

#[test]
fn a_wake_up_that_overtakes_its_answer_is_not_lost() {
    let mut rig = Rig::new();
    let _call = rig.call(exclusive());
    let sent = rig.take();
    rig.wake_up(sent.owner(), 0);
    rig.apply(|key, _| key.may_be_free());
    rig.assert_silent();
    rig.answer_to(&sent, queued());
    assert_eq!(rig.take().owner(), sent.owner());
}

#[test]
fn a_wake_up_for_another_owner_is_ignored() {
    let mut rig = Rig::new();
    let _call = rig.call(exclusive());
    let mut owner = rig.answer(queued()).owner();
    owner.0 += 1;
    rig.wake_up(owner, 0);
    rig.assert_silent();
}

#[test]
fn only_a_bid_that_will_not_be_woken_asks_when_the_key_may_be_free() {
    for (answer, requests) in [(queued(), 0), (busy(), 1), (failed(Reach::Unsent), 1)] {
        let mut rig = Rig::new();
        let _call = rig.call(exclusive());
        rig.answer(answer);
        rig.assert_silent();
        rig.apply(|key, _| key.may_be_free());
        assert_eq!(rig.sent.len(), requests);
    }
}

#[test]
fn a_broken_connection_makes_a_queued_bid_ask_again_but_hurries_no_retry() {
    for (answer, requests) in [(queued(), 1), (busy(), 1), (failed(Reach::Unsent), 0)] {
        let mut rig = Rig::new();
        let _call = rig.call(exclusive());
        rig.answer(answer);
        rig.break_connection();
        assert_eq!(rig.sent.len(), requests);
    }
}

#[test]
fn a_grant_from_before_a_break_is_asked_for_again() {
    let mut rig = Rig::new();
    let call = rig.call(exclusive());
    rig.break_connection();
    let owner = rig.grant();
    assert!(call.is_waiting());
    assert_eq!(rig.grant(), owner);
    call.token();
    assert_matches!(call.lease_state(rig.now), LeaseState::Held { .. });
}

#[test]
fn a_grant_with_a_tenth_of_its_lease_left_starts_no_body() {
    // The deadline is at 970 ms.
    for (answered_at, starts) in [(872, true), (873, false), (2000, false)] {
        let mut rig = Rig::new();
        let call = rig.try_once(with_ttl(1000));
        rig.run_until(answered_at);
        rig.grant();
        if starts {
            call.token();
        } else {
            assert_matches!(call.refusal(), Refusal::Failed(Fault::Passing(_)));
            assert!(rig.take().is_release());
        }
    }
}

#[test]
fn a_wake_up_that_overtakes_a_grant_may_be_its_revocation() {
    let mut rig = Rig::new();
    let _call = rig.call(exclusive());
    let owner = rig.sent[0].owner();
    rig.wake_up(owner, 0);
    rig.grant();
    rig.take().renew();

    // With no token recorded, there was nothing to revoke.
    let mut rig = Rig::new();
    let _calls: [_; 2] = rig.calls(exclusive());
    let owner = rig.answer(queued()).owner();
    rig.wake_up(owner, 0);
    rig.wake_up(owner, 0);
    rig.grant();
    rig.assert_silent();
}

#[test]
fn failures_are_retried_after_growing_pauses_and_a_reroute_at_once() {
    let mut rig = Rig::new();
    let call = rig.call(exclusive());
    let owner = rig.answer(Answer::Failed(Fault::Rerouted, Reach::Unsent)).owner();
    for due in [10, 30, 70, 150, 310, 470, 630, 790, 950] {
        assert_eq!(rig.answer(failed(Reach::Unsent)).owner(), owner);
        assert!(call.is_waiting());
        assert_eq!(rig.timer, at(due));
        rig.run_until(due);
    }
    rig.answer(queued());
    rig.wake_up(owner, 0);
    rig.answer(failed(Reach::Unsent));
    assert_eq!(rig.timer, at(960));
}

/// Fails the bid's request after `millis`, and returns the release with which it gives way.
fn give_way_at(rig: &mut Rig, call: &Call, millis: u64) -> Sent {
    call.poll();
    rig.run_until(millis);
    let owner = rig.answer(failed(Reach::Answered)).owner();
    call.poll();
    let release = rig.take();
    assert!(release.is_release() && release.owner() == owner);
    release
}

#[test]
fn a_bid_that_may_hold_the_key_gives_way_after_failing_for_750_ms() {
    let mut rig = Rig::new();
    let call = rig.call(exclusive());
    rig.run_until(749);
    let owner = rig.answer(failed(Reach::Answered)).owner();
    rig.assert_silent();
    let release = give_way_at(&mut rig, &call, 760);
    assert_eq!(release.owner(), owner);
    rig.assert_silent();

    rig.answer_to(&release, Answer::Released);
    assert_ne!(rig.grant(), owner);
    call.token();
}

#[test]
fn a_bid_that_has_given_way_tries_ever_less_often() {
    let mut rig = Rig::new();
    let call = rig.call(exclusive());
    let mut sent_at = 0;
    for pause in [250, 500, 1000] {
        give_way_at(&mut rig, &call, sent_at + 750);
        sent_at += 750 + pause;
        assert_eq!(rig.timer, at(sent_at));
    }
}

#[test]
fn a_bid_that_has_given_way_tries_again_for_a_new_call() {
    let mut rig = Rig::new();
    let call = rig.call(exclusive());
    give_way_at(&mut rig, &call, 750);
    let newcomer = rig.try_once(exclusive());
    // A bid that waits speaks for all.
    assert_matches!(newcomer.refusal(), Refusal::Failed(_));
    let _patient = rig.call(exclusive());
    rig.take().acquire();
}

#[test]
fn a_bid_that_has_given_way_tries_again_once_its_old_hold_must_have_expired() {
    let mut rig = Rig::new();
    let call = rig.call(with_ttl(100));
    let mut sent_at = 0;
    let mut releases = Vec::new();
    for pause in [250, 500, 1000] {
        releases.push(give_way_at(&mut rig, &call, sent_at + 750));
        sent_at += 750 + pause;
    }
    rig.run_until(sent_at - 1);
    for release in &releases {
        rig.assert_silent();
        rig.answer_to(release, failed(Reach::Answered));
    }
    rig.take().acquire();
}

#[test]
fn a_single_attempt_that_gives_way_still_answers_only_the_calls_that_came_before_it() {
    let mut rig = Rig::new();
    let early = rig.try_once(exclusive());
    let late = rig.try_once(exclusive());
    let release = give_way_at(&mut rig, &early, 750);
    assert_matches!(early.refusal(), Refusal::Failed(_));
    rig.answer_to(&release, Answer::Released);
    rig.grant();
    late.token();
}

#[test]
fn an_abandoned_bid_releases_only_what_it_may_have() {
    let cases = [
        (vec![busy()], false),
        (vec![queued()], true),
        (vec![failed(Reach::Unsent)], false),
        (vec![failed(Reach::Answered)], true),
        (vec![failed(Reach::Answered), busy()], false),
        (vec![failed(Reach::Unknown), busy()], true),
        (vec![queued(), Answer::Done(None)], false),
        (vec![failed(Reach::Answered), Answer::Done(None)], true),
        (vec![queued(), Answer::OtherPermits(2)], false),
    ];
    for (index, (answers, is_released)) in cases.into_iter().enumerate() {
        let mut rig = Rig::new();
        let call = rig.call(once());
        let owner = rig.sent[0].owner();
        for answer in answers {
            rig.wake_up(owner, 0);
            let sent = rig.take();
            rig.answer_to(&sent, answer);
        }
        rig.leave(&call);
        // A retry may be under way, whose answer it waits for.
        if rig.sent.front().is_some_and(|sent| !sent.is_release()) {
            assert!(rig.key.owes_a_release());
            rig.answer(failed(Reach::Unsent));
        }
        assert_eq!(rig.sent.len(), usize::from(is_released), "case {index}");
        assert_eq!(rig.key.is_unused(), !is_released, "case {index}");
    }
}

#[test]
fn a_grant_that_nobody_wants_any_more_is_released() {
    let mut rig = Rig::new();
    let call = rig.call(exclusive());
    assert!(!rig.key.owes_a_release() && !rig.key.is_drained());
    rig.leave(&call);
    assert!(rig.key.owes_a_release() && !rig.key.is_drained());
    let owner = rig.grant();
    assert_eq!(rig.answer(Answer::Released).owner(), owner);
    rig.assert_unused();
}

#[test]
fn a_bid_keeps_its_place_for_a_waiter_on_other_terms_unless_it_may_hold_the_key() {
    for (answer, keeps_owner) in [(queued(), true), (failed(Reach::Answered), false)] {
        let mut rig = Rig::new();
        let first = rig.call(exclusive());
        let _second = rig.call(with_ttl(5000));
        let owner = rig.answer(answer).owner();
        rig.leave(&first);
        let next = rig.sent.pop_back().unwrap();
        assert_eq!((next.acquire().lease, next.owner() == owner), (ms(5000), keeps_owner));
        assert_eq!(rig.sent.len(), usize::from(!keeps_owner));
    }
}

#[test]
fn a_hold_that_was_revoked_before_it_counted_is_released_and_bid_for_anew() {
    let mut rig = Rig::new();
    let call = rig.call(exclusive());
    let owner = rig.answer(Answer::Revoked).owner();
    assert!(rig.answer(Answer::Released).is_release());
    assert_ne!(rig.grant(), owner);
    call.token();
}

#[test]
fn a_single_attempt_answers_only_the_calls_that_came_before_it() {
    for answer in [busy(), failed(Reach::Unsent)] {
        let mut rig = Rig::new();
        let early = rig.try_once(exclusive());
        let late = rig.try_once(exclusive());
        assert_eq!(rig.answer(answer).acquire().if_busy, IfBusy::GiveUp);
        early.refusal();
        assert!(late.is_waiting());
        rig.run_until(10);
        rig.grant();
        late.token();
    }
}

#[test]
fn a_call_whose_wait_ends_stays_for_an_answer_that_is_on_its_way() {
    let mut rig = Rig::new();
    let call = rig.call(exclusive());
    rig.time_out(&call);
    assert!(call.is_waiting());
    rig.answer(queued());
    assert_matches!(call.refusal(), Refusal::Busy);
    assert!(rig.take().is_release());
}

/// Has `refusal` answer a bid for the first of these calls, and says which of them it turned away.
fn refused_by<const N: usize>(refusal: Answer, terms: [Terms; N]) -> Vec<bool> {
    let mut rig = Rig::new();
    let calls = terms.map(|terms| rig.call(terms));
    let owner = rig.answer(queued()).owner();
    rig.wake_up(owner, 0);
    let latecomer = rig.call(terms[0]);
    rig.answer(refusal);
    assert!(latecomer.is_waiting());
    calls.iter().map(|call| !call.is_waiting()).collect()
}

#[test]
fn a_refusal_turns_away_the_leading_calls_that_it_was_about() {
    let replay = Terms { replay: true, ..once() };
    assert_eq!(refused_by(Answer::Done(None), [once(), once()]), [true, true]);
    assert_eq!(refused_by(Answer::Done(None), [once(), exclusive()]), [true, false]);
    assert_eq!(refused_by(Answer::Done(None), [once(), replay]), [true, false]);
    assert_eq!(refused_by(Answer::Done(None), [replay, replay, once()]), [true, true, true]);

    let three = terms(Mode::Permits(3));
    let brief = Terms { ttl: Length::new(ms(500)), ..three };
    assert_eq!(refused_by(Answer::OtherPermits(2), [three, brief]), [true, true]);
    assert_eq!(refused_by(Answer::OtherPermits(2), [three, terms(Mode::Permits(2))]), [true, false]);

    let lasting = || Answer::Failed(Fault::lasting("denied"), Reach::Unsent);
    assert_eq!(refused_by(lasting(), [three, three]), [true, true]);
    assert_eq!(refused_by(lasting(), [three, brief]), [true, false]);
}

#[test]
fn no_bid_is_sent_while_this_process_fills_the_key() {
    let mut rig = Rig::new();
    let (holder, _) = rig.holder(once());
    let waiter = rig.call(exclusive());
    assert_matches!(rig.try_once(exclusive()).refusal(), Refusal::Busy);
    rig.assert_silent();
    rig.leave(&holder);
    assert!(rig.take().is_release());
    rig.grant();
    waiter.token();
    assert_ne!(rig.timer, Moment::NEVER);
}

#[test]
fn a_writer_behind_this_processs_readers_queues_in_the_store() {
    let mut rig = Rig::new();
    let _reader = rig.holder(terms(Mode::Shared));
    let _writer = rig.call(exclusive());
    assert_eq!(rig.take().acquire().mode, Mode::Exclusive);
}

#[test]
fn a_single_attempt_waits_for_this_processs_own_release() {
    let mut rig = Rig::new();
    let (holder, _) = rig.holder(exclusive());
    rig.leave(&holder);
    let release = rig.take();
    let call = rig.try_once(exclusive());
    rig.assert_silent();
    rig.answer_to(&release, Answer::Released);
    rig.grant();
    call.token();
}

#[test]
fn a_bid_with_a_stray_asks_for_one_token() {
    let mut rig = Rig::new();
    let _calls: [_; 3] = rig.calls(exclusive());
    rig.answer(failed(Reach::Unknown));
    rig.run_until(10);
    assert_eq!(rig.take().acquire().tokens, 1);
}

#[test]
fn a_place_whose_answer_was_slow_is_refreshed_at_once() {
    for (answered_at, is_slow) in [(374, false), (375, true)] {
        let mut rig = Rig::new();
        let _call = rig.call(exclusive());
        let sent = rig.take();
        rig.run_until(answered_at);
        rig.answer_to(&sent, queued());
        if is_slow {
            assert_eq!(rig.take().owner(), sent.owner());
        }
        rig.assert_silent();
    }
}
