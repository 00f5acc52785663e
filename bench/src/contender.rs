//! The locks that are compared, behind one call.

use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Result, bail};
use distributed_lock_core::prelude::*;
use distributed_lock_redis::RedisLockProvider;
use futures_util::FutureExt;
use lock_core::{Locker, distributed_lock, key};
use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{AsyncConnectionConfig, IntoConnectionInfo, Script};
use rslock::LockManager;

use crate::site::Site;
use crate::workload::Access;

const TTL: Duration = Duration::from_secs(30);
const RETRY_DELAY: Duration = Duration::from_millis(10);

static RELEASE: LazyLock<Script> = LazyLock::new(|| {
    Script::new("if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('DEL', KEYS[1]) end return 0")
});
static TAKE_ALL: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "if redis.call('EXISTS', unpack(KEYS)) > 0 then return 0 end
         for _, key in ipairs(KEYS) do redis.call('SET', key, ARGV[1], 'PX', ARGV[2]) end return 1",
    )
});
static RELEASE_ALL: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "for _, key in ipairs(KEYS) do if redis.call('GET', key) == ARGV[1] then redis.call('DEL', key) end end",
    )
});

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contender {
    Attribute,
    /// The attribute with `replica_acks=1`.
    Acknowledged,
    Explicit,
    Guard,
    Blocking,
    HandWritten,
    Rslock,
    DistributedLockRedis,
}

impl Contender {
    pub fn name(self) -> &'static str {
        match self {
            Self::Attribute => "attribute",
            Self::Acknowledged => "attribute, replica_acks=1",
            Self::Explicit => "explicit API",
            Self::Guard => "guard",
            Self::Blocking => "blocking",
            Self::HandWritten => "hand-written",
            Self::Rslock => "rslock",
            Self::DistributedLockRedis => "distributed-lock-redis",
        }
    }
}

/// One call's lock.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub name: &'a str,
    pub id: u64,
    pub access: Access,
    pub reads: bool,
}

impl Target<'_> {
    fn key(self) -> String {
        format!("{}:{}", self.name, self.id)
    }
}

/// What one process would have.
pub enum Client {
    Ours(Contender, Locker),
    HandWritten(MultiplexedConnection),
    Rslock(LockManager),
    DistributedLockRedis(RedisLockProvider),
}

/// A multiplexed connection with `TCP_NODELAY`.
pub async fn plain_connection(url: &str) -> Result<MultiplexedConnection> {
    let info = url.into_connection_info()?.set_tcp_settings(TcpSettings::default().set_nodelay(true));
    let config = AsyncConnectionConfig::new().set_response_timeout(None);
    Ok(redis::Client::open(info)?.get_multiplexed_async_connection_with_config(&config).await?)
}

impl Client {
    pub async fn connect(contender: Contender, site: &Site) -> Result<Self> {
        let url = site.node_url();
        Ok(match contender {
            Contender::HandWritten => Self::HandWritten(plain_connection(&url).await?),
            Contender::Rslock => {
                let mut manager = match site {
                    Site::Cluster(_) => LockManager::new_cluster(vec![url])?,
                    Site::Standalone { .. } => LockManager::new(vec![url]),
                };
                manager.set_retry(u32::MAX, RETRY_DELAY);
                Self::Rslock(manager)
            }
            Contender::DistributedLockRedis => Self::DistributedLockRedis(RedisLockProvider::new(url).await?),
            Contender::Acknowledged => {
                Self::Ours(contender, Locker::builder(site.url()).replica_acks(1).connect().await?)
            }
            _ => Self::Ours(contender, Locker::connect(site.url()).await?),
        })
    }

    pub async fn call(&self, target: Target<'_>, body: impl Future<Output = Result<()>>) -> Result<()> {
        let Target { name, id, .. } = target;
        match self {
            Self::Ours(Contender::Explicit, locker) => locker.lock(key!("<name>:<id>")).run(body).await,
            Self::Ours(Contender::Guard, locker) => {
                let guard = locker.lock(key!("<name>:<id>")).acquire().await?;
                body.await?;
                Ok(guard.release().await?)
            }
            Self::Ours(Contender::Blocking, locker) => blocking(locker, name, id, body),
            Self::Ours(_, locker) => match target.access {
                Access::ReadWrite if target.reads => shared(locker, name, id, body).await,
                Access::Exclusive | Access::ReadWrite => exclusive(locker, name, id, body).await,
                Access::Many(count) => many(locker, name, id, (0..count).collect(), body).await,
                Access::Permits(permits) => limited(locker, name, id, permits, body).await,
                Access::Once => once(locker, name, id, body).await,
                Access::Replay => replay(locker, name, id, body).await,
                Access::MinHold => min_hold(locker, name, id, body).await,
                Access::MaxHold => max_hold(locker, name, id, body).await,
            },
            Self::HandWritten(connection) => by_hand(&mut connection.clone(), target, body).await,
            Self::Rslock(manager) => {
                let lock = manager.lock(target.key().as_bytes(), TTL).await?;
                body.await?;
                manager.unlock(&lock).await;
                Ok(())
            }
            // Its futures are large, and would make every contender's task as large.
            Self::DistributedLockRedis(provider) => Box::pin(by_provider(provider, target, body)).await,
        }
    }
}

