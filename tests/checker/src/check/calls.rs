//! A history, gathered into calls and their critical sections.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use crate::event::{CallId, Event, Outcome, Record, Style, Time, Worker};
use crate::key::Key;

pub struct Call {
    pub id: CallId,
    pub worker: Worker,
    pub key: Key,
    pub style: Style,
    pub called_at: Time,
    /// For a `once` body that succeeded: when, and how much of its lease was left.
    pub finished: Option<(Time, Duration)>,
    /// `None` if its worker died first.
    pub returned: Option<(Time, Outcome)>,
}

impl Call {
    pub fn outcome(&self) -> Option<Outcome> {
        self.returned.map(|(_, outcome)| outcome)
    }

    /// When it returned, if it waited for its release.
    pub fn settled_at(&self) -> Option<Time> {
        self.returned.filter(|(_, outcome)| *outcome != Outcome::Dropped).map(|(at, _)| at)
    }
}

/// One use of the resource. The lease was found good at some moment between the two times.
#[derive(Clone, Copy)]
pub struct Write {
    pub checked_after: Time,
    pub at: Time,
}

/// A body's time under one key, from its first write to its last. What a body does not do
/// while it is paused or frozen harms nobody.
pub struct Section<'a> {
    pub call: &'a Call,
    pub key: Key,
    pub token: i64,
    pub first: Write,
    pub last: Write,
    /// Some write had another token than the first.
    pub token_changed: bool,
}

pub type Calls = BTreeMap<CallId, Call>;
/// Each key's sections, in the order of their first writes.
pub type Sections<'a> = BTreeMap<Key, Vec<Section<'a>>>;

pub fn calls(history: &[Record]) -> Calls {
    let mut calls = Calls::new();
    for &Record { at, event } in history {
        match event {
            Event::Called { call: id, worker, key, style, .. } => {
                calls.insert(id, Call { id, worker, key, style, called_at: at, finished: None, returned: None });
            }
            Event::Finished { call, lease_left } => made(&mut calls, call).finished = Some((at, lease_left)),
            Event::Returned { call, outcome } => made(&mut calls, call).returned = Some((at, outcome)),
            _ => {}
        }
    }
    calls
}

fn made(calls: &mut Calls, id: CallId) -> &mut Call {
    calls.get_mut(&id).expect("a call is recorded before what it does")
}

pub fn sections<'a>(history: &[Record], calls: &'a Calls) -> Sections<'a> {
    let mut found = HashMap::new();
    for &Record { at, event } in history {
        if let Event::Wrote { call, key, token, checked_after } = event {
            let write = Write { checked_after, at };
            let new = || Section { call: &calls[&call], key, token, first: write, last: write, token_changed: false };
            let section = found.entry((call, key)).or_insert_with(new);
            section.last = write;
            section.token_changed |= token != section.token;
        }
    }
    let mut sections = Sections::new();
    for section in found.into_values() {
        sections.entry(section.key).or_default().push(section);
    }
    sections.values_mut().for_each(|sections| sections.sort_unstable_by_key(|section| section.first.at));
    sections
}
