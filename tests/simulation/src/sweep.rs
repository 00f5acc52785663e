//! Many seeds, on every core.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::ops::Range;
use std::sync::Mutex;
use std::thread;

use crate::check::{Breach, Limit};
use crate::coverage::{self, Feature};
use crate::run::Run;
use crate::scenario::Family;

const SEEDS_SHOWN: usize = 12;

/// What a sweep does when a seed fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum OnFailure {
    /// Start no more seeds
    Stop,
    /// Go on, and count the seeds that break each rule
    Count,
}

/// What the seeds of a sweep gave.
#[derive(Default)]
pub struct Tally {
    family: Family,
    failures: BTreeMap<Breach, BTreeSet<u64>>,
    /// How many seeds reached each.
    features: BTreeMap<Feature, u64>,
}

/// Runs the seeds.
pub fn sweep(family: Family, seeds: Range<u64>, on_failure: OnFailure) -> Tally {
    let shared = Mutex::new((seeds, Tally { family, ..Tally::default() }));
    let lock = || shared.lock().expect("no thread panics with the tally");
    let next_seed = || lock().0.next();
    let work = || {
        while let Some(seed) = next_seed() {
            let run = Run::quiet(family, seed);
            let (remaining, tally) = &mut *lock();
            tally.add(&run);
            if on_failure == OnFailure::Stop && !run.findings.is_empty() {
                *remaining = 0..0;
            }
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
    });
    std::mem::take(&mut lock().1)
}

impl Tally {
    fn add(&mut self, run: &Run) {
        for &feature in &run.features {
            *self.features.entry(feature).or_default() += 1;
        }
        for finding in &run.findings {
            self.failures.entry(finding.breach).or_default().insert(run.seed);
        }
    }

    /// The first seed that failed with part of its trace, and the seeds that broke each rule.
    pub fn failure(&self) -> Option<String> {
        let failed: BTreeSet<_> = self.failures.values().flatten().collect();
        let run = Run::traced(self.family, **failed.first()?);
        let mut text = format!("{}\n{}\n\nSeeds that failed: {}", run.excerpt(), run.failure()?, failed.len());
        for (breach, seeds) in &self.failures {
            let first: Vec<_> = seeds.iter().take(SEEDS_SHOWN).collect();
            let _ = write!(text, "\n  {breach:?}: {}, starting with {first:?}", seeds.len());
        }
        Some(text)
    }

    /// Each known limit that was met, with the number of seeds that met it.
    pub fn limits(&self) -> impl Iterator<Item = (Limit, u64)> {
        self.features.iter().filter_map(|(feature, &seeds)| match feature {
            Feature::Limit(limit) => Some((*limit, seeds)),
            _ => None,
        })
    }

    /// Each style, fault and outcome, with the number of seeds that reached it.
    pub fn coverage(&self) -> impl Iterator<Item = (String, u64)> {
        coverage::all(self.family)
            .into_iter()
            .map(|feature| (format!("{feature:?}"), self.features.get(&feature).copied().unwrap_or(0)))
    }
}
