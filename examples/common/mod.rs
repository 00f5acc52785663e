//! Lets an example be several real processes.
//!
//! Run without arguments, an example is the director: it starts a throwaway server and copies of
//! itself, provokes faults and checks the outcome. Those copies get arguments, and are its workers.

use std::env;
use std::process::Command;

use lock_test_support::Child;

/// Starts a worker, whose attributes find the server through `LOCK_REDIS_URL`.
pub fn start_worker(url: &str, arguments: &[&str]) -> Child {
    let program = env::current_exe().expect("the example's own path");
    Child::spawn(Command::new(program).args(arguments).env("LOCK_REDIS_URL", url))
}

/// None in the director.
pub fn worker_arguments() -> Vec<String> {
    env::args().skip(1).collect()
}
