//! The user's own warnings still show, once each, and a parameter that only the key uses is used.
#![deny(unused_variables, unused_mut)]
use lock_core::{LockError, distributed_lock};

#[distributed_lock(key = "user:<uid>")]
async fn careless(uid: u64, unused: u64, mut unchanged: u64) -> Result<u64, LockError> {
    let forgotten = 1;
    Ok(unchanged)
}

fn main() {
    let _future = careless(1, 2, 3);
}
