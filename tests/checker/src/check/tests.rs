//! Made-up histories. Times are in milliseconds; call `n` is made by worker `n`, on one key.

use std::time::Duration;

use super::Anomaly::*;
use super::Limit::*;
use super::{Aftermath, Anomaly, Clocks, Limit, Verdict, check};
use crate::event::{CallId, Event, Fault, Outcome, Record, ServerFault, Shard, Style, Worker, WorkerFault};
use crate::key::{Key, Pool};

const KEY: Key = Key { pool: Pool::Own, index: 0 };
const TTL: u64 = 1000;

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn id(call: u8) -> CallId {
    CallId { process: call.into(), serial: 0 }
}

#[derive(Clone, Default)]
struct History(Vec<Record>);

impl History {
    fn at(mut self, at: u64, event: Event) -> Self {
        self.0.push(Record { at: ms(at), event });
        self
    }

    /// A call that is made at its first write, and checks its lease right before each.
    fn body(self, call: u8, style: Style, token: i64, writes: &[u64]) -> Self {
        let called = Event::Called { call: id(call), worker: Worker(call), key: KEY, style, ttl: ms(TTL) };
        writes.iter().fold(self.at(writes[0], called), |history, &at| history.write(call, token, at, at))
    }

    fn exclusive(self, call: u8, token: i64, writes: &[u64]) -> Self {
        self.body(call, Style::Exclusive, token, writes)
    }

    /// A `once` body that succeeds with its whole lease left.
    fn once(self, call: u8, token: i64, at: u64) -> Self {
        self.body(call, Style::Once, token, &[at]).at(at, Event::Finished { call: id(call), lease_left: ms(TTL) })
    }

    fn called(self, call: u8, at: u64) -> Self {
        self.at(at, Event::Called { call: id(call), worker: Worker(call), key: KEY, style: Style::Once, ttl: ms(TTL) })
    }

    fn write(self, call: u8, token: i64, checked_after: u64, at: u64) -> Self {
        self.at(at, Event::Wrote { call: id(call), key: KEY, token, checked_after: ms(checked_after) })
    }

    fn returned(self, call: u8, at: u64, outcome: Outcome) -> Self {
        self.at(at, Event::Returned { call: id(call), outcome })
    }

    fn fault(self, fault: Fault, from: u64, until: u64) -> Self {
        self.at(from, Event::FaultBegan(fault)).at(until, Event::FaultEnded(fault))
    }

    fn worker(self, worker: u8, fault: WorkerFault, from: u64, until: u64) -> Self {
        self.fault(Fault::Worker(Worker(worker), fault), from, until)
    }

    fn server(self, fault: ServerFault, from: u64, until: u64) -> Self {
        self.fault(Fault::Server(Shard(0), fault), from, until)
    }

    fn promoted(self, at: u64) -> Self {
        self.at(at, Event::Promoted { shard: Shard(0), port: 1, after: ms(at - 20) })
    }

    fn forgot(self, at: u64, kept_until: Option<u64>) -> Self {
        self.at(at, Event::Forgot { shard: Shard(0), kept_until: kept_until.map(ms), after: ms(at - 20) })
    }

    fn success(self, call: u8, at: u64) -> Self {
        self.exclusive(call, call.into(), &[at]).returned(call, at + 10, Outcome::Ok)
    }

    fn verdict(mut self) -> Verdict {
        self.0.sort_by_key(|record| record.at);
        check(&self.0, Clocks::Shared)
    }

    #[track_caller]
    fn shows(self, violations: &[Anomaly], limits: &[Limit]) {
        let verdict = self.verdict();
        let mut found: Vec<_> = verdict.violations.iter().map(|violation| violation.anomaly).collect();
        found.sort_unstable();
        let excused: Vec<_> = verdict.limits.keys().map(|&(limit, _)| limit).collect();
        assert_eq!((&found[..], &excused[..]), (violations, limits));
    }
}

fn history() -> History {
    History::default()
}

#[test]
fn bodies_that_take_turns_are_clean() {
    history().exclusive(1, 1, &[0, 10]).exclusive(2, 2, &[11, 20]).shows(&[], &[]);
}

#[test]
fn a_write_after_the_next_holder_began_is_an_overlap_and_is_fenced_off() {
    let overlapping = history().exclusive(1, 1, &[0, 30]).exclusive(2, 2, &[20]);
    assert_eq!(overlapping.clone().verdict().refused_writes, 1);
    overlapping.shows(&[Overlap], &[]);
}

