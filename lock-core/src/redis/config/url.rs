//! Reading a URL. It may list several hosts, which no URL library accepts.
//!
//! A password with a stray `/`, `?` or `&` spills into the parts after it, so no message
//! here quotes the URL.

use percent_encoding::percent_decode_str;

use super::parameters::{Draft, number};
use super::{Address, Credentials, Deployment, Settings, TlsVerify, Transport, connection_string};

const SCHEMES: &str =
    "the URL must start with redis://, rediss://, valkey://, redis+unix://, redis+sentinel:// or redis+cluster://";

impl Settings {
    pub(crate) fn from_url(url: &str) -> Result<Self, String> {
        let url = url.trim_start_matches('\u{feff}').trim();
        // Some ways of setting a variable keep its quotes.
        let url =
            ['"', '\''].iter().find_map(|quote| url.strip_prefix(*quote)?.strip_suffix(*quote)).unwrap_or(url).trim();
        if connection_string::is_one(url) {
            return connection_string::parse(url);
        }
        if let Some(url) = url.strip_suffix("#insecure") {
            let mut settings = Self::from_plain_url(url)?;
            settings.tls.verify = Some(TlsVerify::None);
            return Ok(settings);
        }
        Self::from_plain_url(url)
    }

    fn from_plain_url(url: &str) -> Result<Self, String> {
        let (scheme, rest) = url.split_once("://").ok_or(SCHEMES)?;
        let (authority, rest) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        parse(&scheme.to_ascii_lowercase(), authority, rest).map_err(|cause| {
            if rest.contains('@') { format!("{cause}; in a password, write / as %2F and ? as %3F") } else { cause }
        })
    }
}

fn parse(scheme: &str, authority: &str, rest: &str) -> Result<Settings, String> {
    let (family, form) = match scheme {
        "unix" => ("redis", "unix"),
        _ => scheme.split_once('+').unwrap_or((scheme, "")),
    };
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
        settings.seeds = hosts.split(',').map(|host| Address::parse(host, default_port)).collect::<Result<_, _>>()?;
        settings.database =
            segments.next().map_or(Ok(0), |database| number("the database in the URL's path", database))?;
        if segments.next().is_some() {
            return Err("the URL's path goes on after the database number".into());
        }
    }
    if settings.deployment == Deployment::Standalone && settings.seeds.len() > 1 {
        return Err("several hosts need redis+sentinel:// or redis+cluster://".into());
    }

    let mut draft = Draft::new(settings);
    if let Some((username, password)) = userinfo.split_once(':') {
        draft.credentials = Credentials::new(decode(username)?, decode(password)?);
    }
    for parameter in query.split('&').filter(|parameter| !parameter.trim().is_empty()) {
        let (name, value) = parameter.split_once('=').unwrap_or((parameter, ""));
        draft.set(name.trim(), decode(value.trim())?)?;
    }
    if !userinfo.contains(':') {
        draft.set_lone_userinfo(decode(userinfo)?);
    }
    Ok(draft.finish())
}

fn decode(text: &str) -> Result<String, String> {
    let decoded = percent_decode_str(text).decode_utf8();
    Ok(decoded.map_err(|_| "the URL has a percent-escape that is not UTF-8; write a literal % as %25")?.into_owned())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
    use proptest::prelude::*;

    use super::*;
    use crate::redis::config::Login;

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
        assert_eq!(settings.restart_grace, Some(Duration::from_secs(90)));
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
            ("redis://cache?replicaAcks=1", "did you mean replica_acks?"),
            ("redis://cache?timout=1s", "did you mean timeout?"),
            ("redis://cache?bd=1", "did you mean db?"),
            ("redis://cache?timeout=5", "with a unit"),
            ("rediss://cache?tls_verify=off", "full, ca or none"),
            ("rediss://cache?ssl_ciphers=RC4", "unknown TLS parameter"),
            ("redis://cache?address_map=a:1", "announced=reachable"),
            ("redis://cache?address_map=a:1=b:port", "in address_map, the port"),
            ("redis://cache?protocol=resp3?prefix=app:", "join them with &"),
            ("cache,abortConnect=False;ssl=True", "join them with &"),
            ("redis://cache?restart_grace_period=30s", "did you mean restart_grace?"),
            ("redis://cache?password=pw&d=rest", "unknown parameter; did you mean"),
            ("redis://cache?tsl=true", "unknown TLS parameter"),
            ("cache,useSsl=True", "unknown TLS parameter"),
            ("cache,password=with,comma", "cannot have a comma"),
            ("a,b,ssl=True", "several hosts"),
            (",ssl=True", "host is missing"),
        ] {
            let error = Settings::from_url(url).unwrap_err();
            assert!(error.contains(cause), "{url}: {error}");
        }
    }

    #[test]
    fn a_wish_for_verification_needs_tls() {
        for url in ["redis://cache?tls_verify=full", "redis://cache?ssl_cert_reqs=required"] {
            assert!(Settings::from_url(url).unwrap().validate().unwrap_err().contains("rediss"), "{url}");
        }
    }

    fn shown(url: &str) -> String {
        let settings = Settings::from_url(url).unwrap_or_else(|cause| panic!("{url}: {cause}"));
        let Login::Fixed(login) = &settings.login else { panic!("{url}") };
        format!("{settings:?} {} {}", login.username, login.password)
    }

    #[test]
    fn another_clients_url_reads_like_ours() {
        for (theirs, ours) in [
            ("redis://cache/?protocol=resp3", "redis://cache"),
            ("redis://cache?socket_timeout=5&health_check_interval=30&max_retries=3&family=6", "redis://cache"),
            ("unix:///run/redis.sock?db=1&user=app&pass=pw", "redis+unix://app:pw@/run/redis.sock?db=1"),
            ("redis://app@cache?Password=pw&database=2", "redis://app:pw@cache/2"),
            ("rediss://cache:6380/#insecure", "rediss://cache:6380?tls_verify=none"),
            ("rediss://cache?ssl_cert_reqs=CERT_NONE&ssl_check_hostname=false", "rediss://cache?tls_verify=none"),
            ("rediss://cache?ssl_cert_reqs=required&skip_verify=false&ssl=false", "rediss://cache?tls_verify=full"),
            (
                "redis://cache?ssl=true&ssl_ca_certs=/ca&ssl_check_hostname=no",
                "rediss://cache?tls_ca=/ca&tls_verify=ca",
            ),
            ("cache:6380,password=a/b+c%41=,ssl=True,abortConnect=False", "rediss://:a%2Fb+c%2541=@cache:6380"),
            ("cache, ssl=true, sslHost=name, defaultDatabase=3,", "rediss://cache:6380/3?tls_server_name=name"),
            ("a,b:5000,serviceName=main,prefix=app:", "redis+sentinel://a,b:5000/main?prefix=app:"),
        ] {
            assert_eq!(shown(theirs), shown(ours));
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
        fn no_part_of_a_connection_strings_password_is_shown(password in "ZZZ([/?#@:&=,% ]{1,2}ZZZ){0,3}") {
            let shown = format!("{:?}", Settings::from_url(&format!("cache,password={password},ssl=True")));
            prop_assert!(!shown.contains("ZZZ"), "{}", shown);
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
