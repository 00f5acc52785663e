//! Medians over the rounds, as Markdown.

use std::time::Duration;

use crate::contender::Contender;
use crate::measure::Run;
use crate::workload::Workload;

pub const HEADER: &str = "| workload | lock | calls/s | spread | ours ÷ it | p50 wait | p99 wait | worst wait | Redis CPU/call | evenness |\n\
                          | --- | --- | --: | --: | --: | --: | --: | --: | --: | --: |";

/// Every round of every contender on one workload.
pub struct Row {
    pub workload: Workload,
    pub runs: Vec<(Contender, Vec<Run>)>,
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

pub fn rate(runs: &[Run]) -> f64 {
    median(runs.iter().map(|run| run.calls_per_second))
}

/// Compares within each round, which cancels the machine's slower spells.
fn ratio(ours: &[Run], theirs: &[Run]) -> f64 {
    median(ours.iter().zip(theirs).map(|(ours, theirs)| ours.calls_per_second / theirs.calls_per_second))
}

pub fn thousands(value: f64) -> String {
    let digits = format!("{value:.0}");
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

fn time(runs: &[Run], pick: impl Fn(&Run) -> Duration) -> String {
    match median(runs.iter().map(|run| pick(run).as_secs_f64() * 1e6)) {
        micros @ ..10.0 => format!("{micros:.2} µs"),
        micros @ ..1e3 => format!("{micros:.0} µs"),
        micros @ ..1e5 => format!("{:.1} ms", micros / 1e3),
        micros => format!("{:.0} ms", micros / 1e3),
    }
}

impl Row {
    pub fn print(&self) {
        let ours = &self.runs[0].1;
        for (index, (contender, runs)) in self.runs.iter().enumerate() {
            let rates = || runs.iter().map(|run| run.calls_per_second);
            let spread = (rates().fold(0.0, f64::max) - rates().fold(f64::MAX, f64::min)) / rate(runs) * 50.0;
            let (name, ratio) = match index {
                0 => (self.workload.name, String::new()),
                _ => ("", format!("{:.2}x", ratio(ours, runs))),
            };
            let flaw = match runs.iter().map(|run| run.overlaps).sum::<u64>() {
                0 => String::new(),
                overlaps => format!(" (**unsafe**: {overlaps} overlaps)"),
            };
            let [p50, p99, worst] = [0, 1, 2].map(|which| time(runs, |run| run.waits[which]));
            println!(
                "| {name} | {}{flaw} | {} | ±{spread:.0}% | {ratio} | {p50} | {p99} | {worst} | {} | {:.2} |",
                contender.name(),
                thousands(rate(runs)),
                time(runs, |run| run.redis_cpu_per_call),
                median(runs.iter().map(|run| run.evenness)),
            );
        }
    }
}
