//! Reading a URL. It may list several hosts, which no URL library accepts.
//!
//! A password with a stray `/`, `?` or `&` spills into the parts after it, so no message
//! here quotes the URL.

use std::str::FromStr;

use percent_encoding::percent_decode_str;

use super::{Address, Credentials, Deployment, Login, Settings, Transport};

const SCHEMES: &str =
    "the URL must start with redis://, rediss://, valkey://, redis+unix://, redis+sentinel:// or redis+cluster://";
const PARAMETERS: &str = "prefix, allow_eviction, replica_acks, restart_grace, max_waiters, db, password_file, \
                          sentinel_username, sentinel_password, tls_ca, tls_cert and tls_key";

impl Settings {
    pub(crate) fn from_url(url: &str) -> Result<Self, String> {
        let url = url.trim_start_matches('\u{feff}').trim();
        // Some ways of setting a variable keep its quotes.
        let url =
            ['"', '\''].iter().find_map(|quote| url.strip_prefix(*quote)?.strip_suffix(*quote)).unwrap_or(url).trim();
        let (scheme, rest) = url.split_once("://").ok_or(SCHEMES)?;
        let (authority, rest) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        parse(&scheme.to_ascii_lowercase(), authority, rest).map_err(|cause| {
            if rest.contains('@') { format!("{cause}; in a password, write / as %2F and ? as %3F") } else { cause }
        })
    }
}

fn parse(scheme: &str, authority: &str, rest: &str) -> Result<Settings, String> {
    let (family, form) = scheme.split_once('+').unwrap_or((scheme, ""));
    let transport = match family {
        "redis" | "valkey" => Transport::Plain,
        "rediss" | "valkeys" if form != "unix" => Transport::Tls,
        _ => return Err(SCHEMES.into()),
    };
    let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
    let mut segments = path.split('/').filter(|segment| !segment.is_empty());
    let (deployment, default_port) = match form {
        "" | "unix" => (Deployment::Standalone, 6379),
        "cluster" => (Deployment::Cluster, 6379),
        "sentinel" => {
            let master = segments.next().filter(|name| !name.contains('@'));
            let master =
                master.ok_or("a Sentinel URL needs the master's name: redis+sentinel://host:26379/mymaster")?;
            (Deployment::Sentinel { master: decode(master)? }, 26379)
        }
        _ => return Err(SCHEMES.into()),
    };
    let mut settings = Settings::new(deployment, transport);

    let (userinfo, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
    if form == "unix" {
        if !hosts.is_empty() || path.len() < 2 {
            return Err("a socket's URL has an absolute path and no host: redis+unix:///run/redis.sock".into());
        }
        settings.seeds = vec![Address::Unix(decode(path)?.into())];
    } else {
        settings.seeds = hosts.split(',').map(|host| address(host.trim(), default_port)).collect::<Result<_, _>>()?;
        settings.database =
            segments.next().map_or(Ok(0), |database| number("the database in the URL's path", database))?;
        if segments.next().is_some() {
            return Err("the URL's path goes on after the database number".into());
        }
    }
    if settings.deployment == Deployment::Standalone && settings.seeds.len() > 1 {
        return Err("several hosts need redis+sentinel:// or redis+cluster://".into());
    }

    let (username, password) = match userinfo.split_once(':') {
        Some((username, password)) => (decode(username)?, decode(password)?),
        // As `redis-cli -u` reads it.
        None if !query.contains("password_file") => (String::new(), decode(userinfo)?),
        None => (decode(userinfo)?, String::new()),
    };
    settings.login = Login::Fixed(Credentials::new(&username, password));
    let mut sentinel = Credentials::default();
    for parameter in query.split('&').filter(|parameter| !parameter.trim().is_empty()) {
        let (name, value) = parameter.split_once('=').unwrap_or((parameter, ""));
        let name = name.trim();
        let value = decode(value.trim())?;
        match name {
            "prefix" => settings.prefix = value,
            "allow_eviction" => settings.allow_eviction = flag(name, &value)?,
            "replica_acks" => settings.replica_acks = Some(number(name, &value)?),
            "restart_grace" => {
                let grace = humantime::parse_duration(&value);
                settings.restart_grace =
                    grace.map_err(|_| "restart_grace must be a duration with a unit, such as 30s")?;
            }
            "max_waiters" => settings.max_waiters = number(name, &value)?,
            "db" => settings.database = number(name, &value)?,
            "password_file" => settings.login = Login::PasswordFile { username: username.clone(), path: value.into() },
            "sentinel_username" => sentinel.username = value,
            "sentinel_password" => sentinel.password = value,
            "tls_ca" => settings.tls_files.ca = Some(value.into()),
            "tls_cert" => settings.tls_files.cert = Some(value.into()),
            "tls_key" => settings.tls_files.key = Some(value.into()),
            _ if rest.contains('@') || !sentinel.password.is_empty() => {
                return Err(format!("the URL has an unknown parameter; the known ones are {PARAMETERS}"));
            }
            _ => return Err(format!("the URL has an unknown parameter {name:?}; the known ones are {PARAMETERS}")),
        }
    }
    settings.sentinel_login = Login::Fixed(sentinel);
    Ok(settings)
}

fn address(text: &str, default_port: u16) -> Result<Address, String> {
    let (host, port) = match text.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((host, "")) => (host, None),
        Some((host, port)) => (host, Some(port.strip_prefix(':').unwrap_or_default())),
        None if text.matches(':').count() > 1 => {
            return Err("an IPv6 address in the URL needs brackets: [::1]:6379".into());
        }
        None => text.split_once(':').map_or((text, None), |(host, port)| (host, Some(port))),
    };
    if host.is_empty() || !host.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '.' | '-' | '_' | ':')) {
        return Err("the URL's host is missing, or is not a host name or an address".into());
    }
    let port = port.map_or(Some(default_port), |port| port.parse().ok().filter(|port| *port != 0));
    Ok(Address::Tcp { host: host.to_owned(), port: port.ok_or("the URL's port must be a number from 1 to 65535")? })
}

