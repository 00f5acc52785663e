//! Opening one connection: socket, TLS, login.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::{Either, select};
use redis::{ErrorKind, ProtocolVersion};
use tokio::sync::oneshot;

use super::connection::{Connection, log_in};
use super::logins::Logins;
use super::meter::Meter;
use super::network::{Network, Stream};
use crate::redis::config::{Address, AddressMap, Credentials, Deployment, Login, Settings, Transport};
use crate::redis::wire::faults;
use crate::store::{Executor, Fault, Platform};

pub(crate) struct Dialer {
    platform: Arc<dyn Platform>,
    network: Arc<dyn Network>,
    #[cfg(feature = "tls")]
    tls: Option<Arc<super::tls::Tls>>,
    pub(super) logins: Logins,
    seeds: Vec<Address>,
    /// Who names any address that is not a seed.
    announcer: &'static str,
    address_map: AddressMap,
    /// For each step by itself, so that a distant server is not taken for a silent one.
    step_timeout: Duration,
    /// From then on, files and credentials that fail are taken to be in the middle of a rotation.
    has_connected: AtomicBool,
    /// From then on, a hang-up is not taken for a refusal of HELLO.
    has_spoken_resp3: AtomicBool,
}

/// How a server that was reached did not let the client in.
enum Rebuff {
    Full(Fault),
    HungUp(Fault),
    Refused(Fault),
}

impl Rebuff {
    fn into_fault(self) -> Fault {
        let (Self::Full(fault) | Self::HungUp(fault) | Self::Refused(fault)) = self;
        fault
    }
}

impl Dialer {
    pub fn new(settings: &Settings, platform: Arc<dyn Platform>, network: Arc<dyn Network>) -> Result<Self, Fault> {
        let wants_tls = settings.transport == Transport::Tls;
        if wants_tls && !cfg!(feature = "tls") {
            return Err(Fault::lasting("a rediss URL needs the `tls` feature of lock-core"));
        }
        Ok(Self {
            logins: Logins::new(platform.now()),
            platform,
            network,
            #[cfg(feature = "tls")]
            tls: wants_tls.then(|| super::tls::Tls::new(&settings.tls)).transpose()?.map(Arc::new),
            seeds: settings.seeds.clone(),
            announcer: if settings.deployment == Deployment::Cluster { "the cluster" } else { "the Sentinels" },
            address_map: settings.address_map.clone(),
            step_timeout: settings.timeout * 2,
            has_connected: AtomicBool::new(false),
            has_spoken_resp3: AtomicBool::new(false),
        })
    }

    /// Gives up on a server that does not answer.
    pub async fn in_time<T>(&self, step: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
        self.within_a_step(step, "no answer", "for a slow or distant server, raise timeout").await?
    }

    async fn within_a_step<T>(&self, step: impl Future<Output = T>, cause: &str, advice: &str) -> Result<T, Fault> {
        match select(pin!(step), self.platform.sleep_until(self.platform.now() + self.step_timeout)).await {
            Either::Left((result, _)) => Ok(result),
            Either::Right(_) => Err(Fault::passing(format!("{cause} within {:?}; {advice}", self.step_timeout))),
        }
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
        match self.within_a_step(result, "no credentials", "check their provider or file, or raise timeout").await? {
            Ok(done) => done.map_err(|fault| self.during_a_rotation(fault)),
            Err(_) => Err(Fault::passing("getting the credentials panicked, or could not start")),
        }
    }

    fn during_a_rotation(&self, fault: Fault) -> Fault {
        match fault {
            Fault::Lasting(cause) if self.has_connected() => Fault::Passing(cause),
            fault => fault,
        }
    }

    pub async fn dial(&self, address: &Address, login: &Login, database: u32) -> Result<Connection, Fault> {
        if let Login::Fixed(credentials) = login {
            return self.negotiate(address, credentials, database).await;
        }
        let credentials = self.fetch(login).await?;
        self.negotiate(address, &credentials, database).await.map_err(|fault| self.during_a_rotation(fault))
    }

    /// Like `dial`, for a connection that is made too often to ask for credentials each time.
    pub(super) async fn dial_again(&self, address: &Address, login: &Login) -> Result<Connection, Fault> {
        if let Some(credentials) = self.logins.latest() {
            match self.negotiate(address, &credentials, 0).await {
                Err(Fault::Lasting(_)) => {}
                result => return result,
            }
        }
        self.dial(address, login, 0).await
    }

    pub(super) async fn fetch(&self, login: &Login) -> Result<Credentials, Fault> {
        let login = login.clone();
        let credentials = self.aside(async move { login.credentials().await }).await;
        self.logins.note(credentials.as_ref().ok(), self.platform.now());
        credentials
    }

