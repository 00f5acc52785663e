//! What the macros expand to. Not part of the public API.

pub use crate::key::KeyWriter;
