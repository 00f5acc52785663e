//! The named settings in a URL or a connection string.
//!
//! An application's own URL should work as it is. So other clients' names for our settings are understood,
//! and their other settings are ignored, unless one looks like a slip or could weaken TLS unnoticed.

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use super::{Credentials, Login, Settings, TlsVerify, Transport};

const OURS: [&str; 16] = [
    "prefix",
    "allow_eviction",
    "replica_acks",
    "restart_grace",
    "max_waiters",
    "timeout",
    "address_map",
    "db",
    "password_file",
    "sentinel_username",
    "sentinel_password",
    "tls_ca",
    "tls_cert",
    "tls_key",
    "tls_server_name",
    "tls_verify",
];

/// Settings that are still being read.
pub(super) struct Draft {
    pub settings: Settings,
    pub credentials: Credentials,
    password_file: Option<PathBuf>,
    sentinel_credentials: Credentials,
}

impl Draft {
    pub fn new(settings: Settings) -> Self {
        let none = Credentials::default;
        Self { settings, credentials: none(), password_file: None, sentinel_credentials: none() }
    }

    pub fn set(&mut self, name: &str, value: String) -> Result<(), String> {
        let settings = &mut self.settings;
        match name {
            "prefix" => settings.prefix = value,
            "allow_eviction" => settings.allow_eviction = flag(name, &value)?,
            "replica_acks" => settings.replica_acks = Some(number(name, &value)?),
            "restart_grace" => settings.restart_grace = duration(name, &value)?,
            "max_waiters" => settings.max_waiters = number(name, &value)?,
            "timeout" => settings.timeout = duration(name, &value)?,
            "address_map" => settings.address_map.add_all(&value)?,
            "db" => settings.database = number(name, &value)?,
            "password_file" => self.password_file = Some(value.into()),
            "sentinel_username" => self.sentinel_credentials.username = value,
            "sentinel_password" => self.sentinel_credentials.password = value,
            "tls_ca" => settings.tls.ca = Some(value.into()),
            "tls_cert" => settings.tls.cert = Some(value.into()),
            "tls_key" => settings.tls.key = Some(value.into()),
            "tls_server_name" => settings.tls.server_name = Some(value),
            "tls_verify" => settings.tls.verify = verification(&value)?,
            _ => self.set_as_other_clients_do(name, value)?,
        }
        Ok(())
    }

    fn set_as_other_clients_do(&mut self, name: &str, value: String) -> Result<(), String> {
        let settings = &mut self.settings;
        match &*plain(name) {
            "user" | "username" => self.credentials.username = value,
            "pass" | "password" => self.credentials.password = value,
            "database" | "defaultdatabase" => settings.database = number(name, &value)?,
            // It can only turn TLS on.
            "ssl" | "tls" if flag(name, &value)? => settings.transport = Transport::Tls,
            "sslcacerts" => settings.tls.ca = Some(value.into()),
            "sslcertfile" => settings.tls.cert = Some(value.into()),
            "sslkeyfile" => settings.tls.key = Some(value.into()),
            "sslhost" => settings.tls.server_name = Some(value),
            "sslcertreqs" if matches!(&*plain(&value), "none" | "certnone") => settings.tls.verify = TlsVerify::None,
            "skipverify" if flag(name, &value)? => settings.tls.verify = TlsVerify::None,
            "sslcheckhostname" if !flag(name, &value)? && settings.tls.verify == TlsVerify::Full => {
                settings.tls.verify = TlsVerify::Ca;
            }
            "ssl" | "tls" | "sslcertreqs" | "sslcheckhostname" | "sslprotocols" => {}
            _ => may_ignore(name, &value)?,
        }
        Ok(())
    }

    pub fn finish(mut self) -> Settings {
        self.settings.login = match self.password_file {
            Some(path) => Login::PasswordFile { username: self.credentials.username, path },
            None => Login::Fixed(self.credentials),
        };
        self.settings.sentinel_login = Login::Fixed(self.sentinel_credentials);
        self.settings
    }
}

/// Without the differences in how clients spell a name.
pub(super) fn plain(name: &str) -> String {
    name.replace(['_', '-'], "").to_ascii_lowercase()
}

/// Only a name that is nearly one of ours is quoted, since any other may be part of a password.
fn may_ignore(name: &str, value: &str) -> Result<(), String> {
    let plain_name = plain(name);
    let is_near = |ours: &&&str| strsim::damerau_levenshtein(&plain_name, &plain(ours)) <= (ours.len() / 3).clamp(1, 2);
    let is_word = !plain_name.is_empty() && plain_name.chars().all(|c| c.is_ascii_alphanumeric() || c == '.');
    if !is_word || value.contains('@') {
        Err(format!("the URL has an unknown parameter; the known ones are {}", OURS.join(", ")))
    } else if let Some(ours) = OURS.iter().find(is_near) {
        Err(format!("the URL has an unknown parameter {name:?}; did you mean {ours}?"))
    } else if plain_name.starts_with("tls") || plain_name.starts_with("ssl") {
        let ours: Vec<_> = OURS.into_iter().filter(|ours| ours.starts_with("tls")).collect();
        Err(format!("the URL has an unknown TLS parameter; the known ones are {}", ours.join(", ")))
    } else {
        Ok(())
    }
}

pub(super) fn number<T: FromStr>(name: &str, value: &str) -> Result<T, String> {
    value.parse().map_err(|_| format!("{name} must be a whole number"))
}

fn duration(name: &str, value: &str) -> Result<Duration, String> {
    humantime::parse_duration(value).map_err(|_| format!("{name} must be a duration with a unit, such as 5s"))
}

fn flag(name: &str, value: &str) -> Result<bool, String> {
    match value.to_ascii_lowercase().as_str() {
        "" | "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err(format!("{name} must be true or false")),
    }
}

fn verification(value: &str) -> Result<TlsVerify, String> {
    match value.to_ascii_lowercase().as_str() {
        "full" => Ok(TlsVerify::Full),
        "ca" => Ok(TlsVerify::Ca),
        "none" => Ok(TlsVerify::None),
        _ => Err("tls_verify must be full, ca or none".into()),
    }
}
