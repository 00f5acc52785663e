//! A sharded database behind one endpoint says that it is a single server, but refuses a script whose keys
//! are in different slots. A lock could be taken there, and then not be renewed or released in a batch.

use redis::{Cmd, Value};

use crate::redis::config::hash_tag;
use crate::redis::wire::faults;
use crate::redis::wire::layout::Layout;
use crate::store::{Fault, RESERVED};

/// A script with keys in two slots, unless the locker never sends one.
pub(crate) fn probe(layout: &Layout) -> Option<Cmd> {
    let prefix = &layout.prefix;
    let keys = ["{a}", "{b}"].map(|tag| format!("{prefix}{RESERVED}{tag}"));
    let spans_slots = !layout.clustered && hash_tag(prefix).is_none();
    spans_slots.then(|| redis::cmd("EVAL").arg("return 0").arg(keys.len()).arg(&keys).take())
}

pub(crate) fn check(reply: Option<&Value>, layout: &Layout) -> Result<(), Fault> {
    match reply {
        Some(Value::ServerError(error)) if faults::text(error).contains("CROSSSLOT") => {
            let name = layout.prefix.trim_end_matches(':').replace('}', "");
            let name = if name.is_empty() { "lock" } else { &name };
            Err(Fault::lasting(format!(
                "the database is sharded, and refuses scripts that span shards; put all locks on one shard with \
                 prefix={{{}}}: or, if it speaks the cluster protocol, use redis+cluster://",
                name.escape_debug()
            )))
        }
        _ => Ok(()),
    }
}
