//! Where a server is, and where it is reached if that differs from what it announces.

use std::fmt;
use std::path::PathBuf;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Address {
    Tcp { host: String, port: u16 },
    Unix(PathBuf),
}

impl Address {
    /// Reads `host` or `host:port` as users write it.
    pub(super) fn parse(text: &str, default_port: u16) -> Result<Self, String> {
        let Endpoint { host, port } = Endpoint::parse(text)?;
        Ok(Self::Tcp { host, port: port.unwrap_or(default_port) })
    }

    #[cfg(feature = "tls")]
    pub fn host(&self) -> Option<&str> {
        match self {
            Self::Tcp { host, .. } => Some(host),
            Self::Unix(_) => None,
        }
    }

    /// Reads `host:port` as servers write it, where an IPv6 host has no brackets.
    pub fn announced(host: &str, port: &str, announcer: &Self) -> Option<Self> {
        let host = match (host, announcer) {
            ("" | "?", Self::Tcp { host, .. }) => host,
            _ => host.trim_matches(['[', ']']),
        };
        Some(Self::Tcp { host: host.to_owned(), port: port.parse().ok().filter(|port| *port != 0)? })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { host, port } if host.contains(':') => write!(formatter, "[{}]:{port}", host.escape_debug()),
            Self::Tcp { host, port } => write!(formatter, "{}:{port}", host.escape_debug()),
            Self::Unix(path) => write!(formatter, "{path:?}"),
        }
    }
}

/// A host, and perhaps a port.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Endpoint {
    host: String,
    port: Option<u16>,
}

impl Endpoint {
    fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let (host, port) = match text.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            Some((host, "")) => (host, None),
            Some((host, port)) => (host, Some(port.strip_prefix(':').unwrap_or_default())),
            None if text.matches(':').count() > 1 => return Err("an IPv6 address needs brackets: [::1]:6379".into()),
            None => text.split_once(':').map_or((text, None), |(host, port)| (host, Some(port))),
        };
        if host.is_empty() || !host.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '.' | '-' | '_' | ':')) {
            return Err("the host is missing, or is not a host name or an address".into());
        }
        let number = |port: &str| port.parse().ok().filter(|port| *port != 0);
        let port = port.map(|port| number(port).ok_or("the port must be a number from 1 to 65535")).transpose()?;
        Ok(Self { host: host.to_owned(), port })
    }
}

/// Announced addresses, each with the one at which that server can be reached.
#[derive(Clone, Debug, Default)]
pub(crate) struct AddressMap(Vec<(Endpoint, Endpoint)>);

impl AddressMap {
    /// An announced host without a port stands for all its ports. A reachable one without a port keeps the port.
    pub fn add(&mut self, announced: &str, reachable: &str) -> Result<(), String> {
        let parse = |text| Endpoint::parse(text).map_err(|cause| format!("in address_map, {cause}"));
        self.0.push((parse(announced)?, parse(reachable)?));
        Ok(())
    }

    /// Reads `announced=reachable,announced=reachable`.
    pub(super) fn add_all(&mut self, pairs: &str) -> Result<(), String> {
        pairs.split(',').filter(|pair| !pair.trim().is_empty()).try_for_each(|pair| {
            let form = "address_map takes announced=reachable pairs, as in 10.0.0.5:6379=localhost:7005,10.0.0.6=db6";
            let (announced, reachable) = pair.split_once('=').ok_or(form)?;
            self.add(announced, reachable)
        })
    }

    /// An entry with a port comes before one without, and a later one before an earlier.
    pub fn reachable(&self, address: &Address) -> Address {
        let Address::Tcp { host, port } = address else { return address.clone() };
        let applies = |from: &Endpoint| from.host.eq_ignore_ascii_case(host) && from.port.is_none_or(|p| p == *port);
        match self.0.iter().filter(|(from, _)| applies(from)).max_by_key(|(from, _)| from.port) {
            Some((_, to)) => Address::Tcp { host: to.host.clone(), port: to.port.unwrap_or(*port) },
            None => address.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_closest_entry_of_a_map_applies() {
        let mut map = AddressMap::default();
        map.add_all("Node:1=a:10, node = b,[::1]=c:30,").unwrap();
        let reachable = |text| map.reachable(&Address::parse(text, 6379).unwrap()).to_string();
        assert_eq!(["node:1", "node:2", "[::1]:3", "other:1"].map(reachable), ["a:10", "b:2", "c:30", "other:1"]);
    }
}