    pub fn has_connected(&self) -> bool {
        self.has_connected.load(Ordering::Relaxed)
    }

    /// A primary has accepted the credentials and files as they were.
    pub fn note_success(&self) {
        self.has_connected.store(true, Ordering::Relaxed);
    }

    async fn negotiate(
        &self,
        address: &Address,
        credentials: &Credentials,
        database: u32,
    ) -> Result<Connection, Fault> {
        let attempt = |protocol| self.try_login(address, credentials, database, protocol);
        match attempt(ProtocolVersion::RESP3).await? {
            Ok(connection) => return Ok(connection),
            Err(Rebuff::Full(fault)) => return Err(fault),
            Err(Rebuff::HungUp(fault)) if self.has_spoken_resp3.load(Ordering::Relaxed) => return Err(fault),
            // Servers refuse HELLO in many words, and proxies by hanging up. If the cause is another, RESP2 meets it too.
            Err(Rebuff::HungUp(_) | Rebuff::Refused(_)) => {}
        }
        let without_pushes = attempt(ProtocolVersion::RESP2).await?.map_err(Rebuff::into_fault)?;
        // Unless it has passed meanwhile, which must not leave the connection without pushes.
        Ok(attempt(ProtocolVersion::RESP3).await?.unwrap_or(without_pushes))
    }

    /// The outer error is for a server that was not reached.
    async fn try_login(
        &self,
        address: &Address,
        credentials: &Credentials,
        database: u32,
        protocol: ProtocolVersion,
    ) -> Result<Result<Connection, Rebuff>, Fault> {
        let stream = self.open(address).await?;
        let meter = Arc::new(Meter::default());
        let login = log_in(stream, &meter, credentials, database, protocol);
        let result = self.in_time(async { Ok(login.await) }).await?;
        if result.is_ok() && protocol == ProtocolVersion::RESP3 {
            self.has_spoken_resp3.store(true, Ordering::Relaxed);
        }
        Ok(result.map_err(|error| match (error.kind(), meter.opening_error()) {
            (_, Some(reason)) if faults::is_full(reason) => Rebuff::Full(faults::from_text(reason)),
            (ErrorKind::Io | ErrorKind::Parse, Some(reason)) => Rebuff::Refused(faults::from_text(reason)),
            (ErrorKind::Io | ErrorKind::Parse, None) => {
                Rebuff::HungUp(Fault::passing(format!("{}; {}", faults::from_client(&error).cause(), self.advice())))
            }
            _ => Rebuff::Refused(faults::from_client(&error)),
        }))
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
        let reachable = self.address_map.reachable(address);
        let socket = self.within_a_step(self.open_socket(&reachable), "no connection", "check the address").await;
        let socket = socket.flatten().map_err(|fault| self.say_whose_address(fault, address, &reachable))?;
        #[cfg(feature = "tls")]
        if let Some(tls) = self.tls.clone() {
            // What a cluster or Sentinel announces is often an IP address, which certificates seldom name.
            let seeds = self.seeds.iter().filter(|_| !self.seeds.contains(address));
            let hosts = [address, &reachable].into_iter().chain(seeds).filter_map(Address::host);
            let hosts: Vec<_> = hosts.map(str::to_owned).collect();
            let client = self.aside(async move { tls.client(&hosts) }).await?;
            let advice = "check that the server uses TLS on this port";
            return Ok(Box::new(self.within_a_step(client.connect(socket), "no TLS handshake", advice).await??));
        }
        Ok(socket)
    }

    async fn open_socket(&self, address: &Address) -> Result<Box<dyn Stream>, Fault> {
        let unreachable = |error| Fault::passing(format!("cannot connect: {error}"));
        match address {
            Address::Tcp { host, port } => self.network.connect(host, *port).await.map_err(unreachable),
            #[cfg(unix)]
            Address::Unix(path) => Ok(Box::new(tokio::net::UnixStream::connect(path).await.map_err(unreachable)?)),
            #[cfg(not(unix))]
            Address::Unix(_) => Err(Fault::lasting("this system has no Unix sockets")),
        }
    }

    /// Explains an address that the user has not typed.
    fn say_whose_address(&self, fault: Fault, address: &Address, reachable: &Address) -> Fault {
        let cause = fault.cause();
        if reachable != address {
            Fault::passing(format!("{cause} (at {reachable}, by address_map)"))
        } else if self.seeds.contains(address) {
            fault
        } else {
            let seeds: Vec<_> = self.seeds.iter().map(Address::to_string).collect();
            Fault::passing(format!(
                "{cause} (announced by {} at {}; if that server is up, give its reachable address in address_map)",
                self.announcer,
                seeds.join(", ")
            ))
        }
    }
}
