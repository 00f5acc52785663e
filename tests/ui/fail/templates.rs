//! Mistakes in a key.
use lock_core::{LockError, distributed_lock};

#[distributed_lock(key = "user:<uuid>")]
async fn misspelt(uid: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "user:<account>")]
async fn unrelated(a: u64, b: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "user:<self.id>")]
async fn no_parameters() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "<a><b>")]
async fn adjacent(a: u64, b: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "<a>%<b>")]
async fn percent_between(a: u64, b: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "user:{uid}")]
async fn format_braces(uid: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "user:{req.0:?}:<req.1>")]
async fn format_braces_with_field(req: (u64, u64)) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "user:{}")]
async fn empty_braces(uid: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "user:#uid")]
async fn spring(uid: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "user:<uid")]
async fn unclosed(uid: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "user:uid>")]
async fn unopened(uid: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "user:<uid.pow(2)>")]
async fn call(uid: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "user:<uid:x>")]
async fn modifier(uid: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "")]
async fn empty() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "%%token")]
async fn reserved() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "sku:<skus[]>")]
async fn collection_in_key(skus: &[u64]) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(keys = ["<a[]>:<b[]>"])]
async fn two_collections(a: &[u64], b: &[u64]) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(keys = ["acct:<a>", "acct:<to>"])]
async fn second_of_two(a: u64, b: u64) -> Result<(), LockError> {
    Ok(())
}

fn main() {}
