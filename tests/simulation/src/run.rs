//! One seed, from its scenario to its findings.

use std::collections::BTreeSet;
use std::fmt::{self, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use fastrand::Rng;
use lock_checker::check::{Anomaly, Span};
use lock_checker::event::{ONCE_WINDOW, Time};

use crate::cast::Ending;
use crate::check::{Breach, Finding, Verdict, check};
use crate::coverage::{self, Feature};
use crate::scenario::{Family, Scenario};
use crate::trace::{Line, Trace};
use crate::world::World;

/// A failure shows the trace from this long before its finding,
const LEAD_IN: Duration = Duration::from_secs(1);
/// and at most this many lines before it and after its start.
const LINES_EACH_SIDE: usize = 70;
const FINDINGS_SHOWN: usize = 8;

/// What a seed gave.
pub struct Run {
    /// Its family.
    pub family: Family,
    /// The seed.
    pub seed: u64,
    /// The gravest first. Empty if the seed passed.
    pub findings: Vec<Finding>,
    pub(crate) features: BTreeSet<Feature>,
    scenario: String,
    lines: Vec<Line>,
}

impl Run {
    /// Runs a seed without keeping its trace.
    pub fn quiet(family: Family, seed: u64) -> Self {
        Self::new(family, seed, Trace::Off)
    }

    /// Runs a seed and keeps its trace.
    pub fn traced(family: Family, seed: u64) -> Self {
        Self::new(family, seed, Trace::On(Default::default()))
    }

    fn new(family: Family, seed: u64, trace: Trace) -> Self {
        let mut random = Rng::with_seed(seed);
        // For the library's jitter.
        fastrand::seed(random.u64(..));
        let world = World::begin(Scenario::new(family, &mut random), trace, random);
        let played = catch_unwind(AssertUnwindSafe(|| play(&world)));
        let Verdict { mut findings, limits } = played.unwrap_or_else(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            only(at_the_end(&world, Breach::Panic, text.unwrap_or_default().to_owned()))
        });
        findings.sort_by_key(|finding| (finding.breach, finding.span.from));
        let mut features = coverage::of(&world.scenario, &world.history.borrow());
        features.extend(limits.into_iter().map(Feature::Limit));
        let lines = world.trace.take();
        world.dismiss();
        world.end();
        Self { family, seed, findings, features, scenario: format!("{:?}", world.scenario), lines }
    }

    /// The scenario, and every line of the trace.
    pub fn trace(&self) -> String {
        format!("{}\n{}", self.scenario, text(&self.lines))
    }

    /// What it found and how to see that again, unless it passed.
    pub fn failure(&self) -> Option<String> {
        let findings: String = self.findings.iter().take(FINDINGS_SHOWN).map(|it| format!("  {it}\n")).collect();
        let family = format!("{:?}", self.family).to_lowercase();
        let command = format!("cargo run -p lock-simulation -- --family {family} --seed {}", self.seed);
        (!findings.is_empty()).then(|| format!("Seed {} FAILED.\n{findings}For its whole trace: {command}", self.seed))
    }

    /// The part of the trace around the start of the first finding.
    pub fn excerpt(&self) -> String {
        let Some(Finding { span, .. }) = self.findings.first() else { return String::new() };
        let index = |time| self.lines.partition_point(|(at, _)| *at < time);
        let start = index(span.from);
        let first = index(span.from.saturating_sub(LEAD_IN)).max(start.saturating_sub(LINES_EACH_SIDE));
        let last = index(span.until.saturating_add(Duration::from_millis(1))).min(start + LINES_EACH_SIDE);
        format!("{}\n{}", self.scenario, text(&self.lines[first..last]))
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { breach, span, text } = self;
        write!(
            formatter,
            "{breach:?} from {:.4} s to {:.4} s: {text}",
            span.from.as_secs_f64(),
            span.until.as_secs_f64()
        )
    }
}

fn text(lines: &[Line]) -> String {
    lines.iter().fold(String::new(), |mut text, (at, line)| {
        let _ = writeln!(text, "{:10.6}  {line}", at.as_secs_f64());
        text
    })
}

fn at_the_end(world: &World, breach: Breach, text: String) -> Finding {
    let now = world.timers.now();
    Finding { breach, span: Span { from: now, until: now }, text }
}

fn only(finding: Finding) -> Verdict {
    Verdict { findings: vec![finding], ..Verdict::default() }
}

fn play(world: &World) -> Verdict {
    let ending = world.play();
    let history = world.history.borrow();
    let mut findings = match ending {
        Ending::Clean => Vec::new(),
        Ending::LeftRunning(what) => vec![at_the_end(world, Breach::LeftRunning, what)],
        // The other rules take every call to have ended.
        Ending::Hung => {
            let hung = history.calls.iter().filter(|call| call.returned == Time::MAX);
            let stuck = hung.min_by_key(|call| (call.body().is_none(), call.called));
            let Some(call) = stuck else { return only(at_the_end(world, Breach::Hang, "an operator hung".to_owned())) };
            let span = Span { from: call.writes.last().copied().unwrap_or(call.called), until: world.timers.now() };
            let stage = if call.body().is_some() { "after its body had started" } else { "while it waited" };
            return only(Finding { breach: Breach::Hang, span, text: format!("call {:?} hung {stage}", call.id) });
        }
    };
    let lasting = world.network.borrow_mut().fleet.lasting(world.scenario.longest_ttl() + ONCE_WINDOW);
    if !lasting.is_empty() {
        findings.push(at_the_end(world, Breach::Safety(Anomaly::LockLeftBehind), format!("{lasting:?}")));
    }
    let mut verdict = check(&world.scenario, &history);
    verdict.findings.extend(findings);
    verdict
}
