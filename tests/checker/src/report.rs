//! Prints what the checker found.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::check::{Span, Verdict, Violation};
use crate::event::{Event, Fault, Outcome, Record, Time};

const SHOWN_OF_EACH_ANOMALY: usize = 2;
/// How far around a violation faults are shown, and other calls' first and last writes.
const FAULT_CONTEXT: Duration = Duration::from_secs(4);
const KEY_CONTEXT: Duration = Duration::from_millis(100);
const MOST_LINES: usize = 80;
const SLOW_RECOVERY: Duration = Duration::from_millis(500);

fn tally(names: impl IntoIterator<Item = (String, usize)>) -> String {
    let mut counts = BTreeMap::<_, usize>::new();
    for (name, count) in names {
        *counts.entry(name).or_default() += count;
    }
    let parts: Vec<_> = counts.iter().map(|(name, count)| format!("{name} {count}")).collect();
    let total = counts.values().sum::<usize>();
    if parts.is_empty() { "0".to_owned() } else { format!("{total} ({})", parts.join(", ")) }
}

fn name(fault: Fault) -> String {
    match fault {
        Fault::Worker(_, fault) => format!("worker {fault:?}"),
        Fault::Server(_, fault) => format!("server {fault:?}"),
    }
}

pub fn summary(verdict: &Verdict) {
    let mut outcomes = BTreeMap::<_, usize>::new();
    for outcome in &verdict.outcomes {
        let name = if matches!(outcome, Outcome::Replayed(_)) { "Replayed".to_owned() } else { format!("{outcome:?}") };
        *outcomes.entry(name).or_default() += 1;
    }
    let bodies = verdict.bodies.iter().map(|(style, &count)| (format!("{style:?}"), count));
    let limits = verdict.limits.iter().map(|((limit, anomaly), &count)| (format!("{anomaly:?} by {limit:?}"), count));
    println!("  calls:             {}", tally(outcomes));
    println!("  critical sections: {}", tally(bodies));
    println!("  faults:            {}", tally(verdict.faults.iter().map(|&fault| (name(fault), 1))));
    println!("  writes fenced off: {}", verdict.refused_writes);
    println!("  known limits:      {}", tally(limits));
    spread("after promotion:", verdict.recoveries.iter().map(|recovery| recovery.since_promotion));
    spread("after Sentinel:", verdict.recoveries.iter().filter_map(|recovery| recovery.since_announcement));
    let slow = verdict.recoveries.iter().filter(|recovery| recovery.since_promotion > SLOW_RECOVERY);
    println!(
        "  over 0.5 s:        {}",
        tally(slow.map(|recovery| (recovery.cause.map_or("no fault".to_owned(), |cause| format!("{cause:?}")), 1)))
    );
    let violations = verdict.violations.iter().map(|violation| (format!("{:?}", violation.anomaly), 1));
    println!("  violations:        {}", tally(violations));
}

fn spread(label: &str, times: impl Iterator<Item = Duration>) {
    let mut millis: Vec<_> = times.map(|time| time.as_millis()).collect();
    millis.sort_unstable();
    if let Some(worst) = millis.last() {
        let (count, median) = (millis.len(), millis[millis.len() / 2]);
        let slow = millis.iter().filter(|&&time| time > 1000).count();
        println!("  {label:18} success in {median} ms (median), {worst} ms (worst); {slow} of {count} over 1 s");
    }
}

pub fn violations(verdict: &Verdict, history: &[Record]) {
    let mut shown = BTreeMap::<_, usize>::new();
    for violation in &verdict.violations {
        let count = shown.entry(violation.anomaly).or_default();
        *count += 1;
        if *count <= SHOWN_OF_EACH_ANOMALY {
            explain(violation, history);
        }
    }
}

/// Prints the events of its calls, and those near it on its key and among the faults.
fn explain(violation: &Violation, history: &[Record]) {
    let Violation { anomaly, key, calls, span } = violation;
    let near = |at: Time, margin| span.extended(margin).meets(Span { from: at, until: at + margin });
    let mut events: Vec<_> = history
        .iter()
        .filter(|record| match record.event {
            Event::Wrote { call, key: written, .. } | Event::WroteLate { call, key: written } => {
                Some(written) == *key && (calls.contains(&call) || near(record.at, KEY_CONTEXT))
            }
            Event::Called { call, .. }
            | Event::Finished { call, .. }
            | Event::Returned { call, .. }
            | Event::SiblingsOverlapped { call } => calls.contains(&call),
            Event::Placed { group, .. } => key.is_some_and(|key| key.group() == group) && record.at < span.until,
            Event::LeftBehind(left) => Some(left) == *key,
            _ => near(record.at, FAULT_CONTEXT),
        })
        .collect();
    events.sort_by_key(|record| record.at);
    let writer = |record: &Record| if let Event::Wrote { call, .. } = record.event { Some(call) } else { None };
    let runs = events.chunk_by(|a, b| writer(a).is_some() && writer(a) == writer(b));
    let ends_of_runs = runs.flat_map(|run| run.first().into_iter().chain(run[1..].last()));

    let seconds = |at: Time| at.saturating_sub(history[0].at).as_secs_f64();
    let subject = key.map(|key| format!(" on {key}, calls {calls:?}")).unwrap_or_default();
    println!("\n  {anomaly:?}{subject}, at {:.4} s:", seconds(span.until));
    for record in ends_of_runs.take(MOST_LINES) {
        let text = match record.event {
            Event::Wrote { call, token, checked_after, .. } => {
                format!("Wrote {{ call: {call:?}, token: {token}, checked_after: {:.4} }}", seconds(checked_after))
            }
            Event::Promoted { shard, after } => format!("Promoted {{ {shard:?}, after: {:.4} }}", seconds(after)),
            Event::Announced { port, after } => format!("Announced {{ port: {port}, after: {:.4} }}", seconds(after)),
            event => format!("{event:?}"),
        };
        println!("    {:9.4}  {text}", seconds(record.at));
    }
}
