//! Arithmetic on stretches of time.

use std::time::Duration;

use lock_checker::check::Span;
use lock_checker::event::Time;

pub fn instant(at: Time) -> Span {
    Span { from: at, until: at }
}

pub fn length(span: Span) -> Duration {
    span.until.saturating_sub(span.from)
}

pub fn common(one: Span, other: Span) -> Option<Span> {
    one.meets(other).then(|| Span { from: one.from.max(other.from), until: one.until.min(other.until) })
}

pub fn any_meets(spans: &[Span], span: Span) -> bool {
    spans.iter().any(|other| other.meets(span))
}

/// In order, with those that meet joined.
pub fn merged(spans: impl IntoIterator<Item = Span>) -> Vec<Span> {
    let mut spans: Vec<_> = spans.into_iter().collect();
    spans.sort_unstable_by_key(|span| span.from);
    spans.dedup_by(|later, earlier| {
        let joins = later.from <= earlier.until;
        if joins {
            earlier.until = earlier.until.max(later.until);
        }
        joins
    });
    spans
}

/// The time that is in both lists.
pub fn shared(some: &[Span], others: &[Span]) -> Vec<Span> {
    some.iter().flat_map(|&one| others.iter().filter_map(move |&other| common(one, other))).collect()
}

/// The parts of `whole` that nothing in `cover` covers.
pub fn gaps(whole: Span, cover: impl IntoIterator<Item = Span>) -> Vec<Span> {
    let mut gaps = Vec::new();
    let mut from = whole.from;
    for span in merged(cover.into_iter().filter(|span| span.meets(whole))) {
        gaps.push(Span { from, until: span.from });
        from = span.until;
    }
    gaps.push(Span { from, until: whole.until });
    gaps.retain(|gap| gap.from < gap.until);
    gaps
}
