//! Mistakes that only the type checker can see.
use lock_core::{LockError, distributed_lock};

struct Request {
    uid: u64,
}

struct OwnError;

type BoxFuture = std::pin::Pin<Box<dyn Future<Output = ()>>>;

#[distributed_lock(key = "user:<req>")]
async fn no_display(req: Request) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "user:<req.uuid>")]
async fn no_field(req: Request) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(keys = ["user:<uid[]>"])]
async fn not_a_collection(uid: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "k")]
async fn returns_nothing() {}

#[distributed_lock(key = "k")]
fn returns_a_number() -> u64 {
    7
}

#[distributed_lock(key = "k")]
async fn error_without_from() -> Result<(), OwnError> {
    Ok(())
}

#[distributed_lock(key = "k", once = "1h")]
async fn once_without_result() -> u64 {
    7
}

#[distributed_lock(key = "k", once = "1h", or_else = |_| None)]
async fn once_with_or_else_without_result() -> Option<u64> {
    Some(7)
}

#[distributed_lock(key = "k", once = "1h", replay)]
async fn replay_without_serialize() -> Result<Request, LockError> {
    Ok(Request { uid: 7 })
}

#[distributed_lock(key = "k", once = "1h", replay)]
async fn replay_without_result() -> u64 {
    7
}

#[distributed_lock(key = "k", once = "1h")]
async fn once_with_error_without_from() -> Result<(), OwnError> {
    Ok(())
}

#[distributed_lock(key = "k", or_else = |_| "busy")]
async fn or_else_of_another_type() -> u64 {
    7
}

#[distributed_lock(key = "k")]
fn aliased_future() -> BoxFuture {
    Box::pin(std::future::ready(()))
}

#[distributed_lock(key = "k", or_else = |_| Box::pin(async {}))]
fn aliased_future_with_or_else() -> BoxFuture {
    Box::pin(std::future::ready(()))
}

#[distributed_lock(key = "k")]
async fn mistake_in_the_body() -> Result<u64, LockError> {
    let count: u64 = "seven";
    Ok(count)
}

fn main() {}
