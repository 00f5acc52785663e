//! Runs many seeds of the simulation, or replays one.

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;
use lock_simulation::{Family, OnFailure, Run, sweep};

/// Runs the library on simulated time under seeded faults, and checks what it does.
#[derive(Parser)]
struct Options {
    /// Which kind of seed
    #[arg(long, default_value = "server")]
    family: Family,
    /// Runs only this seed, and prints its whole trace
    #[arg(long, conflicts_with_all = ["seeds", "from", "on_failure"])]
    seed: Option<u64>,
    /// How many seeds to run
    #[arg(long, default_value_t = 1000)]
    seeds: u64,
    /// The first of them
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// What to do when a seed fails
    #[arg(long, default_value = "count")]
    on_failure: OnFailure,
}

fn main() -> ExitCode {
    let Options { family, seed, seeds, from, on_failure } = Options::parse();
    let (text, failure) = match seed {
        Some(seed) => {
            let run = Run::traced(family, seed);
            (run.trace(), run.failure())
        }
        None => {
            let tally = sweep(family, from..from.saturating_add(seeds), on_failure);
            let lines = tally.coverage().map(|(feature, seeds)| format!("{seeds:7} seeds reached {feature}\n"));
            let limits = tally.limits().map(|(limit, seeds)| format!("{seeds:7} seeds met the limit {limit:?}\n"));
            (lines.chain(limits).collect(), tally.failure())
        }
    };
    // A reader such as `head` may have gone.
    let _ = writeln!(io::stdout(), "{text}\n{}", failure.as_deref().unwrap_or("Passed."));
    if failure.is_none() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
