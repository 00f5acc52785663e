//! The fault test: workers lock while servers and networks fail, and a checker reads what
//! happened. `docs/fault-test.md` describes the method.

mod history;
mod stage;
mod worker;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use clap::{Parser, Subcommand, ValueEnum};
use lock_checker::check::{self, Anomaly, Clocks, Verdict};
use lock_checker::event::{ServerFault, Style, WorkerFault};
use lock_checker::report;

/// Runs workers under injected faults, and checks their history.
#[derive(Parser)]
struct Options {
    /// Chooses the calls and the faults. The timing is the machine's [default: random]
    #[arg(long, default_value_t = fastrand::u64(..1 << 32), hide_default_value = true)]
    seed: u64,
    /// How long faults are injected for
    #[arg(long, default_value = "40s", value_parser = humantime::parse_duration)]
    time: Duration,
    /// The deployments, which run side by side
    #[arg(long, value_delimiter = ',', default_value = "standalone,pair,trio,sentinel,cluster")]
    topology: Vec<Topology>,
    /// The faults of servers to choose from, where a deployment can have them [default: all]
    #[arg(long, value_delimiter = ',', hide_possible_values = true)]
    faults: Vec<ServerFault>,
    /// The faults of workers to choose from [default: all]
    #[arg(long, value_delimiter = ',', hide_possible_values = true)]
    worker_faults: Vec<WorkerFault>,
    /// Each worker's quick tasks, which call up to 12 times a second
    #[arg(long, default_value_t = 8)]
    tasks: u16,
    /// The lock that the workers use
    #[arg(long, default_value = "library")]
    subject: Subject,
    /// Succeed only if every topology shows all of these violations, to prove the checker
    #[arg(long, value_delimiter = ',')]
    expect: Vec<Anomaly>,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Checks again the history that a failed run has kept
    Check { history: PathBuf },
    #[command(hide = true)]
    Worker(worker::Options),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Topology {
    /// One server
    Standalone,
    /// A primary and a replica, behind a plain URL that moves
    Pair,
    /// A primary and two replicas, behind a plain URL that moves
    Trio,
    /// A primary and two replicas, under three Sentinels
    Sentinel,
    /// Three primaries with two replicas each
    Cluster,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Subject {
    /// This library, with its default settings
    Library,
    /// This library with `restart_grace=0s`
    NoGrace,
    /// `SET NX PX`, on a standalone server only
    Plain,
}

fn main() -> ExitCode {
    let options = Options::parse();
    let passed = match &options.command {
        None => run(&options),
        Some(Command::Check { history }) => judge(&options, history),
        Some(Command::Worker(worker)) => {
            worker::main(worker);
            true
        }
    };
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn run(options: &Options) -> bool {
    let Options { seed, time, .. } = options;
    println!("Injecting faults for {}, with --seed {seed}.", humantime::format_duration(*time));
    let directory = tempfile::TempDir::with_prefix("lock-faults-").expect("make a directory for the histories");
    let history = |topology: Topology| directory.path().join(format!("{topology:?}").to_lowercase());
    let completed: Vec<_> = thread::scope(|scope| {
        let start = |&topology| scope.spawn(move || stage::run(options, topology, &history(topology)));
        let runs: Vec<_> = options.topology.iter().map(start).collect();
        runs.into_iter().map(|run| run.join().is_ok()).collect()
    });
    let mut passed = true;
    for (&topology, completed) in options.topology.iter().zip(completed) {
        println!("\n{topology:?}{}", if completed { "" } else { ", which did not run to its end" });
        passed &= (history(topology).exists() && judge(options, &history(topology))) && completed;
    }
    if passed {
        println!("\nPassed, with --seed {seed}.");
    } else {
        println!("\nFAILED, with --seed {seed}. The histories are in {}.", directory.keep().display());
    }
    passed
}

fn judge(options: &Options, history: &Path) -> bool {
    let history = history::read(history);
    let verdict = check::check(&history, Clocks::Shared);
    report::summary(&verdict);
    if !options.expect.is_empty() {
        let was_found = |expected| verdict.violations.iter().any(|violation| violation.anomaly == expected);
        return none_missing("expected, but not found", options.expect.iter().filter(|&&anomaly| !was_found(anomaly)));
    }
    report::violations(&verdict, &history);
    is_thorough(&verdict) && verdict.violations.is_empty()
}

/// A run in which some kind of call never got its lock proves nothing about it.
fn is_thorough(verdict: &Verdict) -> bool {
    none_missing("never ran", Style::ALL.iter().filter(|style| !verdict.bodies.contains_key(style)))
}

fn none_missing(label: &str, missing: impl Iterator<Item = impl std::fmt::Debug>) -> bool {
    let missing: Vec<_> = missing.collect();
    if !missing.is_empty() {
        println!("  {label}: {missing:?}");
    }
    missing.is_empty()
}
