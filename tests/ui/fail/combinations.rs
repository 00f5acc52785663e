//! Options that make no sense together.
use lock_core::{LockError, distributed_lock};

#[distributed_lock(key = "k", keys = ["a", "b"])]
async fn key_and_keys() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(keys = ["a", "b"], once = "1h")]
async fn once_with_keys() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "k", once = "1h", shared)]
async fn once_with_shared() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "k", once = "1h", permits = 2)]
async fn once_with_permits() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "k", shared, permits = 2)]
async fn shared_with_permits() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "k", replay)]
async fn replay_alone() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "k", min_hold = "2m", max_hold = "90s")]
async fn holds_crossed() -> Result<(), LockError> {
    Ok(())
}

fn main() {}
