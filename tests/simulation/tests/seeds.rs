//! The seeds that every change must pass.

use std::process::Command;
use std::thread;

use lock_simulation::{Family, OnFailure, Run, sweep};

const FAMILIES: [(Family, &str); 2] = [(Family::Server, "server"), (Family::Deployment, "deployment")];
/// So many seeds must reach each style, fault, incident and outcome.
const FEWEST_SEEDS_IN_A_THOUSAND: u64 = 10;

fn pass_and_reach_everything(family: Family, seeds: u64) {
    let tally = sweep(family, 0..seeds, OnFailure::Stop);
    if let Some(report) = tally.failure() {
        panic!("\n{report}");
    }
    let rare: Vec<_> =
        tally.coverage().filter(|(_, reached)| reached * 1000 < seeds * FEWEST_SEEDS_IN_A_THOUSAND).collect();
    assert!(rare.is_empty(), "too few seeds reach {rare:?}");
}

#[test]
fn a_thousand_seeds_on_one_server_pass_and_reach_every_fault_and_outcome() {
    pass_and_reach_everything(Family::Server, 1000);
}

#[test]
fn the_first_seeds_on_deployments_pass_and_reach_every_incident() {
    pass_and_reach_everything(Family::Deployment, 250);
}

#[test]
fn a_seed_gives_the_same_trace_on_any_thread_and_after_any_other() {
    for (family, name) in FAMILIES {
        let trace = move |seed| Run::traced(family, seed).trace();
        let backwards = thread::spawn(move || (0..6).rev().map(trace).collect::<Vec<_>>());
        let forwards: Vec<_> = (0..6).map(trace).collect();
        for (seed, (one, other)) in forwards.iter().zip(backwards.join().unwrap().iter().rev()).enumerate() {
            assert!(one == other, "{name} seed {seed} gave two traces");
        }
    }
}

#[test]
fn the_command_replays_the_same_trace_in_another_process() {
    for (family, name) in FAMILIES {
        for seed in 20..22 {
            let mut command = Command::new(env!("CARGO_BIN_EXE_lock-simulation"));
            let output = command.args(["--family", name, "--seed", &seed.to_string()]).output().unwrap();
            let trace = Run::traced(family, seed).trace();
            assert!(output.stdout.starts_with(trace.as_bytes()), "{name} seed {seed} gave two traces");
        }
    }
}
