//! The command line.

use std::ffi::OsString;

use clap::{Parser, Subcommand};

use crate::escape::Escaped;
use crate::failure::{EXIT_CODES, Failure};

/// Look at Redis locks, end them, and run commands under them.
#[derive(Parser)]
#[command(version, after_help = EXIT_CODES)]
pub struct Args {
    #[command(flatten)]
    pub server: Server,
    #[command(subcommand)]
    pub action: Action,
}

#[derive(clap::Args)]
pub struct Server {
    /// The URL that the services use, with their `prefix` if they set one
    #[arg(long, global = true, env = "LOCK_REDIS_URL", hide_env_values = true)]
    url: Option<String>,
}

#[derive(Subcommand)]
pub enum Action {
    #[command(flatten)]
    Admin(crate::admin::Request),
    /// Run a command while holding a lock
    #[cfg(unix)]
    #[command(after_help = EXIT_CODES)]
    Run(crate::run::Options),
    #[cfg(unix)]
    #[command(hide = true)]
    Gate(crate::run::Gate),
    #[cfg(unix)]
    #[command(hide = true)]
    Warden(crate::run::Post),
}

impl Server {
    pub fn url(&self) -> Result<&str, Failure> {
        let url = self.url.as_deref().filter(|url| !url.is_empty());
        url.ok_or_else(|| Failure::Usage("no server is named: pass --url or set LOCK_REDIS_URL".to_owned()))
    }
}

impl Args {
    /// Exits after `--help` and `--version`.
    pub fn from_command_line() -> Result<Self, Failure> {
        Self::try_parse().map_err(|error| {
            if !error.use_stderr() {
                error.exit();
            }
            // clap quotes the argument that it refuses, which may be a misplaced URL.
            let message = match Self::try_parse_from(std::env::args_os().map(quotable)) {
                Err(error) => error.to_string(),
                Ok(_) => error.kind().to_string(),
            };
            Failure::Usage(message.trim_start_matches("error: ").trim_end().to_owned())
        })
    }
}

/// An argument without its password or control characters.
fn quotable(argument: OsString) -> String {
    let argument = argument.to_string_lossy();
    match argument.split_once("://") {
        Some((scheme, _)) => format!("{}://...", Escaped(scheme)),
        None => Escaped(&argument).to_string(),
    }
}
