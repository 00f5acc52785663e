//! What is timed: the rows of the tables.

use crate::contender::Contender::{self, *};
use crate::site::Servers;

/// Which keys the calls take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keys {
    /// A new one for each call.
    Distinct,
    /// A new one of 2 KiB for each call.
    Long,
    /// The same one for all.
    One,
}

/// The kind of lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Exclusive,
    /// This many keys in each call.
    Many(u64),
    /// The first task writes and all others read.
    ReadWrite,
    Permits(u32),
    Once,
    Replay,
    MinHold,
    MaxHold,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Body {
    Empty,
    /// A Redis GET, then a SET of one more.
    GetSet,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Threads {
    OnePerCore,
    One,
}

#[derive(Clone, Copy, Debug)]
pub struct Workload {
    pub name: &'static str,
    pub servers: Servers,
    pub clients: usize,
    pub tasks_each: usize,
    pub keys: Keys,
    pub access: Access,
    pub body: Body,
    pub threads: Threads,
    /// The first is ours, which the others are compared with.
    pub contenders: &'static [Contender],
}

pub struct Section {
    pub name: &'static str,
    pub title: &'static str,
    pub workloads: Vec<Workload>,
}

const ALL: &[Contender] = &[Attribute, HandWritten, Rslock, DistributedLockRedis];

fn distinct(name: &'static str, tasks_each: usize) -> Workload {
    Workload {
        name,
        servers: Servers::Loopback,
        clients: 1,
        tasks_each,
        keys: Keys::Distinct,
        access: Access::Exclusive,
        body: Body::Empty,
        threads: Threads::OnePerCore,
        contenders: ALL,
    }
}

fn one_key(name: &'static str, clients: usize, tasks_each: usize, body: Body) -> Workload {
    Workload { clients, keys: Keys::One, body, ..distinct(name, tasks_each) }
}

fn plain(servers: Servers) -> Vec<Workload> {
    [
        distinct("one caller", 1),
        distinct("16 tasks, distinct keys", 16),
        distinct("256 tasks, distinct keys", 256),
        distinct("4,096 tasks, distinct keys", 4096),
        one_key("one key, 4 x 16, empty body", 4, 16, Body::Empty),
        one_key("one key, 4 x 16, GET + SET", 4, 16, Body::GetSet),
        one_key("one key, 8 x 1, GET + SET", 8, 1, Body::GetSet),
    ]
    .map(|workload| Workload { servers, ..workload })
    .into()
}

fn interfaces() -> Vec<Workload> {
    let every = |workload| Workload { contenders: &[Attribute, Explicit, Guard, Blocking], ..workload };
    let paired = |workload| Workload { contenders: &[Attribute, HandWritten], ..workload };
    let alone = |workload| Workload { contenders: &[Attribute], ..workload };
    vec![
        every(distinct("one caller", 1)),
        every(distinct("256 tasks, distinct keys", 256)),
        every(one_key("one key, 4 x 16, empty body", 4, 16, Body::Empty)),
        paired(Workload { threads: Threads::One, ..distinct("one caller, current-thread runtime", 1) }),
        paired(Workload { threads: Threads::One, ..distinct("256 tasks, current-thread runtime", 256) }),
        paired(Workload { keys: Keys::Long, ..distinct("256 tasks, 2 KiB keys", 256) }),
        alone(distinct("40,960 tasks, distinct keys", 40_960)),
        alone(one_key("one key, 4 x 160, empty body", 4, 160, Body::Empty)),
        alone(one_key("one key, 4 x 1,600, empty body", 4, 1600, Body::Empty)),
        alone(one_key("one key, 80 x 1, GET + SET", 80, 1, Body::GetSet)),
    ]
}

fn options() -> Vec<Workload> {
    let with = |access, contenders, workload| Workload { access, contenders, ..workload };
    let (alone, by_hand, library) =
        (&[Attribute][..], &[Attribute, HandWritten][..], &[Attribute, DistributedLockRedis][..]);
    vec![
        with(Access::Exclusive, alone, distinct("no option, one caller", 1)),
        with(Access::Once, alone, distinct("once, one caller", 1)),
        with(
            Access::Once,
            alone,
            Workload { servers: Servers::Delayed, ..distinct("once, one caller, through the proxy", 1) },
        ),
        with(Access::Once, alone, distinct("once, 256 tasks", 256)),
        with(Access::Replay, alone, distinct("replay, 256 tasks", 256)),
        with(Access::MinHold, alone, distinct("min_hold, 256 tasks", 256)),
        with(Access::MaxHold, alone, distinct("max_hold, 256 tasks", 256)),
        with(Access::Many(2), by_hand, distinct("2 keys, one caller", 1)),
        with(Access::Many(1000), by_hand, distinct("1,000 keys, one caller", 1)),
        with(Access::Many(2), by_hand, one_key("the same 2 keys, 4 x 16, GET + SET", 4, 16, Body::GetSet)),
        with(Access::ReadWrite, library, one_key("2 readers and a writer, GET + SET", 3, 1, Body::GetSet)),
        with(Access::ReadWrite, library, one_key("999 readers and a writer, GET + SET", 4, 250, Body::GetSet)),
        with(Access::Permits(2), library, one_key("2 permits, 4 x 16, GET + SET", 4, 16, Body::GetSet)),
        with(Access::Permits(1000), library, one_key("1,000 permits, 4 x 500, GET + SET", 4, 500, Body::GetSet)),
    ]
}

fn deployment(servers: Servers) -> Vec<Workload> {
    [
        distinct("one caller", 1),
        distinct("256 tasks, distinct keys", 256),
        one_key("one key, 4 x 16, empty body", 4, 16, Body::Empty),
    ]
    .map(|workload| Workload {
        servers,
        contenders: if servers == Servers::Replicated {
            &[Attribute, Acknowledged, Rslock]
        } else {
            &[Attribute, Rslock]
        },
        ..workload
    })
    .into()
}

pub fn sections() -> Vec<Section> {
    let section = |name, title, workloads| Section { name, title, workloads };
    vec![
        section("loopback", "On loopback", plain(Servers::Loopback)),
        section("proxy", "Through a proxy that adds 1 ms a round trip", plain(Servers::Delayed)),
        section("interfaces", "Interfaces, runtimes and scale", interfaces()),
        section("options", "Options", options()),
        section("cluster", "On a cluster of three primaries", deployment(Servers::Cluster)),
        section("replicated", "On a primary with one replica", deployment(Servers::Replicated)),
    ]
}