fn decode(text: &str) -> Result<String, String> {
    let decoded = percent_decode_str(text).decode_utf8();
    Ok(decoded.map_err(|_| "the URL has a percent-escape that is not UTF-8; write a literal % as %25")?.into_owned())
}

fn number<T: FromStr>(name: &str, value: &str) -> Result<T, String> {
    value.parse().map_err(|_| format!("{name} must be a whole number"))
}

fn flag(name: &str, value: &str) -> Result<bool, String> {
    match value.to_ascii_lowercase().as_str() {
        "" | "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err(format!("{name} must be true or false")),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
    use proptest::prelude::*;

    use super::*;

    fn tcp(host: &str, port: u16) -> Address {
        Address::Tcp { host: host.into(), port }
    }

    #[test]
    fn a_url_as_people_type_it_reads_like_the_clean_one() {
        for url in
            ["redis://cache:6379/0", " redis://cache\r\n", "\"redis://cache/\"", "REDIS://cache?", "valkey://cache"]
        {
            let settings = Settings::from_url(url).unwrap();
            assert_eq!((settings.seeds, settings.database), (vec![tcp("cache", 6379)], 0), "{url:?}");
        }
    }

    #[test]
    fn every_part_of_a_sentinel_url_is_read() {
        let url = "rediss+sentinel://app:p%40ss@a, [::1]:5000/main/2?prefix=&restart_grace=1m%2030s&allow_eviction&replica_acks=2";
        let settings = Settings::from_url(url).unwrap();
        assert_eq!(settings.deployment, Deployment::Sentinel { master: "main".into() });
        assert_eq!(settings.seeds, [tcp("a", 26379), tcp("::1", 5000)]);
        assert_eq!((settings.transport, settings.database, settings.prefix.as_str()), (Transport::Tls, 2, ""));
        assert_eq!((settings.allow_eviction, settings.replica_acks), (true, Some(2)));
        assert_eq!(settings.restart_grace, Duration::from_secs(90));
        assert!(matches!(settings.login, Login::Fixed(login) if login == Credentials::new("app", "p@ss")));
    }

    #[test]
    fn a_bad_url_is_refused_with_its_cause() {
        for (url, cause) in [
            ("cache:6379", "must start with"),
            ("http://cache", "must start with"),
            ("redis://", "host is missing"),
            ("redis://cache:port", "port must be"),
            ("redis://::1", "brackets"),
            ("redis://a,b", "several hosts"),
            ("redis://cache/first", "database"),
            ("redis+sentinel://a", "master's name"),
            ("redis+unix://run/redis.sock", "absolute path"),
            ("redis://cache?prefx=a", "\"prefx\""),
            ("redis://cache?restart_grace=5", "with a unit"),
            ("redis://:pass/word@cache", "%2F"),
        ] {
            let error = Settings::from_url(url).unwrap_err();
            assert!(error.contains(cause), "{url}: {error}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn an_encoded_password_arrives_whole(password in "\\PC*") {
            let url = format!("redis://app:{}@cache", utf8_percent_encode(&password, NON_ALPHANUMERIC));
            let login = Settings::from_url(&url).unwrap().login;
            prop_assert!(matches!(login, Login::Fixed(login) if login.password == password));
        }

        #[test]
        fn no_part_of_an_unencoded_password_is_shown(
            form in "(|\\+sentinel|\\+cluster)",
            password in "ZZZ([/?#@:&=,%\\[\\] ]{1,2}ZZZ){0,3}",
        ) {
            let path = if form == "+sentinel" { "/main" } else { "" };
            let shown = format!("{:?}", Settings::from_url(&format!("redis{form}://app:{password}@cache{path}")));
            prop_assert!(!shown.contains("ZZZ"), "{}", shown);
        }
    }
}
