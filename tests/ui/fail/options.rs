//! Mistakes in one option.
use lock_core::{LockError, distributed_lock};

#[distributed_lock()]
async fn nothing() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock("k")]
async fn unnamed() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "k", tll = "5s")]
async fn misspelt() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "k", lease_time = "5s")]
async fn from_another_library() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "k", colour = "red")]
async fn unknown() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "k", ttl = "5s", ttl = "6s")]
async fn repeated() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "k" ttl = "5s")]
async fn no_comma() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "k", once)]
async fn no_value() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "k", shared = true)]
async fn flag_with_value() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = format!("user:{uid}"))]
async fn key_expression(uid: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = ["a", "b"])]
async fn list_in_key() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(keys = "a")]
async fn one_in_keys() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(keys = [])]
async fn no_keys() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "k", ttl = "5")]
async fn no_unit() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "k", ttl = 5)]
async fn number() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "k", ttl = 5s)]
async fn unquoted() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "k", wait = "soon")]
async fn not_a_duration() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "k", min_hold = "5M")]
async fn months_or_minutes() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "k", ttl = "0s")]
async fn zero_ttl() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "k", ttl = "forever")]
async fn endless_ttl() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "k", once = "0s")]
async fn zero_once() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "k", wait = forever)]
async fn unquoted_forever() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "k", on_lost = "ignore")]
async fn on_lost() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "k", permits = 0)]
async fn no_permits() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "k", permits = 1025)]
async fn too_many_permits() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "k", permits = -1)]
async fn negative_permits() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "k", crate = "lock_core")]
async fn quoted_crate() -> Result<(), LockError> {
    Ok(())
}

// The function is still there for its callers.
fn main() {
    let _future = misspelt();
}
