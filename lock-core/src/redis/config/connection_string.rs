//! Reading `host:6380,password=…,ssl=True`, the form of StackExchange.Redis that Azure hands out.

use super::parameters::{Draft, plain};
use super::{Address, Deployment, Settings, Transport};

/// Whether it starts with a host, and has a named option.
pub(super) fn is_one(text: &str) -> bool {
    text.split_once(',').is_some_and(|(host, options)| !host.contains(['/', '=', '@']) && options.contains('='))
}

pub(super) fn parse(text: &str) -> Result<Settings, String> {
    let parts: Vec<_> = text.split(',').map(str::trim).filter(|part| !part.is_empty()).collect();
    let (hosts, options) = parts.split_at(parts.iter().take_while(|part| !part.contains('=')).count());
    let mut draft = Draft::new(Settings::new(Deployment::Standalone, Transport::Plain));
    for option in options {
        // It may be the rest of a password, so it is neither quoted nor dialled.
        let cause = "in a connection string the hosts come first, and a password cannot have a comma";
        let (name, value) = option.split_once('=').ok_or(cause)?;
        if plain(name.trim()) == "servicename" {
            draft.settings.deployment = Deployment::Sentinel { master: value.trim().to_owned() };
        } else {
            draft.set(name.trim(), value.trim().to_owned())?;
        }
    }
    let mut settings = draft.finish();
    let default_port = match (&settings.deployment, settings.transport) {
        (Deployment::Sentinel { .. }, _) => 26379,
        (_, Transport::Tls) => 6380,
        (_, Transport::Plain) => 6379,
    };
    settings.seeds = hosts.iter().map(|host| Address::parse(host, default_port)).collect::<Result<_, _>>()?;
    match (&settings.deployment, settings.seeds.len()) {
        (_, 0) => Err("the host is missing".into()),
        (Deployment::Standalone, 2..) => Err("several hosts need serviceName, or a redis+cluster:// URL".into()),
        _ => Ok(settings),
    }
}