macro_rules! annotated {
    ($($function:ident($($options:tt)*);)*) => {$(
        #[distributed_lock(key = "<name>:<id>", locker = locker, $($options)*)]
        async fn $function(locker: &Locker, name: &str, id: u64, body: impl Future<Output = Result<()>>) -> Result<()> {
            body.await
        }
    )*};
}

annotated! {
    exclusive();
    shared(shared);
    once(once = "100ms");
    replay(once = "100ms", replay);
    min_hold(min_hold = "100ms");
    max_hold(max_hold = "10s");
}

#[distributed_lock(keys = ["<name>:<id>:<items[]>"], locker = locker)]
async fn many(
    locker: &Locker,
    name: &str,
    id: u64,
    items: Vec<u64>,
    body: impl Future<Output = Result<()>>,
) -> Result<()> {
    body.await
}

#[distributed_lock(key = "<name>:<id>", permits = permits, locker = locker)]
async fn limited(
    locker: &Locker,
    name: &str,
    id: u64,
    permits: u32,
    body: impl Future<Output = Result<()>>,
) -> Result<()> {
    body.await
}

#[distributed_lock(key = "<name>:<id>", locker = locker)]
fn blocking(locker: &Locker, name: &str, id: u64, body: impl Future<Output = Result<()>>) -> Result<()> {
    body.now_or_never().unwrap_or_else(|| bail!("a blocking call needs an empty body"))
}

/// As rslock pauses.
async fn retry_pause() {
    tokio::time::sleep(RETRY_DELAY.mul_f64(fastrand::f64())).await;
}

async fn by_hand(
    connection: &mut MultiplexedConnection,
    target: Target<'_>,
    body: impl Future<Output = Result<()>>,
) -> Result<()> {
    let (key, owner, ttl) = (target.key(), format!("{:032x}", fastrand::u128(..)), TTL.as_millis() as u64);
    if let Access::Many(count) = target.access {
        let keys: Vec<_> = (0..count).map(|item| format!("{key}:{item}")).collect();
        while !TAKE_ALL.key(&keys).arg(&owner).arg(ttl).invoke_async::<bool>(connection).await? {
            retry_pause().await;
        }
        body.await?;
        return Ok(RELEASE_ALL.key(&keys).arg(&owner).invoke_async(connection).await?);
    }
    let mut set = redis::cmd("SET");
    set.arg(&key).arg(&owner).arg("NX").arg("PX").arg(ttl);
    while !set.query_async::<bool>(connection).await? {
        retry_pause().await;
    }
    body.await?;
    Ok(RELEASE.key(&key).arg(&owner).invoke_async(connection).await?)
}

async fn by_provider(
    provider: &RedisLockProvider,
    target: Target<'_>,
    body: impl Future<Output = Result<()>>,
) -> Result<()> {
    async fn under(handle: impl LockHandle, body: impl Future<Output = Result<()>>) -> Result<()> {
        body.await?;
        Ok(handle.release().await?)
    }

    /// Its own `acquire` either does not wait at all, or backs off for longer than the other peers.
    async fn retrying<H, F: Future<Output = LockResult<Option<H>>>>(attempt: impl Fn() -> F) -> Result<H> {
        loop {
            match attempt().await? {
                Some(handle) => return Ok(handle),
                None => retry_pause().await,
            }
        }
    }

    let key = target.key();
    match target.access {
        Access::ReadWrite if target.reads => {
            let lock = provider.create_reader_writer_lock(&key);
            under(retrying(|| lock.try_acquire_read()).await?, body).await
        }
        Access::ReadWrite => {
            let lock = provider.create_reader_writer_lock(&key);
            under(retrying(|| lock.try_acquire_write()).await?, body).await
        }
        Access::Permits(permits) => {
            let lock = provider.create_semaphore(&key, permits);
            under(retrying(|| lock.try_acquire()).await?, body).await
        }
        _ => {
            let lock = provider.create_lock(&key);
            under(retrying(|| lock.try_acquire()).await?, body).await
        }
    }
}
