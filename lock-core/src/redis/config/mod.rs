//! A Redis locker's settings. No `Debug` output here shows a password.

mod address;
mod connection_string;
mod parameters;
mod url;

use std::fmt;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

pub(crate) use self::address::{Address, AddressMap};
use crate::store::{DEFAULT_MAX_WAITERS, Fault, SILENCE};

const MAX_PREFIX_BYTES: usize = 256;
const TIMEOUTS: RangeInclusive<Duration> = Duration::from_millis(100)..=Duration::from_mins(10);

/// The part of a key that a cluster hashes instead of the whole.
pub(crate) fn hash_tag(key: &str) -> Option<&str> {
    Some(key.split_once('{')?.1.split_once('}')?.0).filter(|tag| !tag.is_empty())
}

/// A user name and password for Redis.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Credentials {
    pub(crate) username: String,
    pub(crate) password: String,
}

impl Credentials {
    /// An empty `username` is the server's default user.
    pub fn new(username: impl Into<String>, password: impl Into<String>) -> Self {
        Self { username: username.into(), password: password.into() }
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Credentials").finish_non_exhaustive()
    }
}

/// Where credentials come from when a connection is made.
#[derive(Clone)]
pub(crate) enum Login {
    Fixed(Credentials),
    PasswordFile { username: String, path: PathBuf },
    Provider(Arc<dyn Fn() -> BoxFuture<'static, Result<Credentials, String>> + Send + Sync>),
}

impl Login {
    /// Unless they are fixed, this reads a file or runs user code.
    pub async fn credentials(&self) -> Result<Credentials, Fault> {
        match self {
            Self::Fixed(credentials) => Ok(credentials.clone()),
            Self::PasswordFile { username, path } => match std::fs::read_to_string(path) {
                Ok(password) => Ok(Credentials::new(username, password.trim_start_matches('\u{feff}').trim())),
                Err(error) => Err(Fault::lasting(format!("cannot read password_file {path:?}: {error}"))),
            },
            Self::Provider(provider) => {
                provider().await.map_err(|error| Fault::passing(format!("the credentials provider failed: {error}")))
            }
        }
    }
}

impl fmt::Debug for Login {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("..")
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Deployment {
    Standalone,
    Sentinel { master: String },
    Cluster,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Transport {
    Plain,
    Tls,
}

/// How much of a server's TLS certificate is checked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TlsVerify {
    /// That a trusted authority has issued it, and that it names the server.
    #[default]
    Full,
    /// Only that a trusted authority has issued it.
    Ca,
    /// Nothing. Traffic is encrypted, but anyone on the path can pose as the server.
    None,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct TlsSettings {
    /// `None` if the user has not said.
    pub verify: Option<TlsVerify>,
    pub server_name: Option<String>,
    pub ca: Option<PathBuf>,
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

#[derive(Debug)]
pub(crate) struct Settings {
    pub deployment: Deployment,
    /// The server, the Sentinels, or some of the cluster's nodes.
    pub seeds: Vec<Address>,
    pub transport: Transport,
    pub tls: TlsSettings,
    pub address_map: AddressMap,
    /// How long a server may be silent while it owes an answer.
    pub timeout: Duration,
    pub login: Login,
    pub sentinel_login: Login,
    pub database: u32,
    pub prefix: String,
    pub allow_eviction: bool,
    /// `None` if only `once` markers wait, and only while there is a replica.
    pub replica_acks: Option<u32>,
    /// `None` for the trust rule's own delay.
    pub restart_grace: Option<Duration>,
    pub max_waiters: usize,
}

impl Settings {
    fn new(deployment: Deployment, transport: Transport) -> Self {
        Self {
            deployment,
            seeds: Vec::new(),
            transport,
            tls: TlsSettings::default(),
            address_map: AddressMap::default(),
            timeout: SILENCE,
            login: Login::Fixed(Credentials::default()),
            sentinel_login: Login::Fixed(Credentials::default()),
            database: 0,
            prefix: "lock:".to_owned(),
            allow_eviction: false,
            replica_acks: None,
            restart_grace: None,
            max_waiters: DEFAULT_MAX_WAITERS,
        }
    }

    pub fn validate(&self) -> Result<(), &'static str> {
        let TlsSettings { verify, server_name, ca, cert, key } = &self.tls;
        let wants_verification = matches!(verify, Some(TlsVerify::Full | TlsVerify::Ca));
        let has_tls_settings =
            wants_verification || server_name.is_some() || ca.is_some() || cert.is_some() || key.is_some();
        if self.prefix.len() > MAX_PREFIX_BYTES {
            Err("prefix is longer than 256 bytes")
        } else if self.prefix.contains('{') && hash_tag(&self.prefix).is_none() {
            Err("a { in prefix must open a whole hash tag, as in {app}:")
        } else if self.max_waiters == 0 {
            Err("max_waiters must be at least 1; for calls that never queue, use wait = \"0s\"")
        } else if !TIMEOUTS.contains(&self.timeout) {
            Err("timeout must be from 100 ms to 10 minutes")
        } else if self.transport == Transport::Plain && has_tls_settings {
            Err("the TLS settings need a rediss URL")
        } else if cert.is_some() != key.is_some() {
            Err("tls_cert and tls_key go together")
        } else {
            Ok(())
        }
    }
}
