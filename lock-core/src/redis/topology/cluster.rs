//! What a cluster node says about the primaries.

use std::collections::BTreeMap;

use redis::{Cmd, Value};

use super::view::{Listing, Liveness, View};
use crate::redis::config::Address;
use crate::redis::wire::faults::{self, read as reply};
use crate::store::Fault;

const NOT_A_NODE: &str = "this is not a cluster node; use redis:// or redis+sentinel://";

/// Only NODES has epochs and health; only SLOTS has the endpoints that clients should use.
pub(super) fn questions() -> [Cmd; 2] {
    [redis::cmd("CLUSTER").arg("NODES").take(), redis::cmd("CLUSTER").arg("SLOTS").take()]
}

struct Member<'a> {
    flags: Vec<&'a str>,
    /// The id of the node that it replicates.
    primary: &'a str,
    epoch: u64,
}

impl Member<'_> {
    fn is(&self, flag: &str) -> bool {
        self.flags.contains(&flag)
    }

    fn liveness(&self) -> Liveness {
        if self.is("fail") {
            Liveness::BeingReplaced
        } else if self.is("fail?") {
            Liveness::Unreachable
        } else {
            Liveness::Up
        }
    }
}

fn member(line: &str) -> Option<(&str, Member<'_>)> {
    let [id, _address, flags, primary, _pinged_at, _heard_at, epoch, ..] = line.split(' ').collect::<Vec<_>>()[..]
    else {
        return None;
    };
    Some((id, Member { flags: flags.split(',').collect(), primary, epoch: epoch.parse().ok()? }))
}

/// A node's address and id in a CLUSTER SLOTS reply.
fn endpoint(node: &Value, asked: &Address) -> Option<(Address, String)> {
    let [host, port, id, ..] = node.as_sequence()? else { return None };
    let text = |value| redis::from_redis_value_ref::<String>(value).ok();
    Some((Address::announced(&text(host).unwrap_or_default(), &text(port)?, asked)?, text(id)?))
}

pub(super) fn read(replies: Vec<Value>, asked: &Address) -> Result<View, Fault> {
    let mut replies = replies.into_iter();
    let nodes: String = faults::read_if_supported(replies.next(), NOT_A_NODE)?;
    let ranges: Vec<Value> = reply(replies.next())?;
    let members: BTreeMap<_, _> = nodes.lines().filter_map(member).collect();
    let mut replicas_of = BTreeMap::<_, u32>::new();
    for member in members.values() {
        *replicas_of.entry(member.primary).or_default() += 1;
    }

    let mut primaries = BTreeMap::new();
    let mut peers = Vec::new();
    let mut voter = None;
    for range in &ranges {
        let Some([Value::Int(first), Value::Int(last), primary, replicas @ ..]) = range.as_sequence() else {
            return Err(faults::unexpected_reply());
        };
        let (Ok(first), Ok(last)) = (u16::try_from(*first), u16::try_from(*last)) else {
            return Err(faults::unexpected_reply());
        };
        let Some((address, id)) = endpoint(primary, asked) else { continue };
        let Some(member) = members.get(id.as_str()).filter(|member| member.is("master")) else { continue };
        let primary = primaries.entry(address).or_insert_with_key(|address| {
            peers.extend(
                replicas.iter().filter_map(|replica| Some(endpoint(replica, asked)?.0)).chain([address.clone()]),
            );
            Listing {
                address: address.clone(),
                epoch: member.epoch,
                slots: Vec::new(),
                liveness: member.liveness(),
                replicas: replicas_of.get(id.as_str()).copied().unwrap_or_default(),
            }
        });
        primary.slots.push(first..=last);
        if member.is("myself") {
            voter = Some(id);
        }
    }
    Ok(View { voter, voters: primaries.len(), primaries: primaries.into_values().collect(), peers })
}
