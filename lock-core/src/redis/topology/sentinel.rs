//! What a Sentinel says about a master.

use std::collections::HashMap;

use redis::{Cmd, Value};

use super::view::{Listing, Liveness, ONLY_SLOT, View};
use crate::redis::config::Address;
use crate::redis::wire::faults::{self, read as reply};
use crate::store::Fault;

type Fields = HashMap<String, String>;

const NOT_A_SENTINEL: &str = "this is not a Sentinel; for a data node, use redis:// or redis+cluster://";

/// The channels on which a Sentinel tells that a failover has begun, has made a new primary, or has been heard of.
pub(super) const EVENTS: [&str; 3] = ["+try-failover", "+promoted-slave", "+switch-master"];

/// The address comes last, so it is never older than the epoch. MASTER's own address stays
/// the old one until a failover has quite ended.
pub(super) fn questions(master: &str) -> [Cmd; 4] {
    let about_master = |question| redis::cmd("SENTINEL").arg(question).arg(master).take();
    [
        about_master("MASTER"),
        redis::cmd("SENTINEL").arg("MYID").take(),
        about_master("SENTINELS"),
        address_question(master),
    ]
}

pub(super) fn address_question(master: &str) -> Cmd {
    redis::cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(master).take()
}

pub(super) fn read_address(answer: Option<Value>, sentinel: &Address) -> Result<Address, Fault> {
    let (host, port): (String, String) = reply(answer)?;
    Address::announced(&host, &port, sentinel).ok_or_else(faults::unexpected_reply)
}

fn announced(server: &Fields, sentinel: &Address) -> Option<Address> {
    Address::announced(server.get("ip")?, server.get("port")?, sentinel)
}

fn number(server: &Fields, name: &str) -> Result<u64, Fault> {
    server.get(name).and_then(|value| value.parse().ok()).ok_or_else(faults::unexpected_reply)
}

fn liveness(master: &Fields) -> Liveness {
    match master.get("flags").map_or("", String::as_str) {
        "master" => Liveness::Up,
        flags if flags.contains("failover_in_progress") || flags.contains("o_down") => Liveness::BeingReplaced,
        _ => Liveness::Unreachable,
    }
}

pub(super) fn read(replies: Vec<Value>, sentinel: &Address) -> Result<View, Fault> {
    let mut replies = replies.into_iter();
    let master: Fields = faults::read_if_supported(replies.next(), NOT_A_SENTINEL)?;
    // Without these it still leads to the primary, but cannot vouch for it.
    let voter = reply(replies.next()).ok();
    let others = reply::<Vec<Fields>>(replies.next()).unwrap_or_default();
    let address = read_address(replies.next(), sentinel)?;

    let is_just_promoted = announced(&master, sentinel).is_some_and(|old| old != address);
    let liveness = if is_just_promoted { Liveness::Up } else { liveness(&master) };
    // Unlike SENTINEL REPLICAS, this counts those with `replica-announced no`, which can be promoted too.
    let replicas = u32::try_from(number(&master, "num-slaves")?).unwrap_or(u32::MAX);
    Ok(View {
        voter,
        voters: usize::try_from(number(&master, "num-other-sentinels")?).unwrap_or(usize::MAX).saturating_add(1),
        primaries: vec![Listing {
            address,
            epoch: number(&master, "config-epoch")?,
            slots: vec![ONLY_SLOT],
            liveness,
            replicas,
        }],
        peers: others.iter().filter_map(|other| announced(other, sentinel)).collect(),
    })
}

pub(super) fn explain(fault: Fault) -> Fault {
    match fault {
        Fault::Lasting(cause) => Fault::lasting(format!(
            "{cause} (asking a Sentinel: check its address, the master's name, sentinel_username and sentinel_password)"
        )),
        other => other,
    }
}
