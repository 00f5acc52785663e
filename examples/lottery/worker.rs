//! A process that draws prizes, and pauses where the director tells it to.

use std::time::Duration;
use std::{env, io, process};

use anyhow::Result;
use redis::Commands;
use strum::{Display, EnumString};

use crate::locks::Locking;

/// A place in a draw at which a worker can pause.
#[derive(Clone, Copy, PartialEq, Display, EnumString)]
pub enum Point {
    Nowhere,
    /// Right after the command that takes the lock.
    Locked,
    /// Between reading the stock and writing it.
    Read,
    /// After the work, and before the release.
    Written,
}

/// How far a draw has got.
#[derive(Clone, Copy, Debug, PartialEq, Display, EnumString)]
pub enum Draw {
    Paused,
    Won,
    SoldOut,
    Busy,
}

pub struct Worker {
    pub redis: redis::Connection,
    pub lottery: String,
    pub lease: Duration,
    pause_at: Point,
}

impl Worker {
    /// The critical section: a read, and a write that depends on it.
    pub fn draw(&mut self) -> Result<Draw> {
        let stock: u32 = self.redis.get(stock_key(&self.lottery))?;
        if stock == 0 {
            return Ok(Draw::SoldOut);
        }
        self.reach(Point::Read)?;
        self.redis.set::<_, _, ()>(stock_key(&self.lottery), stock - 1)?;
        self.redis.rpush::<_, _, ()>(winners_key(&self.lottery), process::id())?;
        self.reach(Point::Written)?;
        Ok(Draw::Won)
    }

    pub fn reach(&self, point: Point) -> Result<()> {
        if point == self.pause_at {
            println!("draw: {}", Draw::Paused);
            io::stdin().read_line(&mut String::new())?;
        }
        Ok(())
    }
}

/// Draws once for each line from the director, which says where to pause.
pub fn work(locking: Locking, lottery: &str, lease_ms: u64) -> Result<()> {
    let mut worker = Worker {
        redis: redis::Client::open(env::var("LOCK_REDIS_URL")?)?.get_connection()?,
        lottery: lottery.to_owned(),
        lease: Duration::from_millis(lease_ms),
        pause_at: Point::Nowhere,
    };
    println!("ready");
    loop {
        let Some(line) = io::stdin().lines().next() else { return Ok(()) };
        worker.pause_at = line?.parse()?;
        println!("draw: {}", worker.draw_under(locking)?);
    }
}

pub fn stock_key(lottery: &str) -> String {
    format!("stock:{lottery}")
}

pub fn winners_key(lottery: &str) -> String {
    format!("winners:{lottery}")
}
