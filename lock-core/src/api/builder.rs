//! Making a Redis locker.

use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;

use crate::driver::{Driver, System, Timekeeper, block_on};
use crate::redis::{Dialer, Login, Network, RedisStore, Settings, Tcp};
use crate::store::Platform;
use crate::{Credentials, LockError, Locker, TlsVerify};

/// The settings of a Redis [`Locker`]. Each method overrides the URL query parameter of the
/// same name.
#[derive(Debug)]
#[must_use = "a builder does nothing until it connects"]
pub struct Builder(Result<Settings, LockError>);

impl Builder {
    pub(crate) fn new(url: &str) -> Self {
        Self(Settings::from_url(url).map_err(LockError::invalid))
    }

    fn set(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        if let Ok(settings) = &mut self.0 {
            change(settings);
        }
        self
    }

    /// Goes before every key; `lock:` by default, and may be empty.
    pub fn prefix(self, prefix: impl Into<String>) -> Self {
        self.set(|settings| settings.prefix = prefix.into())
    }

    /// Runs `once` bodies on a server that has evicted keys and still may, although a marker can be gone.
    /// Off by default.
    pub fn allow_eviction(self, allow: bool) -> Self {
        self.set(|settings| settings.allow_eviction = allow)
    }

    /// How many replicas must acknowledge each grant, renewal, release and `once` marker. By default only
    /// markers wait, for one replica while there is one.
    pub fn replica_acks(self, replicas: u32) -> Self {
        self.set(|settings| settings.replica_acks = Some(replicas))
    }

    /// By default no body starts for 1.7 s after a server may have forgotten a lock. Zero turns that off, for
    /// tests. With more, no lock is taken on a server that started less than this long ago: the longest ttl
    /// outlasts even the bodies that cannot be paused.
    pub fn restart_grace(self, grace: Duration) -> Self {
        self.set(|settings| settings.restart_grace = Some(grace))
    }

    /// How many calls of this process may wait for one key; 100,000 by default. Any more get
    /// [`LockError::Busy`] at once.
    pub fn max_waiters(self, limit: usize) -> Self {
        self.set(|settings| settings.max_waiters = limit)
    }

    /// How long a server that owes an answer may send nothing before its connection counts as broken; 1 s by
    /// default. Each step of connecting gets twice as long.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.set(|settings| settings.timeout = timeout)
    }

    /// Connects to `reachable` wherever a cluster or Sentinel names `announced`, as is needed behind NAT or
    /// Docker. Each is `host:port`, or a host alone for all its ports. Call it once for each address.
    /// It applies to the URL's own hosts too.
    pub fn address_map(self, announced: &str, reachable: &str) -> Self {
        Self(self.0.and_then(|mut settings| {
            settings.address_map.add(announced, reachable).map_err(LockError::invalid)?;
            Ok(settings)
        }))
    }

    /// Asks `provider` for credentials at each new connection, and at least once a minute while the locker is in
    /// use, so that they can rotate. Open connections log in again when they change. It runs
    /// on a tokio runtime of the library's, which all providers share.
    pub fn credentials<F, E>(self, provider: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Credentials, E>> + Send + 'static,
        E: Display,
    {
        let provider = move || provider().map(|result| result.map_err(|error| error.to_string())).boxed();
        self.set(|settings| settings.login = Login::Provider(Arc::new(provider)))
    }

    /// The credentials of the Sentinels themselves; none by default. The URL parameters are
    /// `sentinel_username` and `sentinel_password`.
    pub fn sentinel_credentials(self, credentials: Credentials) -> Self {
        self.set(|settings| settings.sentinel_login = Login::Fixed(credentials))
    }

    /// Trusts the certificates in this PEM file instead of the system's roots.
    pub fn tls_ca(self, certificates: impl Into<PathBuf>) -> Self {
        self.set(|settings| settings.tls.ca = Some(certificates.into()))
    }

    /// The name that every server's certificate must have. By default that is the host that is dialled or,
    /// for an address that a cluster or Sentinel announces, any host in the URL.
    pub fn tls_server_name(self, name: impl Into<String>) -> Self {
        self.set(|settings| settings.tls.server_name = Some(name.into()))
    }

    /// How much of a server's certificate is checked; all of it by default.
    pub fn tls_verify(self, verify: TlsVerify) -> Self {
        self.set(|settings| settings.tls.verify = Some(verify))
    }

    /// Presents a client certificate, from PEM files that are read at each new connection.
    /// The URL parameters are `tls_cert` and `tls_key`.
    pub fn tls_identity(self, certificate: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        self.set(|settings| {
            settings.tls.cert = Some(certificate.into());
            settings.tls.key = Some(key.into());
        })
    }

    /// Connects. On a server that is new, or may just have forgotten locks, it waits up to 1.7 s until bodies may start.
    ///
    /// # Errors
    ///
    /// [`LockError::Invalid`] for a bad URL or setting, wrong credentials or the wrong kind of
    /// server; [`LockError::Unavailable`] if no server answers a step of connecting within twice the
    /// [`timeout`](Self::timeout).
    pub async fn connect(self) -> Result<Locker, LockError> {
        let locker = self.start()?;
        locker.driver.store.check().await.map_err(LockError::failed)?;
        Ok(locker)
    }

    /// [`connect`](Self::connect) for plain code.
    ///
    /// # Errors
    ///
    /// As for [`connect`](Self::connect).
    pub fn connect_blocking(self) -> Result<Locker, LockError> {
        block_on(self.connect())
    }

    /// A locker that connects in the background.
    pub(crate) fn start(self) -> Result<Locker, LockError> {
        let platform = System::on_real_time().map_err(LockError::failed)?;
        self.start_on(platform.clone(), Arc::new(Tcp(platform)))
    }

    pub(crate) fn start_on(self, platform: Arc<dyn Platform>, network: Arc<dyn Network>) -> Result<Locker, LockError> {
        let settings = self.0?;
        settings.validate().map_err(LockError::invalid)?;
        let max_waiters = settings.max_waiters;
        let dialer = Dialer::new(&settings, platform.clone(), network).map_err(LockError::failed)?;
        let driver = Driver::start(platform.clone(), Timekeeper::Watchdog, max_waiters, |events| {
            RedisStore::new(settings, dialer, platform, events)
        });
        Ok(Locker { driver })
    }
}
