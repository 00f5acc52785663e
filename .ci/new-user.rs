//! A new user's first program, which `install-check` builds. The server is in `LOCK_REDIS_URL`.

use std::error::Error;
use std::fs;
use std::time::Duration;

use lock_core::distributed_lock;

type Outcome = Result<(), Box<dyn Error + Send + Sync>>;

#[distributed_lock(key = "file:<path>", ttl = "10s", wait = "1m")]
async fn increment(path: &str) -> Outcome {
    let count: u32 = fs::read_to_string(path)?.parse()?;
    tokio::time::sleep(Duration::from_millis(5)).await;
    Ok(fs::write(path, (count + 1).to_string())?)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Outcome {
    let calls: Vec<_> = (0..40).map(|_| tokio::spawn(increment("count"))).collect();
    for call in calls {
        call.await??;
    }
    Ok(())
}
