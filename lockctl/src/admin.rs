//! `list`, `show`, `revoke` and `forget`.

use std::io::{self, BufWriter, Write};

use clap::Subcommand;
use lock_core::{LockInfo, Locker};

use crate::failure::Failure;
use crate::{json, table};

#[derive(Subcommand)]
pub enum Request {
    /// List the held locks and `once` markers, on every shard
    List {
        /// Keys to list, without the prefix: `*` is any text and `?` any one character
        #[arg(default_value = "*")]
        pattern: String,
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Show who holds a lock and who waits for it
    Show {
        /// The key, without the prefix
        key: String,
        /// Print a JSON object
        #[arg(long)]
        json: bool,
    },
    /// End a hold: its process stops the work, then the lock passes on
    Revoke {
        /// The key, without the prefix
        key: String,
        /// End only the hold with this token; needed if there are several
        #[arg(value_parser = clap::value_parser!(i64).range(1..))]
        token: Option<i64>,
        /// End every hold on the key
        #[arg(long, conflicts_with = "token")]
        all: bool,
    },
    /// Remove a `once` marker, so that the work may run again
    Forget {
        /// The key, without the prefix
        key: String,
    },
}

pub async fn answer(url: &str, request: Request) -> Result<(), Failure> {
    let locker = Locker::connect(url).await?;
    match request {
        Request::List { pattern, json } => {
            let locks = locker.list(&pattern).await?;
            print(|out| if json { json::write_list(out, &locks) } else { table::write_list(out, &locks) })
        }
        Request::Show { key, json } => {
            let lock = locker.inspect(key).await?;
            print(|out| if json { json::write_one(out, &lock) } else { table::write_one(out, &lock) })
        }
        Request::Revoke { key, token: Some(token), .. } => revoke(&locker, &key, &[token]).await,
        Request::Revoke { key, token: None, all } => {
            let lock = locker.inspect(&key).await?;
            if lock.holders.len() > 1 && !all {
                print(|out| table::write_one(out, &lock))?;
                let count = lock.holders.len();
                return Err(Failure::Usage(format!("lock {key:?} has {count} holders: name a token, or pass --all")));
            }
            revoke(&locker, &key, &tokens(&lock)?).await
        }
        Request::Forget { key } => {
            if !locker.forget(&key).await? {
                return Err(Failure::NothingToDo(format!("lock {key:?} has no once marker")));
            }
            print(|out| writeln!(out, "forgot the once marker of {key:?}"))
        }
    }
}

/// The token of every holder, of which there is at least one.
fn tokens(lock: &LockInfo) -> Result<Vec<i64>, Failure> {
    let obstacle = match lock.holders.iter().map(|holder| holder.token).collect::<Option<Vec<_>>>() {
        Some(tokens) if !tokens.is_empty() => return Ok(tokens),
        Some(_) if lock.foreign.is_some() => "is held by another kind of client, whose value lockctl never changes",
        Some(_) => "is not held",
        None => "has a holder that has not recorded its token; try again, or wait for its lease to end",
    };
    Err(Failure::NothingToDo(format!("lock {:?} {obstacle}", lock.key)))
}

async fn revoke(locker: &Locker, key: &str, tokens: &[i64]) -> Result<(), Failure> {
    let mut outcome = Err(Failure::NothingToDo(format!("lock {key:?} is not held with any token of {tokens:?}")));
    for &token in tokens {
        if locker.revoke(key, token).await? {
            print(|out| writeln!(out, "revoked token {token} of {key:?}"))?;
            outcome = Ok(());
        }
    }
    outcome
}

/// A reader that has seen enough, as `head` does, is not a failure.
fn print(write: impl FnOnce(&mut BufWriter<io::StdoutLock<'_>>) -> io::Result<()>) -> Result<(), Failure> {
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
