//! The named settings in a URL or a connection string.
//!
//! An application's own URL should work as it is. So other clients' names for our settings are understood,
//! and their other settings are ignored, unless one looks like a slip or could weaken TLS unnoticed.

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use strsim::damerau_levenshtein;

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
    /// What follows one may be the rest of it.
    has_password_parameter: bool,
}

impl Draft {
    pub fn new(settings: Settings) -> Self {
        let none = Credentials::default;
        Self {
            settings,
            credentials: none(),
            password_file: None,
            sentinel_credentials: none(),
            has_password_parameter: false,
        }
    }

    pub fn set(&mut self, name: &str, value: String) -> Result<(), String> {
        self.has_password_parameter |= matches!(&*plain(name), "pass" | "password" | "sentinelpassword");
        let settings = &mut self.settings;
        match name {
            "prefix" => settings.prefix = value,
            "allow_eviction" => settings.allow_eviction = flag(name, &value)?,
            "replica_acks" => settings.replica_acks = Some(number(name, &value)?),
            "restart_grace" => settings.restart_grace = Some(duration(name, &value)?),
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
            "tls_verify" => settings.tls.verify = Some(verification(&value)?),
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
            "sslcertreqs" => match &*plain(&value) {
                "none" | "certnone" => settings.tls.verify = Some(TlsVerify::None),
                "required" | "certrequired" | "optional" | "certoptional" => {
                    settings.tls.verify.get_or_insert(TlsVerify::Full);
                }
                _ => return Err("ssl_cert_reqs must be required or none".into()),
            },
            "skipverify" if flag(name, &value)? => settings.tls.verify = Some(TlsVerify::None),
            "sslcheckhostname" if !flag(name, &value)? && settings.tls.verify != Some(TlsVerify::None) => {
                settings.tls.verify = Some(TlsVerify::Ca);
            }
            "ssl" | "tls" | "sslcheckhostname" => {}
            _ => self.check_that_it_may_be_ignored(name, &value)?,
        }
        Ok(())
    }

    /// A name is quoted only if it is nearly one of ours, and cannot be the rest of a password.
    fn check_that_it_may_be_ignored(&self, name: &str, value: &str) -> Result<(), String> {
        let plain_name = plain(name);
        let is_word = !plain_name.is_empty() && plain_name.chars().all(|c| c.is_ascii_alphanumeric() || c == '.');
        let is_about_tls = |word: &str| plain_name.contains(word) || damerau_levenshtein(&plain_name, word) == 1;
        if !is_word || value.contains('@') {
            Err(format!("the URL has an unknown parameter; the known ones are {}", OURS.join(", ")))
        } else if value.contains(['=', '?', ';']) {
            Err("a parameter seems to contain another; join them with & in a URL, and with , in a connection string"
                .into())
        } else if let Some(ours) = OURS.into_iter().find(|ours| is_a_slip_for(&plain_name, ours)) {
            let shown = if self.has_password_parameter { String::new() } else { format!(" {name:?}") };
            Err(format!("the URL has an unknown parameter{shown}; did you mean {ours}?"))
        } else if plain_name != "sslprotocols" && (is_about_tls("tls") || is_about_tls("ssl")) {
            let ours: Vec<_> = OURS.into_iter().filter(|ours| ours.starts_with("tls")).collect();
            Err(format!("the URL has an unknown TLS parameter; use rediss://, with any of {}", ours.join(", ")))
        } else {
            Ok(())
        }
    }

    /// Takes the text before a URL's `@`, where that has no colon. As for `redis-cli -u` it is the password,
    /// unless that is given elsewhere.
    pub fn set_lone_userinfo(&mut self, text: String) {
        let Credentials { username, password } = &mut self.credentials;
        if password.is_empty() && self.password_file.is_none() {
            *password = text;
        } else if username.is_empty() {
            *username = text;
        }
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

fn is_a_slip_for(plain_name: &str, ours: &str) -> bool {
    let is_longer_form = ours.contains('_') && plain_name.starts_with(&plain(ours));
    is_longer_form || damerau_levenshtein(plain_name, &plain(ours)) <= (ours.len() / 3).clamp(1, 2)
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
