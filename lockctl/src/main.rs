//! Looks at lock-core's locks, ends them, and runs commands under them. See docs/lockctl.md.

mod admin;
mod args;
mod escape;
mod failure;
mod json;
#[cfg(unix)]
mod run;
mod table;

use std::io::{self, Write};
use std::process::ExitCode;

use crate::args::{Action, Args};
use crate::failure::Failure;

fn main() -> ExitCode {
    match Args::from_command_line().and_then(perform) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            // There is nowhere left to report that standard error is closed.
            let _ = writeln!(io::stderr(), "lockctl: {failure}");
            ExitCode::from(failure.exit_code())
        }
    }
}

fn perform(Args { server, action }: Args) -> Result<(), Failure> {
    match action {
        Action::Admin(request) => block_on(admin::answer(server.url()?, request))?,
        #[cfg(unix)]
        Action::Run(options) => run::run(server.url()?, &options),
        #[cfg(unix)]
        Action::Gate(gate) => gate.wait_and_exec(),
        #[cfg(unix)]
        Action::Warden(post) => post.keep_watch(),
    }
}

fn block_on<F: Future>(future: F) -> io::Result<F::Output> {
    Ok(tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(future))
}
