use std::assert_matches;

use super::rig::*;
use crate::machine::{LeaseState, Refusal};
use crate::store::{Answer, IfBusy, Length, Mode, Reach, Terms};

fn permits(count: u32) -> Terms {
    terms(Mode::Permits(count))
}

/// Grants every request, a round trip at a time, and returns how many each round trip had.
fn grant_all(rig: &mut Rig) -> Vec<usize> {
    let mut rounds = Vec::new();
    while !rig.sent.is_empty() {
        rounds.push(rig.sent.len());
        for _ in 0..rig.sent.len() {
            rig.grant();
        }
    }
    rounds
}

#[test]
fn a_semaphore_fills_in_doubling_rounds_and_asks_for_no_more_than_it_can_use() {
    for (count, waiters, rounds) in [(10, 20, vec![1, 2, 4, 3]), (100, 5, vec![1, 2, 2])] {
        let mut rig = Rig::new();
        let calls: Vec<_> = (0..waiters).map(|_| rig.call(permits(count))).collect();
        assert_eq!(grant_all(&mut rig), rounds);
        let inside = calls.iter().filter(|call| !call.is_waiting());
        assert!(inside.clone().count() == rounds.iter().sum::<usize>());
        assert_matches!(calls[0].lease_state(rig.now), LeaseState::Held { .. });
    }
    let mut rig = Rig::new();
    let _calls: [_; 1024] = rig.calls(permits(1024));
    assert_eq!(grant_all(&mut rig).into_iter().max(), Some(256));
}

#[test]
fn a_refused_spare_bid_turns_nobody_away_and_the_bid_follows_the_last_of_them() {
    let mut rig = Rig::new();
    let _first = rig.call(permits(5));
    let others: [_; 2] = std::array::from_fn(|_| rig.try_once(permits(5)));
    rig.grant();
    let spare = rig.answer(busy()).acquire();
    assert_eq!((spare.if_busy, spare.tokens), (IfBusy::Ignore, 4));
    assert_eq!(rig.sent.len(), 1);
    rig.answer(busy());
    assert!(others.iter().all(Call::is_waiting));
    assert_eq!(rig.take().acquire().if_busy, IfBusy::GiveUp);
}

#[test]
fn a_failed_spare_bid_turns_the_overdue_away_and_is_released() {
    let mut rig = Rig::new();
    let first = rig.call(permits(5));
    let second = rig.try_once(permits(5));
    rig.grant();
    let owner = rig.answer(failed(Reach::Answered)).owner();
    assert_matches!(second.refusal(), Refusal::Failed(_));
    assert_eq!(rig.answer(Answer::Released).owner(), owner);
    first.token();
}

#[test]
fn a_spare_bid_outlasts_its_waiters() {
    let mut rig = Rig::new();
    let [first, second] = rig.calls(permits(5));
    rig.grant();
    let spare = rig.take();
    rig.leave(&second);
    rig.leave(&first);
    rig.answer(Answer::Released);
    assert!(rig.key.owes_a_release());
    rig.answer_to(&spare, busy());
    rig.assert_unused();
}

#[test]
fn no_spare_bid_is_made_for_a_waiter_on_other_terms() {
    let mut rig = Rig::new();
    let _first = rig.call(permits(5));
    let _second = rig.call(Terms { ttl: Length::new(ms(500)), ..permits(5) });
    rig.grant();
    assert_eq!(rig.take().acquire().if_busy, IfBusy::Queue);
}

#[test]
fn a_call_that_names_other_permits_than_this_processs_holders_is_refused_at_once() {
    let mut rig = Rig::new();
    let _holder = rig.holder(permits(2));
    assert_matches!(rig.call(permits(3)).refusal(), Refusal::OtherPermits(2));
    rig.assert_silent();
}

#[test]
fn a_call_that_has_timed_out_does_not_wait_for_permits_that_come_one_by_one() {
    let mut rig = Rig::new();
    let [first, second] = rig.calls(permits(5));
    let single = rig.try_once(permits(5));
    rig.time_out(&second);
    rig.grant();
    first.token();
    assert_matches!(second.refusal(), Refusal::Busy);
    assert!(single.is_waiting());
}

#[test]
fn releases_gather_only_on_a_crowded_key() {
    for (holders, releases) in [(33, 2), (34, 1)] {
        let mut rig = Rig::new();
        let calls: Vec<_> = (0..holders).map(|_| rig.holder(permits(100)).0).collect();
        rig.leave(&calls[0]);
        rig.leave(&calls[1]);
        assert_eq!(rig.sent.len(), releases);
        rig.answer(Answer::Released);
        assert!(rig.take().is_release());
    }
}

#[test]
fn a_single_attempt_on_a_crowded_key_does_not_wait_for_releases() {
    let mut rig = Rig::new();
    let calls: Vec<_> = (0..40).map(|_| rig.holder(permits(100)).0).collect();
    rig.leave(&calls[0]);
    rig.take();
    let _call = rig.try_once(permits(100));
    rig.take().acquire();
}
