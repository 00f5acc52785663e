//! What goes over a connection: names, records, scripts, and the commands and replies of a batch. No I/O.

pub(crate) mod batch;
pub(crate) mod faults;
pub(crate) mod job;
pub(crate) mod layout;
pub(crate) mod record;
pub(crate) mod replies;
mod script;
