use std::process::{self, Command};
use std::time::Duration;
use std::{env, thread};

use lock_test_support::{Child, PATIENCE};

const ARGUMENT: &str = "LOCK_TEST_WORKER";
/// Outlasts the child's own waits, so that it fails first and says what it waited for.
const RUN_TIMEOUT: Duration = PATIENCE.saturating_mul(3);

/// Code for child processes, each of which is this binary running the calling test again.
pub struct Worker {
    test: String,
}

impl Worker {
    /// Call it first in a test. In a child it runs `work` on the argument, and never returns.
    pub async fn define(work: impl AsyncFnOnce(String)) -> Self {
        if let Ok(argument) = env::var(ARGUMENT) {
            // Ends the line on which the test runner named the test.
            println!();
            work(argument).await;
            println!("worker done");
            process::exit(0);
        }
        Self { test: thread::current().name().expect("a test's thread has its name").to_owned() }
    }

    pub fn spawn(&self, argument: &str) -> Child {
        Child::spawn_recording_errors(&mut self.command(argument))
    }

    /// Runs a child to its end. A failed assertion in it fails the test.
    pub fn run(&self, argument: &str) {
        Self::run_command(&mut self.command(argument));
    }

    /// Like `run`, with `LOCK_REDIS_URL` set.
    pub fn run_with_url_variable(&self, url: &str, argument: &str) {
        Self::run_command(self.command(argument).env("LOCK_REDIS_URL", url));
    }

    /// Like `run`, with another environment variable set.
    pub fn run_with_variable(&self, name: &str, value: &str, argument: &str) {
        Self::run_command(self.command(argument).env(name, value));
    }

    fn run_command(command: &mut Command) {
        Child::spawn_recording_errors(command).expect_within(RUN_TIMEOUT, "worker done");
    }

    fn command(&self, argument: &str) -> Command {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--exact", &self.test, "--nocapture"]);
        command.env(ARGUMENT, argument).env_remove("LOCK_REDIS_URL");
        command
    }
}
