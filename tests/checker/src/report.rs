//! Prints what the checker found.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::check::{Aftermath, Span, Verdict, Violation};
use crate::event::{Event, Fault, Outcome, Record, Time};

const SHOWN_OF_EACH_ANOMALY: usize = 2;
/// How far around a violation faults are shown, and other calls' first and last writes.
const FAULT_CONTEXT: Duration = Duration::from_secs(4);
const KEY_CONTEXT: Duration = Duration::from_millis(100);
const MOST_LINES: usize = 80;
const RECOVERY_TARGET: Duration = Duration::from_millis(2500);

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
    println!("  locks evicted:     {}", verdict.evictions);
    println!("  known limits:      {}", tally(limits));
    recoveries("recovery:", verdict, Aftermath::Calm);
    recoveries("  if struck again:", verdict, Aftermath::AnotherFault);
    let violations = verdict.violations.iter().map(|violation| (format!("{:?}", violation.anomaly), 1));
    println!("  violations:        {}", tally(violations));
}

fn recoveries(label: &str, verdict: &Verdict, aftermath: Aftermath) {
    let mut recoveries: Vec<_> = verdict.recoveries.iter().filter(|it| it.aftermath == aftermath).collect();
    recoveries.sort_unstable_by_key(|recovery| recovery.time);
    let Some(last) = recoveries.len().checked_sub(1) else { return };
    let [best, median, ninetieth, worst] =
        [0, 50, 90, 100].map(|percent| recoveries[(last * percent).div_ceil(100)].time.as_millis());
    let slow = recoveries.iter().filter(|recovery| recovery.time > RECOVERY_TARGET);
    let causes = slow.map(|recovery| (recovery.cause.map_or("no fault".to_owned(), |cause| format!("{cause:?}")), 1));
    println!(
        "  {label:18} {} promotions; best {best}, median {median}, 90% {ninetieth}, worst {worst} ms; over {:?}: {}",
        recoveries.len(),
        RECOVERY_TARGET,
        tally(causes)
    );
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
            Event::Evicted { key: evicted, .. } => Some(evicted) == *key && near(record.at, FAULT_CONTEXT),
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
            Event::Promoted { shard, port, after } => {
                format!("Promoted {{ {shard:?}, port: {port}, after: {:.4} }}", seconds(after))
            }
            Event::Forgot { shard, kept_until, after } => {
                let kept_until = kept_until.map(seconds);
                format!("Forgot {{ {shard:?}, kept_until: {kept_until:.4?}, after: {:.4} }}", seconds(after))
            }
            Event::Evicted { key, after } => format!("Evicted {{ {key}, after: {:.4} }}", seconds(after)),
            event => format!("{event:?}"),
        };
        println!("    {:9.4}  {text}", seconds(record.at));
    }
}
