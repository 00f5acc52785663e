//! The one file that every process appends its events to.
//!
//! An event is one `write` of a fixed size that never straddles a page, so it is whole, and it
//! is in the kernel before its worker can be killed. The order in the file is the order in
//! which writes reach the fenced resource.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use lock_checker::event::{Event, Fault, Record, Time};
use rustix::time::{ClockId, clock_gettime};

const RECORD_BYTES: usize = 64;

pub fn now() -> Time {
    clock_gettime(ClockId::Monotonic).try_into().expect("the monotonic clock is not negative")
}

pub struct Recorder(File);

impl Recorder {
    pub fn open(path: &Path) -> Self {
        Self(File::options().create(true).append(true).open(path).expect("open the history"))
    }

    pub fn record(&self, event: Event) {
        let mut bytes = [0; RECORD_BYTES];
        postcard::to_slice(&Record { at: now(), event }, &mut bytes).expect("an event fits a record");
        (&self.0).write_all(&bytes).expect("append to the history");
    }

    /// Records a fault around the code that causes and heals it.
    pub fn during(&self, fault: Fault, inject: impl FnOnce()) {
        self.record(Event::FaultBegan(fault));
        inject();
        self.record(Event::FaultEnded(fault));
    }
}

pub fn read(path: &Path) -> Vec<Record> {
    let bytes = fs::read(path).expect("read the history");
    bytes.chunks(RECORD_BYTES).map(|record| postcard::from_bytes(record).expect("a whole record")).collect()
}
