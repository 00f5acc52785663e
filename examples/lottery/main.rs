//! Three processes draw from a stock of prizes, under each of the usual ways to lock it.
//!
//! Each way in `locks.rs` mends the flaw of the one before, and `faults.rs` finds its own. The
//! attribute then faces all of those faults. Workers pause where they are told to, so a fault
//! strikes at the same point in every run.

#[path = "../common/mod.rs"]
mod common;
mod faults;
mod locks;
mod worker;

use std::thread;

use anyhow::{Result, ensure};
use lock_test_support::Server;

use crate::faults::{Fault, STOCK, Verdict};
use crate::locks::Locking;

const TRIALS: [(Locking, Fault, Verdict); 12] = [
    (Locking::None, Fault::Overlap, Verdict::Oversold),
    (Locking::Mutex, Fault::Overlap, Verdict::Oversold),
    (Locking::SetNx, Fault::Crash, Verdict::Blocked),
    (Locking::SetNxThenExpire, Fault::Crash, Verdict::Blocked),
    (Locking::PlainDel, Fault::PauseBeforeRelease, Verdict::FreedAnothersLock),
    (Locking::GetThenDel, Fault::DelayedRelease, Verdict::FreedAnothersLock),
    (Locking::LuaRelease, Fault::SlowBody, Verdict::Oversold),
    (Locking::Attribute, Fault::Overlap, Verdict::Exact),
    (Locking::Attribute, Fault::Crash, Verdict::Exact),
    (Locking::Attribute, Fault::PauseBeforeRelease, Verdict::Exact),
    (Locking::Attribute, Fault::DelayedRelease, Verdict::Exact),
    (Locking::Attribute, Fault::SlowBody, Verdict::Exact),
];

fn main() -> Result<()> {
    if let [locking, lottery, lease_ms] = &common::worker_arguments()[..] {
        return worker::work(locking.parse()?, lottery, lease_ms.parse()?);
    }
    let server = &Server::start();
    println!("Three processes draw from a stock of {STOCK} prizes.\n");
    println!("{:<28}{:<36}{:>4}  outcome", "lock", "fault", "won");

    // Trials mostly wait for leases to end, so they do that side by side.
    thread::scope(|scope| {
        let trials = TRIALS.map(|(locking, fault, _)| scope.spawn(move || faults::run_trial(server, locking, fault)));
        for ((locking, fault, expected), trial) in TRIALS.into_iter().zip(trials) {
            let (won, verdict) = trial.join().expect("a trial panicked")?;
            println!("{locking:<28}{fault:<36}{won:>4}  {verdict}");
            ensure!(verdict == expected, "the outcome should be: {expected}");
        }
        Ok(())
    })
}
