//! The usual recipe, for the checker to catch: `SET NX PX`, a token from `INCR`, and a release
//! that compares before it deletes.

use std::sync::Arc;

use fastrand::Rng;
use lock_checker::event::{Outcome, Style};
use lock_workload::{Call, Pace, Plan};
use redis::aio::MultiplexedConnection;
use redis::{Client, RedisResult};

use super::Shop;

const RELEASE: &str = "if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end";

pub struct PlainLock {
    client: Client,
    connection: Option<MultiplexedConnection>,
}

impl PlainLock {
    pub fn new(url: &str) -> Self {
        Self { client: Client::open(url).expect("the plain lock needs a standalone server"), connection: None }
    }

    pub async fn call(&mut self, shop: &Arc<Shop>, pace: Pace, random: &mut Rng) {
        let mut plan = Plan::in_style(Style::Exclusive, pace, random);
        // It does not renew, so its bodies are kept well within the ttl: only a fault can break it.
        plan.writes = plan.writes.min(plan.ttl.div_duration_f32(plan.pause * 2) as u32);
        let (call, owner) = (Call::new(shop, plan), random.u64(..));
        call.drive(async { self.run(&call, owner).await.unwrap_or(Outcome::Unavailable) }).await;
    }

    async fn run(&mut self, call: &Call<Shop>, owner: u64) -> RedisResult<Outcome> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.client.get_multiplexed_async_connection().await?,
        };
        let (key, ttl) = (format!("lock:{}", call.plan.keys[0]), call.plan.ttl.as_millis() as u64);
        let mut acquire = redis::pipe();
        acquire.cmd("SET").arg(&key).arg(owner).arg("NX").arg("PX").arg(ttl).incr("tokens", 1);
        let (taken, token): (bool, i64) = acquire.query_async(&mut connection).await?;
        let mut outcome = Outcome::Busy;
        if taken {
            outcome = call.trusting_body(|_| token).await.map_or(Outcome::PassedThrough, |_| Outcome::Ok);
            redis::cmd("EVAL").arg(RELEASE).arg(1).arg(&key).arg(owner).exec_async(&mut connection).await?;
        }
        self.connection = Some(connection);
        Ok(outcome)
    }
}
