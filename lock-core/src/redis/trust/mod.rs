//! Whether a body may run on a server's word. No I/O. `rule.rs` is the place to start.

mod attachments;
pub(crate) mod health;
pub(crate) mod info;
pub(crate) mod pulse;
mod record;
mod roster;
pub(crate) mod rule;
pub(crate) mod shards;
mod slots;
#[cfg(test)]
mod tests;

/// Stands for a text of the server's. It is stored, so it must never change.
fn digest(text: &str) -> u64 {
    let [a, b, c, d, e, f, g, h, ..] = sha1_smol::Sha1::from(text).digest().bytes();
    u64::from_be_bytes([a, b, c, d, e, f, g, h])
}