#[test]
fn readers_may_overlap_each_other_but_not_a_writer() {
    let readers = history().body(1, Style::Shared, 2, &[0, 30]).body(2, Style::Shared, 1, &[10, 15]);
    readers.clone().shows(&[], &[]);
    readers.exclusive(3, 3, &[20]).shows(&[Overlap], &[]);
}

#[test]
fn a_semaphore_admits_its_permits_and_no_more() {
    let full = history().body(1, Style::Permits, 1, &[0, 30]).body(2, Style::Permits, 2, &[10, 30]);
    full.clone().shows(&[], &[]);
    full.body(3, Style::Permits, 3, &[20]).shows(&[Overlap], &[]);
}

#[test]
fn one_paused_holder_excuses_one_permit_too_many() {
    let paused = history().body(1, Style::Permits, 1, &[0]).write(1, 1, 5, 2000);
    let full = paused.body(2, Style::Permits, 2, &[1500, 1900]).body(3, Style::Permits, 3, &[1600, 1900]);
    full.clone().shows(&[], &[WriteInFlight]);
    full.body(4, Style::Permits, 4, &[1700]).shows(&[Overlap], &[WriteInFlight]);
}

#[test]
fn a_freeze_excuses_only_the_write_that_was_already_checked() {
    let frozen = history().exclusive(1, 1, &[0]).worker(1, WorkerFault::Freeze, 10, 2000).exclusive(2, 2, &[1500]);
    frozen.clone().write(1, 1, 9, 2001).returned(1, 2002, Outcome::Lost).shows(&[], &[WriteInFlight]);
    frozen.clone().write(1, 1, 2001, 2001).returned(1, 2002, Outcome::Lost).shows(&[Overlap], &[]);
    frozen.write(1, 1, 9, 2001).returned(1, 2002, Outcome::Ok).shows(&[Overlap], &[]);
}

#[test]
fn a_pause_within_the_drift_margin_excuses_nothing() {
    history().exclusive(1, 1, &[0]).write(1, 1, 18, 22).exclusive(2, 2, &[20]).shows(&[Overlap], &[]);
}

#[test]
fn no_loss_of_data_excuses_an_overlap_or_a_token_out_of_order() {
    use ServerFault::*;
    for fault in [Crash, Restore, Flush, Evict, KillPrimary, StrandPrimary, PromoteLaggard, Partition] {
        let evicted = Event::Evicted { key: KEY, after: ms(100) };
        let lost = history().server(fault, 100, 2000).forgot(120, None).at(120, evicted);
        lost.clone().exclusive(1, 1, &[0, 200]).exclusive(2, 2, &[130]).shows(&[Overlap], &[]);
        lost.exclusive(1, 2, &[130]).exclusive(2, 1, &[200]).shows(&[TokenOutOfOrder], &[]);
    }
}

#[test]
fn a_body_that_asks_its_lease_has_no_excuse_of_its_own() {
    for style in [Style::Guard, Style::Blocking, Style::FinishOnLoss] {
        history().body(1, style, 1, &[0, 200]).forgot(120, None).exclusive(2, 2, &[130]).shows(&[Overlap], &[]);
    }
}

#[test]
fn a_token_that_falls_repeats_or_changes_is_out_of_order_even_across_a_restart() {
    let first = history().exclusive(1, 5, &[0]).server(ServerFault::Crash, 100, 120);
    first.clone().exclusive(2, 4, &[500]).shows(&[TokenOutOfOrder], &[]);
    first.clone().exclusive(2, 5, &[500]).shows(&[TokenOutOfOrder], &[]);
    first.clone().body(2, Style::Shared, 4, &[500]).shows(&[TokenOutOfOrder], &[]);
    first.write(1, 6, 10, 10).shows(&[TokenOutOfOrder], &[]);
}

#[test]
fn a_holder_paused_before_its_first_write_may_show_an_old_token() {
    history().called(1, 0).write(1, 1, 5, 2000).exclusive(2, 2, &[1500]).shows(&[], &[WriteInFlight]);
}

#[test]
fn a_late_write_is_refused_unless_the_tokens_fail_to_fence_it() {
    let late = |next_token| {
        let bodies = history().exclusive(1, 5, &[0]).exclusive(2, next_token, &[500]);
        bodies.at(600, Event::WroteLate { call: id(1), key: KEY })
    };
    assert_eq!(late(6).verdict().refused_writes, 1);
    late(6).shows(&[], &[]);
    late(5).shows(&[TokenOutOfOrder, StaleWriteAccepted], &[]);
    late(4).shows(&[TokenOutOfOrder, StaleWriteAccepted], &[]);
}

