//! Letting the command run only while the lock is held.

use std::time::Duration;

use lock_core::Lease;
use nix::sys::signal::{Signal, killpg, raise};
use nix::unistd::getpgrp;

use super::gate::Gate;
use super::group::{Exit, Group};
use super::options::Options;
use super::signals::Signals;
use super::terminal::Terminal;
use super::warden::{Warden, now};
use crate::failure::Failure;

/// How often the lease is looked at. Nothing announces that it is in doubt.
const TICK: Duration = Duration::from_millis(10);
/// The most time that is left between SIGKILL and the end of the lease, for it to take effect.
const KILL_MARGIN: Duration = Duration::from_millis(250);

#[derive(Clone, Copy)]
enum Phase {
    /// At the gate. A lock that is handed over starts on a short lease, which has to be renewed first.
    Starting,
    Running,
    /// The command has ended, and what it left running has had SIGTERM.
    Sweeping {
        until: Duration,
    },
    /// The lease is about to end, and the group has had SIGTERM.
    Evicting {
        until: Duration,
    },
}

/// Why the watch ended.
enum End {
    Finished(Exit),
    TakenAway,
    OutOfTime,
}

struct Supervisor<'a> {
    lease: &'a Lease,
    signals: &'a Signals,
    grace: Duration,
    margin: Duration,
    // In this order, so that the group has gone before the terminal is taken back.
    group: Group,
    terminal: Terminal,
}

/// Runs the command, and returns only when its whole process group has gone.
pub fn supervise(options: &Options, lease: &Lease, signals: &Signals) -> Result<Exit, Failure> {
    let started = now()?;
    signals.begin_supervising()?;
    let mut gate = Gate::before(&options.command)?;
    let group = Group::start_paused(gate.env("LOCK_KEY", &options.key).env("LOCK_TOKEN", lease.token().to_string()))?;
    let mut warden = Warden::hire(group.id)?;
    let terminal = Terminal::for_group(group.id);
    let grace = options.grace();
    let margin = KILL_MARGIN.min(options.lease() / 20);

    let end = Supervisor { lease, signals, grace, margin, group, terminal }.watch(&mut warden)?;

    let lasted = now()?.saturating_sub(started);
    let cause = match (end, warden.dismiss()) {
        (End::Finished(exit), false) => return Ok(exit),
        (End::TakenAway, false) => "it was revoked, or Redis no longer has it",
        _ if options.max_hold.is_some_and(|most| lasted + grace + margin + options.lease() / 20 >= most) => {
            "--max-hold was reached"
        }
        _ => "the lease could not be renewed in time",
    };
    Err(Failure::Stopped { key: options.key.clone(), cause })
}

impl Supervisor<'_> {
    /// Whatever is left of the group when this returns is killed.
    fn watch(mut self, warden: &mut Warden) -> Result<End, Failure> {
        let mut phase = Phase::Starting;
        let mut kill_at = Duration::ZERO;
        loop {
            let is_empty = self.group.reap();
            // The clock is read first, so that being held up here only brings the deadline forward.
            let time = now()?;
            let left = self.lease.remaining().saturating_sub(self.margin);
            match (phase, self.group.exit) {
                (Phase::Evicting { until }, _) if is_empty || until <= time => return Ok(End::OutOfTime),
                (Phase::Sweeping { until }, Some(exit)) if until <= time => return Ok(End::Finished(exit)),
                _ if left.is_zero() && time + TICK < kill_at => return Ok(End::TakenAway),
                _ if left.is_zero() => return Ok(End::OutOfTime),
                (_, Some(exit)) if is_empty => return Ok(End::Finished(exit)),
                _ => {}
            }
            if time + left > kill_at + TICK {
                kill_at = time + left;
                if !warden.postpone(kill_at)? {
                    return Ok(End::OutOfTime);
                }
            }
            if self.lease.is_held() {
                phase = self.advance(phase, time, left);
            } else {
                // Another holder may be running already, so not even a signal handler may run.
                self.group.pause();
            }
            if let Some(signal) = self.signals.next_within(TICK.min(left)) {
                self.receive(signal)?;
            }
        }
    }

    /// One step while the lock is certainly held, for `left` at least.
    fn advance(&mut self, phase: Phase, time: Duration, left: Duration) -> Phase {
        let next = match phase {
            Phase::Starting if left <= self.grace => return phase,
            Phase::Starting => Phase::Running,
            Phase::Running if self.group.exit.is_some() => {
                self.deliver(Signal::SIGTERM);
                Phase::Sweeping { until: time + self.grace }
            }
            Phase::Running if left <= self.grace => {
                self.deliver(Signal::SIGTERM);
                Phase::Evicting { until: time + left }
            }
            _ => phase,
        };
        self.group.resume();
        self.follow_job_control();
        next
    }

    fn follow_job_control(&mut self) {
        match self.group.stopped_by {
            Some(Signal::SIGTTIN | Signal::SIGTTOU) if self.terminal.lend() => self.group.wake(),
            // Ctrl-Z reached only the command. The shell waits for our whole job to stop.
            Some(Signal::SIGTSTP) if self.terminal.take_back() => {
                let _ = killpg(getpgrp(), Signal::SIGTSTP);
            }
            _ => {}
        }
    }

    fn receive(&mut self, signal: Signal) -> nix::Result<()> {
        match signal {
            Signal::SIGCHLD => {}
            Signal::SIGWINCH => self.group.signal(signal),
            Signal::SIGTSTP => {
                self.group.pause();
                self.terminal.take_back();
                // Unlike SIGSTOP, this does nothing if there is no shell to continue us.
                raise(Signal::SIGTTIN)?;
                // Renewals stopped with us. Let the next one land before judging what is left.
                std::thread::sleep(TICK * 10);
            }
            _ => self.deliver(signal),
        }
        Ok(())
    }

    /// A stopped process would not act on the signal.
    fn deliver(&mut self, signal: Signal) {
        self.group.signal(signal);
        self.group.wake();
    }
}
