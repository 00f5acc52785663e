//! Opening one connection: socket, TLS, login.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{Either, select};
use redis::{ErrorKind, ProtocolVersion, RedisError};
use tokio::sync::oneshot;

use super::connection::{Connection, log_in};
use super::network::{Network, Stream};
use crate::redis::config::{Address, Credentials, Login, Settings, Transport};
use crate::redis::wire::faults;
use crate::store::{Executor, Fault, Platform};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

/// Gives up on a server that does not answer.
pub(crate) async fn in_time<T>(
    platform: &dyn Platform,
    work: impl Future<Output = Result<T, Fault>>,
) -> Result<T, Fault> {
    match select(pin!(work), platform.sleep_until(platform.now() + CONNECT_TIMEOUT)).await {
        Either::Left((result, _)) => result,
        Either::Right(_) => Err(Fault::passing("no answer within 2 s; check the address, and whether it uses TLS")),
    }
}

pub(crate) struct Dialer {
    platform: Arc<dyn Platform>,
    network: Arc<dyn Network>,
    #[cfg(feature = "tls")]
    tls: Option<Arc<super::tls::Tls>>,
}

impl Dialer {
    pub fn new(settings: &Settings, platform: Arc<dyn Platform>, network: Arc<dyn Network>) -> Result<Self, Fault> {
        let wants_tls = settings.transport == Transport::Tls;
        if wants_tls && !cfg!(feature = "tls") {
            return Err(Fault::lasting("a rediss URL needs the `tls` feature of lock-core"));
        }
        Ok(Self {
            platform,
            network,
            #[cfg(feature = "tls")]
            tls: wants_tls.then(|| super::tls::Tls::new(&settings.tls_files)).transpose()?.map(Arc::new),
        })
    }

    /// Runs work that may block or panic away from this thread, which may be the one that renews.
    async fn aside<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, Fault>> + Send + 'static,
    ) -> Result<T, Fault> {
        let (mut sender, result) = oneshot::channel();
        let task = async move {
            let done = match select(pin!(work), pin!(sender.closed())).await {
                Either::Left((done, _)) => done,
                Either::Right(_) => return,
            };
            drop(sender.send(done));
        };
        self.platform.spawn(Executor::UserCode, Box::pin(task));
        result.await.unwrap_or_else(|_| Err(Fault::passing("getting the credentials panicked, or could not start")))
    }

    async fn credentials(&self, login: &Login) -> Result<Credentials, Fault> {
        match login.clone() {
            Login::Fixed(credentials) => Ok(credentials),
            login => self.aside(async move { login.credentials().await }).await,
        }
    }

    pub async fn dial(&self, address: &Address, login: &Login, database: u32) -> Result<Connection, Fault> {
        let credentials = self.credentials(login).await?;
        let mut result = log_in(self.open(address).await?, &credentials, database, ProtocolVersion::RESP3).await;
        let is_unanswered = |error: &RedisError| matches!(error.kind(), ErrorKind::Io | ErrorKind::Parse);
        // Servers refuse HELLO in many words. If the cause is another, RESP2 meets it too.
        if result.as_ref().is_err_and(|error| !is_unanswered(error)) {
            result = log_in(self.open(address).await?, &credentials, database, ProtocolVersion::RESP2).await;
            // Unless it has passed meanwhile, which must not leave the connection without pushes.
            if result.is_ok()
                && let Ok(stream) = self.open(address).await
            {
                result = log_in(stream, &credentials, database, ProtocolVersion::RESP3).await.or(result);
            }
        }
        result.map_err(|error| match faults::from_client(&error) {
            fault if is_unanswered(&error) => Fault::passing(format!("{}; {}", fault.cause(), self.advice())),
            fault => fault,
        })
    }

    /// What to check when a server hangs up before it has said anything.
    fn advice(&self) -> &'static str {
        #[cfg(feature = "tls")]
        if self.tls.is_some() {
            return "if the server wants a client certificate, check tls_cert and tls_key";
        }
        "if the server uses TLS, the URL must start with rediss"
    }

    async fn open(&self, address: &Address) -> Result<Box<dyn Stream>, Fault> {
        let unreachable = |error| Fault::passing(format!("cannot connect: {error}"));
        match address {
            Address::Tcp { host, port } => {
                let socket = self.network.connect(host, *port).await.map_err(unreachable)?;
                #[cfg(feature = "tls")]
                if let Some(tls) = self.tls.clone() {
                    let config = self.aside(async move { tls.config() }).await?;
                    return Ok(Box::new(super::tls::connect(config, host, socket).await?));
                }
                Ok(socket)
            }
            #[cfg(unix)]
            Address::Unix(path) => Ok(Box::new(tokio::net::UnixStream::connect(path).await.map_err(unreachable)?)),
            #[cfg(not(unix))]
            Address::Unix(_) => Err(Fault::lasting("this system has no Unix sockets")),
        }
    }
}
