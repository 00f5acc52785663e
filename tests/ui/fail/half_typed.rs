//! A body that is still being typed.
use lock_core::{LockError, distributed_lock};

#[distributed_lock(key = "user:<name>")]
async fn half_typed(name: String) -> Result<String, LockError> {
    let trimmed = name.;
    Ok(trimmed)
}

fn main() {
    let _future = half_typed(String::new());
}
