//! The model against a real server, and by itself where a real one cannot be steered.

mod alone;
mod expiry;
mod peer;
mod real;
mod replication;
mod replies;
mod scripts;
