//! Items that cannot be locked.
use lock_core::{LockError, distributed_lock};

#[distributed_lock(key = "k")]
struct NotAFunction;

trait NoBody {
    #[distributed_lock(key = "k")]
    fn required(&self) -> Result<(), LockError>;
}

#[distributed_lock(key = "k")]
const fn constant() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "k")]
async fn never() -> ! {
    std::future::pending().await
}

#[distributed_lock(key = "k")]
fn makes_a_future() -> impl Future<Output = Result<(), LockError>> {
    std::future::ready(Ok(()))
}

fn main() {}
