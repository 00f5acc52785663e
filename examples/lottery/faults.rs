//! The director's side: provokes one fault, lets the lottery run out, and judges it.

use std::sync::atomic::{AtomicU32, Ordering};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use lock_test_support::{self as support, Child, Direction, Proxy, Server, wait_until};
use strum::Display;

use crate::common::start_worker;
use crate::locks::{Locking, lock_key};
use crate::worker::{Draw, Point, stock_key, winners_key};

pub const STOCK: u32 = 10;
/// The lease of the worker that the fault strikes. The others' leases are too long to end by chance.
const SHORT_LEASE: Duration = Duration::from_secs(3);
const LONG_LEASE: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Display)]
pub enum Fault {
    #[strum(to_string = "two draws overlap")]
    Overlap,
    #[strum(to_string = "the holder is killed")]
    Crash,
    #[strum(to_string = "the holder is late to release")]
    PauseBeforeRelease,
    #[strum(to_string = "the network delays the release")]
    DelayedRelease,
    #[strum(to_string = "the body outlasts the lease")]
    SlowBody,
}

#[derive(Clone, Copy, PartialEq, Display)]
pub enum Verdict {
    #[strum(to_string = "exactly the stock")]
    Exact,
    #[strum(to_string = "oversold")]
    Oversold,
    #[strum(to_string = "freed another's lock, and oversold")]
    FreedAnothersLock,
    #[strum(to_string = "everyone is blocked for good")]
    Blocked,
}

/// Returns the number of prizes won, and what to make of it.
pub fn run_trial(server: &Server, locking: Locking, fault: Fault) -> Result<(u32, Verdict)> {
    static LOTTERIES: AtomicU32 = AtomicU32::new(1);
    let lottery = LOTTERIES.fetch_add(1, Ordering::Relaxed).to_string();
    server.run(&["SET", &stock_key(&lottery), &STOCK.to_string()]);
    let lock_ttl = || server.query::<i64>(&["PTTL", &lock_key(&lottery)]);
    let (no_key, no_expiry) = (-2, -1);

    let network = Proxy::to(server.port());
    let mut victim = Player::start(&network.url(), locking, &lottery, SHORT_LEASE);
    let [mut second, mut third] = [(); 2].map(|()| Player::start(&server.url(), locking, &lottery, LONG_LEASE));

    let mut freed_anothers_lock = false;
    match fault {
        Fault::Overlap | Fault::SlowBody => {
            victim.pause_at(Point::Read)?;
            if let Fault::SlowBody = fault {
                outlast_lease();
            }
            second.draw(Point::Nowhere)?;
            victim.finish()?;
        }
        Fault::Crash => {
            victim.pause_at(Point::Locked)?;
            victim.0.kill();
            outlast_lease();
        }
        Fault::PauseBeforeRelease | Fault::DelayedRelease => {
            victim.pause_at(Point::Written)?;
            let delayed = matches!(fault, Fault::DelayedRelease).then(|| delay_release(&network, &mut victim));
            outlast_lease();
            let second_is_inside = second.draw(Point::Read)? == Draw::Paused;
            match delayed {
                Some(connection) => {
                    connection.deliver(Direction::Requests);
                    wait_until("the release to arrive", || connection.backlog(Direction::Requests) == 0);
                }
                None => victim.resume(),
            }
            victim.report()?;
            freed_anothers_lock = second_is_inside && lock_ttl() == no_key;
            third.draw(Point::Nowhere)?;
            if second_is_inside {
                second.finish()?;
            }
        }
    }

    let last = draw_the_rest([second, third])?;
    let won: u32 = server.query(&["LLEN", &winners_key(&lottery)]);
    let verdict = match (last, freed_anothers_lock) {
        (Draw::Busy, false) if lock_ttl() == no_expiry => Verdict::Blocked,
        (Draw::SoldOut, false) if won == STOCK => Verdict::Exact,
        (Draw::SoldOut, false) if won > STOCK => Verdict::Oversold,
        (Draw::SoldOut, true) if won > STOCK => Verdict::FreedAnothersLock,
        _ => bail!("{locking}, when {fault}: {won} prizes won, and then {last}"),
    };
    Ok((won, verdict))
}

fn outlast_lease() {
    sleep(SHORT_LEASE + SHORT_LEASE / 4);
}

/// Lets the victim go on, and holds back the command with which it frees its lock.
fn delay_release(network: &Proxy, victim: &mut Player) -> support::Connection {
    let trap =
        network.trap(support::Fault::Hold(Direction::Requests), |request| request.is("DEL") || request.is_script());
    victim.resume();
    trap.wait()
}

/// The players take turns until one does not win, and this returns why.
fn draw_the_rest(mut players: [Player; 2]) -> Result<Draw> {
    loop {
        for player in &mut players {
            match player.draw(Point::Nowhere)? {
                Draw::Won => {}
                other => return Ok(other),
            }
        }
    }
}

/// The director's handle on a worker process.
struct Player(Child);

impl Player {
    fn start(url: &str, locking: Locking, lottery: &str, lease: Duration) -> Self {
        let process = start_worker(url, &[&locking.to_string(), lottery, &lease.as_millis().to_string()]);
        process.expect("ready");
        Self(process)
    }

    fn draw(&mut self, pause_at: Point) -> Result<Draw> {
        self.0.send(&pause_at.to_string());
        self.report()
    }

    fn pause_at(&mut self, point: Point) -> Result<()> {
        ensure!(self.draw(point)? == Draw::Paused, "the draw did not reach {point}");
        Ok(())
    }

    fn resume(&mut self) {
        self.0.send("go on");
    }

    fn finish(&mut self) -> Result<Draw> {
        self.resume();
        self.report()
    }

    fn report(&self) -> Result<Draw> {
        Ok(self.0.expect("draw:").parse()?)
    }
}
