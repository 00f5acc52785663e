use std::sync::Arc;
use std::task::Poll;

use std::assert_matches;

use super::rig::*;
use crate::machine::{Ending, Found, Refusal};
use crate::store::{Action, Answer, Fault, Length, Reach, Terms};

#[test]
fn a_call_waits_for_the_first_answer_to_its_release() {
    for answer in [Answer::Released, failed(Reach::Unknown)] {
        let mut rig = Rig::new();
        let (call, _) = rig.holder(exclusive());
        rig.leave(&call);
        rig.leave(&call);
        assert_eq!(call.released(), Poll::Pending);
        assert!(rig.key.owes_a_release() && !rig.key.is_held());
        assert_matches!(rig.answer(answer).request.action, Action::Release { token: 100 });
        assert!(call.was_woken());
        assert_eq!(call.released(), Poll::Ready(Found::AsExpected));
    }
}

#[test]
fn a_missing_hold_is_news_only_if_a_body_counted_on_it_and_nothing_else_explains_it() {
    let found = |ending, rerouted: Option<Reach>, answered_at| {
        let mut rig = Rig::new();
        let (call, _) = rig.holder(with_ttl(1000));
        rig.end(&call, &ending);
        if let Some(reach) = rerouted {
            rig.answer(Answer::Failed(Fault::Rerouted, reach));
        }
        rig.run_until(answered_at);
        rig.answer(Answer::Gone);
        rig.assert_unused();
        call.released()
    };
    assert_eq!(found(Ending::Unfinished, None, 969), Poll::Ready(Found::HoldMissing));
    assert_eq!(found(Ending::Unfinished, Some(Reach::Unsent), 0), Poll::Ready(Found::HoldMissing));
    assert_eq!(found(Ending::Unfinished, Some(Reach::Unknown), 0), Poll::Ready(Found::AsExpected));
    assert_eq!(found(Ending::Unfinished, None, 970), Poll::Ready(Found::AsExpected));
    assert_eq!(found(Ending::Unused, None, 0), Poll::Ready(Found::AsExpected));
}

/// Gives each request this answer until no more come, and returns when they were sent, in ms.
fn answer_all(rig: &mut Rig, answer: fn() -> Answer) -> Vec<u128> {
    let mut times = Vec::new();
    loop {
        times.push((rig.answer(answer()).stamp.at - at(0)).as_millis());
        if rig.key.is_unused() {
            return times;
        }
        assert!(times.len() < 1000);
        rig.now.at = rig.timer;
        rig.apply(|_, _| {});
    }
}

#[test]
fn a_failing_release_is_retried_until_the_hold_must_have_expired() {
    let last_try = |terms| {
        let mut rig = Rig::new();
        let (call, _) = rig.holder(terms);
        rig.end(&call, &Ending::Succeeded(None));
        let times = answer_all(&mut rig, || failed(Reach::Unknown));
        assert_eq!(times[..6], [0, 10, 30, 70, 150, 310]);
        times[times.len() - 1]
    };
    assert_eq!(last_try(with_ttl(950)), 950);
    assert_eq!(last_try(with_ttl(100)), 790, "a place in the queue lasts 750 ms");
    assert_eq!(last_try(Terms { min_hold: Some(Length::new(ms(2000))), ..with_ttl(100) }), 2070);
    assert_eq!(last_try(Terms { once: Some(Length::new(ms(3030))), ..with_ttl(100) }), 3030);
}

#[test]
fn a_release_is_repeated_for_a_lease_after_an_acquire_that_was_never_answered() {
    for is_granted in [false, true] {
        let mut rig = Rig::new();
        let call = rig.call(with_ttl(2000));
        rig.answer(Answer::Failed(Fault::Rerouted, Reach::Unknown));
        if is_granted {
            rig.grant();
        } else {
            rig.answer(queued());
        }
        rig.leave(&call);
        assert_eq!(answer_all(&mut rig, || Answer::Gone), [0, 50, 150, 350, 750, 1250, 1750, 2250]);
    }
}

#[test]
fn repeats_hold_nothing_up() {
    let mut rig = Rig::new();
    let call = rig.call(exclusive());
    rig.answer(failed(Reach::Unknown));
    rig.leave(&call);
    rig.answer(Answer::Released);
    assert!(rig.key.is_drained() && !rig.key.is_unused());

    let _waiter = rig.call(exclusive());
    rig.answer(busy()).acquire();
    rig.assert_silent();
    rig.run_until(50);
    assert!(rig.answer(Answer::Gone).is_release());
    rig.assert_silent();
}

#[test]
fn a_new_call_hurries_a_failed_release_whose_success_hurries_the_bid() {
    let mut rig = Rig::new();
    let (holder, _) = rig.holder(exclusive());
    rig.leave(&holder);
    rig.answer(failed(Reach::Unsent));
    let _waiter = rig.call(exclusive());
    let release = rig.take();
    rig.answer(busy());
    rig.answer_to(&release, failed(Reach::Unsent));
    rig.assert_silent();

    let _other = rig.call(exclusive());
    assert!(rig.answer(Answer::Released).is_release());
    rig.take().acquire();
}

#[test]
fn a_single_attempt_does_not_wait_for_a_release_that_has_failed() {
    let mut rig = Rig::new();
    let (holder, _) = rig.holder(exclusive());
    rig.leave(&holder);
    rig.answer(failed(Reach::Unsent));
    let _call = rig.try_once(exclusive());
    assert!(rig.take().is_release());
    rig.take().acquire();
}

#[test]
fn min_hold_is_kept_only_for_a_body_that_started() {
    for (ending, is_kept) in [(Ending::Unfinished, true), (Ending::Succeeded(None), true), (Ending::Unused, false)] {
        let mut rig = Rig::new();
        let (call, _) = rig.holder(Terms { min_hold: Some(Length::new(ms(500))), ..exclusive() });
        rig.end(&call, &ending);
        assert_eq!(matches!(rig.take().request.action, Action::Finish { marker: None }), is_kept);
    }
}

#[test]
fn a_marker_on_its_way_answers_repeats_and_is_sent_with_the_life_that_it_has_left() {
    let value: Arc<[u8]> = Arc::new(*b"42");
    let mut rig = Rig::new();
    let (call, _) = rig.holder(once());
    let repeat = rig.call(once());
    let plain = rig.call(exclusive());
    rig.end(&call, &Ending::Succeeded(Some(value.clone())));
    assert_matches!(repeat.refusal(), Refusal::Done(Some(replayed)) if replayed == value);
    assert!(plain.is_waiting());

    rig.answer(failed(Reach::Unknown));
    rig.take().acquire();
    rig.run_until(10);
    assert_matches!(rig.take().request.action, Action::Finish { marker: Some(marker) } if marker.life == ms(59_990));
}

#[test]
fn a_failed_body_leaves_no_marker() {
    let mut rig = Rig::new();
    let (call, _) = rig.holder(once());
    rig.leave(&call);
    assert!(rig.take().is_release());
}

#[test]
fn a_stray_is_undone_after_an_outage_that_outlasts_its_lease() {
    let mut rig = Rig::new();
    let call = rig.call(with_ttl(1000));
    rig.answer(failed(Reach::Unknown));
    rig.leave(&call);
    for second in 1..=5 {
        assert!(rig.answer(failed(Reach::Unsent)).is_release());
        rig.run_until(second * 1000);
    }
    // The stray may land only after the first release that gets through.
    rig.answer(Answer::Gone);
    rig.run_until(6000);
    assert!(rig.answer(Answer::Released).is_release());
    rig.assert_unused();
}
