//! The seeds that every change must pass.

use std::process::Command;
use std::thread;

use lock_simulation::{OnFailure, Run, sweep};

/// So many seeds must reach each style, fault and outcome.
const FEWEST_SEEDS: u64 = 10;

#[test]
fn a_thousand_seeds_pass_and_reach_every_fault_and_outcome() {
    let tally = sweep(0..1000, OnFailure::Stop);
    if let Some(report) = tally.failure() {
        panic!("\n{report}");
    }
    let rare: Vec<_> = tally.coverage().filter(|(_, seeds)| *seeds < FEWEST_SEEDS).collect();
    assert!(rare.is_empty(), "too few seeds reach {rare:?}");
}

#[test]
fn a_seed_gives_the_same_trace_on_any_thread_and_after_any_other() {
    let trace = |seed| Run::traced(seed).trace();
    let backwards = thread::spawn(move || (0..20).rev().map(trace).collect::<Vec<_>>());
    let forwards: Vec<_> = (0..20).map(trace).collect();
    for (seed, (one, other)) in forwards.iter().zip(backwards.join().unwrap().iter().rev()).enumerate() {
        assert!(one == other, "seed {seed} gave two traces");
    }
}

#[test]
fn the_command_replays_the_same_trace_in_another_process() {
    for seed in 20..25 {
        let mut command = Command::new(env!("CARGO_BIN_EXE_lock-simulation"));
        let output = command.args(["--seed", &seed.to_string()]).output().unwrap();
        assert!(output.stdout.starts_with(Run::traced(seed).trace().as_bytes()), "seed {seed} gave two traces");
    }
}