#[test]
fn a_once_body_runs_again_only_after_its_window_or_its_failure() {
    history().once(1, 1, 0).once(2, 2, 1900).shows(&[RepeatedOnce], &[]);
    history().once(1, 1, 0).once(2, 2, 2000).shows(&[], &[]);
    history().body(1, Style::Once, 1, &[0]).once(2, 2, 10).shows(&[], &[]);
}

#[test]
fn a_death_excuses_a_repeat_only_before_the_marker_and_after_the_lease() {
    let killed = history().once(1, 1, 0).worker(1, WorkerFault::Kill, 5, 6);
    killed.clone().once(2, 2, 1100).shows(&[], &[MarkerNotWritten]);
    killed.clone().once(2, 2, 500).shows(&[RepeatedOnce], &[]);
    killed.returned(1, 2, Outcome::Ok).once(2, 2, 1100).shows(&[RepeatedOnce], &[]);
}

#[test]
fn a_partition_of_another_shard_excuses_a_repeat_only_for_the_worker_that_it_strands() {
    let cut_off = history().once(1, 1, 0).fault(Fault::Server(Shard(1), ServerFault::Partition), 5, 1050);
    let stranded = |worker| cut_off.clone().at(6, Event::Stranded(Worker(worker))).once(2, 2, 1100);
    stranded(1).shows(&[], &[MarkerNotWritten]);
    stranded(2).shows(&[RepeatedOnce], &[]);
}

#[test]
fn a_stall_excuses_a_repeat_only_if_the_call_outlasted_its_lease() {
    let repeated = history().once(1, 1, 0).once(2, 2, 1100);
    repeated.clone().returned(1, 1200, Outcome::Lost).shows(&[], &[MarkerNotWritten]);
    repeated.returned(1, 900, Outcome::Ok).shows(&[RepeatedOnce], &[]);
}

#[test]
fn a_marker_is_lost_only_if_the_server_went_back_to_before_it() {
    let repeated = history().once(1, 1, 100).returned(1, 102, Outcome::Ok).once(2, 2, 1900);
    repeated.clone().server(ServerFault::Crash, 150, 200).shows(&[RepeatedOnce], &[]);
    repeated.clone().forgot(200, Some(150)).shows(&[RepeatedOnce], &[]);
    repeated.clone().forgot(200, Some(90)).shows(&[], &[RecordLost]);
    repeated.forgot(200, None).shows(&[], &[RecordLost]);
}

#[test]
fn a_loss_excuses_no_marker_on_another_shard_or_at_another_time() {
    let repeated = history().once(1, 1, 2000).returned(1, 2002, Outcome::Ok).once(2, 2, 3000);
    repeated.clone().forgot(400, None).shows(&[RepeatedOnce], &[]);
    repeated.clone().forgot(3100, None).shows(&[RepeatedOnce], &[]);
    // The first body may have been granted by the old primary.
    repeated.clone().forgot(600, None).shows(&[], &[RecordLost]);
    let elsewhere = repeated.at(0, Event::Placed { group: KEY.group(), shard: Shard(1) });
    elsewhere.forgot(2500, None).shows(&[RepeatedOnce], &[]);
}

#[test]
fn an_eviction_excuses_only_the_key_that_was_evicted() {
    let repeated = history().once(1, 1, 100).returned(1, 102, Outcome::Ok).once(2, 2, 1900);
    let evicted = |key, at| repeated.clone().at(at, Event::Evicted { key, after: ms(at - 20) });
    evicted(KEY, 500).shows(&[], &[RecordLost]);
    evicted(KEY, 50).shows(&[RepeatedOnce], &[]);
    evicted(Key { index: 6, ..KEY }, 500).shows(&[RepeatedOnce], &[]);
}

#[test]
fn only_once_may_be_refused_and_only_while_the_server_evicts() {
    let evicting = history().server(ServerFault::Evict, 100, 500);
    let refused = |at| evicting.clone().called(1, at).returned(1, at + 1, Outcome::Invalid);
    refused(200).shows(&[], &[ServerEvicts]);
    refused(50).shows(&[WorkerFailed], &[]);
    refused(2100).shows(&[WorkerFailed], &[]);
    evicting.exclusive(1, 1, &[200]).returned(1, 201, Outcome::Invalid).shows(&[WorkerFailed], &[]);
}

