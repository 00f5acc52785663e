//! The fenced resource. The history is its log: each key takes a write unless it has already
//! taken one with a higher token.

use std::collections::HashMap;

use super::calls::{Section, Sections};
use super::limits::excuse_write;
use super::{Anomaly, Checker};
use crate::event::{Event, Mode, Record};

struct Register<'a> {
    highest_token: i64,
    /// The last to begin of the holders that have reached it.
    newest: &'a Section<'a>,
}

impl Checker<'_> {
    /// A write is stale if a holder that began later has already reached the resource.
    pub fn check_resource(&mut self, history: &[Record], sections: &Sections<'_>) {
        let writers = sections.values().flatten().filter(|section| section.call.style.mode() == Mode::Exclusive);
        let writers: HashMap<_, _> = writers.map(|section| ((section.call.id, section.key), section)).collect();
        let mut registers = HashMap::new();
        for record in history {
            let (Event::Wrote { call, key, .. } | Event::WroteLate { call, key }) = record.event else { continue };
            let Some(&writer) = writers.get(&(call, key)) else { continue };
            let register = registers.entry(key).or_insert(Register { highest_token: writer.token, newest: writer });
            let newest = register.newest;
            if newest.first.at <= writer.first.at {
                register.newest = writer;
            }
            if writer.token < register.highest_token {
                self.verdict.refused_writes += 1;
                continue;
            }
            register.highest_token = writer.token;
            if writer.first.at < newest.first.at {
                // Unless the one that began later is the stale one, which the resource has refused.
                let was_refused = newest.token < writer.token;
                if !was_refused || excuse_write(newest, newest.first, writer).is_none() {
                    self.found_between(Anomaly::StaleWriteAccepted, None, writer, newest);
                }
            }
        }
    }
}
