//! The ways to lock a draw, from none at all to the attribute.

use std::process;
use std::sync::Mutex;

use anyhow::Result;
use lock_core::{LockError, distributed_lock};
use redis::{Commands, Script};
use strum::{Display, EnumString};

use crate::worker::{Draw, Point, Worker};

const DELETE_IF_MINE: &str = "return redis.call('GET', KEYS[1]) == ARGV[1] and redis.call('DEL', KEYS[1])";

#[derive(Clone, Copy, Display, EnumString)]
pub enum Locking {
    #[strum(to_string = "no lock")]
    None,
    #[strum(to_string = "a mutex in each process")]
    Mutex,
    #[strum(to_string = "SETNX")]
    SetNx,
    #[strum(to_string = "SETNX, then EXPIRE")]
    SetNxThenExpire,
    #[strum(to_string = "SET NX PX; plain DEL")]
    PlainDel,
    #[strum(to_string = "SET NX PX; GET, then DEL")]
    GetThenDel,
    #[strum(to_string = "SET NX PX; Lua release")]
    LuaRelease,
    #[strum(to_string = "#[distributed_lock]")]
    Attribute,
}

/// The Redis key that the attribute uses. The hand-made locks use it too.
pub fn lock_key(lottery: &str) -> String {
    format!("lock:lottery:{lottery}")
}

impl Worker {
    /// Makes one attempt at the lock, and draws if it succeeds.
    pub fn draw_under(&mut self, locking: Locking) -> Result<Draw> {
        static MUTEX: Mutex<()> = Mutex::new(());
        match locking {
            Locking::None => self.draw(),
            Locking::Mutex => {
                let _guard = MUTEX.lock();
                self.draw()
            }
            Locking::Attribute => self.draw_under_attribute(),
            _ => self.draw_under_hand_made(locking),
        }
    }

    #[distributed_lock(key = "lottery:<self.lottery>", ttl = self.lease, wait = "0s", or_else = busy_is_an_answer)]
    fn draw_under_attribute(&mut self) -> Result<Draw> {
        self.reach(Point::Locked)?;
        self.draw()
    }

    fn draw_under_hand_made(&mut self, locking: Locking) -> Result<Draw> {
        let (key, owner) = (lock_key(&self.lottery), process::id());
        let lease_ms = i64::try_from(self.lease.as_millis())?;

        let acquired = match locking {
            Locking::SetNx | Locking::SetNxThenExpire => self.redis.set_nx(&key, owner)?,
            _ => redis::cmd("SET").arg((&key, owner, "NX", "PX", lease_ms)).query::<bool>(&mut self.redis)?,
        };
        if !acquired {
            return Ok(Draw::Busy);
        }
        self.reach(Point::Locked)?;
        if let Locking::SetNxThenExpire = locking {
            self.redis.pexpire::<_, ()>(&key, lease_ms)?;
        }

        let draw = self.draw()?;

        match locking {
            Locking::LuaRelease => Script::new(DELETE_IF_MINE).key(&key).arg(owner).invoke::<()>(&mut self.redis)?,
            Locking::GetThenDel if self.redis.get::<_, Option<u32>>(&key)? != Some(owner) => {}
            _ => self.redis.del(&key)?,
        }
        Ok(draw)
    }
}

fn busy_is_an_answer(error: LockError) -> Result<Draw> {
    match error {
        LockError::Busy { .. } => Ok(Draw::Busy),
        other => Err(other.into()),
    }
}