#[test]
fn done_needs_a_body_that_finished() {
    for outcome in [Outcome::AlreadyDone, Outcome::Replayed(id(1))] {
        let asked = history().called(2, 10).returned(2, 11, outcome);
        asked.clone().once(1, 1, 0).shows(&[], &[]);
        asked.body(1, Style::Once, 1, &[0]).shows(&[DoneWithoutWork], &[]);
    }
}

#[test]
fn min_hold_and_max_hold_bound_a_hold() {
    let held = history().body(1, Style::MinHold, 1, &[0]).worker(1, WorkerFault::Kill, 5, 6);
    held.clone().exclusive(2, 800_000, &[800]).shows(&[MinHoldCutShort], &[]);
    held.clone().forgot(100, None).exclusive(2, 800_000, &[800]).shows(&[], &[RecordLost]);
    held.exclusive(2, 900_000, &[850]).shows(&[], &[]);
    history().body(1, Style::MaxHold, 1, &[0, 250]).shows(&[], &[]);
    history().body(1, Style::MaxHold, 1, &[0, 251]).shows(&[MaxHoldExceeded], &[]);
}

#[test]
fn a_lock_is_left_behind_unless_its_worker_died_owing_the_release() {
    let left = history().exclusive(1, 1, &[100]).at(9000, Event::LeftBehind(KEY));
    left.clone().shows(&[LockLeftBehind], &[]);
    left.clone().worker(1, WorkerFault::Kill, 101, 102).shows(&[], &[HolderDied]);
    left.clone().worker(2, WorkerFault::Kill, 101, 102).shows(&[LockLeftBehind], &[]);
    left.clone().worker(1, WorkerFault::Shutdown, 101, 102).shows(&[LockLeftBehind], &[]);

    let killed_later = left.returned(1, 110, Outcome::Ok).worker(1, WorkerFault::Kill, 2000, 2001);
    killed_later.clone().shows(&[LockLeftBehind], &[]);
    killed_later.clone().server(ServerFault::Silence, 105, 300).shows(&[LockLeftBehind], &[]);
    killed_later.clone().server(ServerFault::Silence, 105, 1900).shows(&[], &[HolderDied]);

    let another_shard_cut_off = killed_later.fault(Fault::Server(Shard(1), ServerFault::Partition), 105, 1900);
    another_shard_cut_off.clone().at(106, Event::Stranded(Worker(2))).shows(&[LockLeftBehind], &[]);
    another_shard_cut_off.at(106, Event::Stranded(Worker(1))).shows(&[], &[HolderDied]);
}

#[test]
fn a_release_is_lost_only_by_a_server_that_may_have_kept_its_grant() {
    let left = history().success(1, 1000).at(9000, Event::LeftBehind(KEY));
    left.clone().forgot(2000, Some(1005)).shows(&[], &[ReleaseLost]);
    left.clone().forgot(2000, Some(1900)).shows(&[LockLeftBehind], &[]);
    left.clone().forgot(2000, None).shows(&[LockLeftBehind], &[]);
    left.forgot(900, Some(880)).shows(&[LockLeftBehind], &[]);
}

#[test]
fn recovery_runs_from_the_promotion_to_the_first_success_that_the_old_primary_cannot_have_served() {
    let promoted = history().promoted(1000).success(1, 2400);
    let failed = promoted.exclusive(2, 2, &[2700]).returned(2, 2701, Outcome::Lost);
    failed.clone().shows(&[NoRecovery], &[]);
    let recovery = failed.success(3, 2800).verdict().recoveries[0];
    assert_eq!((recovery.time, recovery.aftermath), (ms(1830), Aftermath::Calm));
}

#[test]
fn another_fault_sets_a_recovery_apart_and_gives_it_time() {
    let slow = history().promoted(1000).success(1, 7000);
    slow.clone().shows(&[NoRecovery], &[]);
    slow.clone().server(ServerFault::Freeze, 6500, 6600).shows(&[NoRecovery], &[]);
    slow.clone().fault(Fault::Server(Shard(1), ServerFault::Freeze), 1500, 3000).shows(&[NoRecovery], &[]);
    let struck_again = slow.server(ServerFault::Freeze, 1500, 3000);
    assert_eq!(struck_again.clone().verdict().recoveries[0].aftermath, Aftermath::AnotherFault);
    struck_again.shows(&[], &[]);
}

#[test]
fn calls_must_succeed_while_the_replicas_are_stopped() {
    let stopped = history().server(ServerFault::StopReplicas, 1000, 6000).success(1, 1100).success(3, 5000);
    stopped.clone().shows(&[NeedsReplica], &[]);
    stopped.success(2, 3000).shows(&[], &[]);
}
