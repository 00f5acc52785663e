//! Times lock-core beside its peers, on servers that it starts, and prints Markdown tables.

mod chart;
mod contender;
mod costs;
mod measure;
mod report;
mod site;
mod workload;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Parser;

use crate::report::Row;
use crate::site::Site;
use crate::workload::Workload;

#[derive(Parser)]
#[command(about)]
struct Options {
    /// Runs only the rows whose "section/workload" contains one of these. The sections are
    /// costs, loopback, proxy, interfaces, options, cluster and replicated.
    filters: Vec<String>,
    /// How many times each lock is timed on each workload.
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// How long each of those runs is.
    #[arg(long, default_value = "500ms", value_parser = humantime::parse_duration)]
    length: Duration,
    /// Leaves out the peers, for profiling.
    #[arg(long)]
    ours_only: bool,
    /// Draws the loopback section into this SVG file.
    #[arg(long)]
    chart: Option<PathBuf>,
}

impl Options {
    fn wants(&self, section: &str, name: &str) -> bool {
        self.filters.is_empty() || self.filters.iter().any(|filter| format!("{section}/{name}").contains(filter))
    }
}

/// Each round starts with another contender, so that a drift in the machine hits all alike.
fn compare(workload: Workload, options: &Options) -> Result<Row> {
    let site = Site::start(workload.servers);
    let count = if options.ours_only { 1 } else { workload.contenders.len() };
    let mut runs: Vec<_> = workload.contenders[..count].iter().map(|contender| (*contender, Vec::new())).collect();
    for round in 0..usize::from(options.rounds) {
        for turn in 0..count {
            let (contender, runs) = &mut runs[(round + turn) % count];
            let run = measure::run(workload, *contender, &site, options.length);
            runs.push(run.with_context(|| format!("{} on \"{}\"", contender.name(), workload.name))?);
        }
    }
    Ok(Row { workload, runs })
}

fn main() -> Result<()> {
    let options = Options::parse();
    ensure!(!cfg!(debug_assertions), "build the benchmark with --release");
    let rounds = options.rounds.into();
    let costs: [(&str, &dyn Fn() -> Result<()>); 4] = [
        ("held locks", &costs::held_locks),
        ("in memory", &|| costs::in_memory(rounds)),
        ("future size", &costs::future_size),
        ("compile time", &|| costs::compile_time(rounds)),
    ];
    for (index, (_, measure)) in costs.iter().filter(|(name, _)| options.wants("costs", name)).enumerate() {
        if index == 0 {
            println!("### Costs\n\n{}", costs::HEADER);
        }
        measure()?;
    }
    for section in workload::sections() {
        let mut rows = Vec::new();
        for workload in section.workloads.into_iter().filter(|workload| options.wants(section.name, workload.name)) {
            if rows.is_empty() {
                println!("\n### {}\n\n{}", section.title, report::HEADER);
            }
            rows.push(compare(workload, &options).inspect(Row::print)?);
        }
        if let Some(path) = options.chart.as_ref().filter(|_| section.name == "loopback" && !rows.is_empty()) {
            std::fs::write(path, chart::draw(section.title, &rows)?)?;
        }
    }
    Ok(())
}
