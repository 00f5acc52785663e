use std::thread::sleep;
use std::time::{Duration, Instant};

/// How long to wait for something that must happen. Only a failure waits it out.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `probe` gives a value, and panics naming `what` after [`PATIENCE`].
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
        sleep(Duration::from_millis(10));
    }
}

/// Polls until `condition` holds, and panics naming `what` after [`PATIENCE`].
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}
