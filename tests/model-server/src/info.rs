//! What the server says about itself, in INFO and HELLO.

use std::time::Duration;

use crate::ClientId;
use crate::database::{Database, Eviction, Role};
use crate::replication::Replication;
use crate::reply::{Protocol, Reply};
use crate::request::is;

const VERSION: &str = "7.0.15";

pub(crate) struct Info<'a> {
    pub started_at: Duration,
    pub database: &'a Database,
    pub replication: &'a Replication,
}

type Section<'a> = fn(&Info<'a>) -> Vec<String>;

impl<'a> Info<'a> {
    pub fn reply(&self, wanted: &[&[u8]]) -> Reply {
        let sections: [(&str, Section<'a>); 4] = [
            ("Server", Self::server),
            ("Memory", Self::memory),
            ("Stats", Self::stats),
            ("Replication", Self::replication),
        ];
        let is_wanted = |title| {
            let names = [title, "default", "all", "everything"];
            wanted.is_empty() || wanted.iter().any(|word| names.iter().any(|name| is(word, name)))
        };
        let texts: Vec<_> = sections
            .into_iter()
            .filter(|(title, _)| is_wanted(title))
            .map(|(title, fields)| format!("# {title}\r\n{}\r\n", fields(self).join("\r\n")))
            .collect();
        Reply::Verbatim(texts.join("\r\n"))
    }

    fn server(&self) -> Vec<String> {
        vec![
            format!("redis_version:{VERSION}"),
            "redis_mode:standalone".to_owned(),
            format!("run_id:{}", run_id(self.started_at)),
            format!("uptime_in_seconds:{}", self.database.now.as_secs() - self.started_at.as_secs()),
        ]
    }

    fn memory(&self) -> Vec<String> {
        let (limit, policy) = match self.database.eviction {
            Eviction::Never => (0, "noeviction"),
            Eviction::Allowed => (1 << 30, "allkeys-lru"),
        };
        vec![format!("maxmemory:{limit}"), format!("maxmemory_policy:{policy}")]
    }

    fn stats(&self) -> Vec<String> {
        vec![
            format!("sync_full:{}", self.replication.full_syncs),
            format!("sync_partial_ok:{}", self.replication.partial_syncs),
            format!("evicted_keys:{}", self.database.evicted),
        ]
    }

    fn replication(&self) -> Vec<String> {
        let Self { database, replication, .. } = self;
        let role = if database.role == Role::Primary { "master" } else { "slave" };
        let replicas = replication.describe_replicas(database.writes, database.now);
        let mut fields = vec![format!("role:{role}"), format!("connected_slaves:{}", replicas.len())];
        fields.extend(replicas);
        fields.extend([
            format!("master_replid:{}", replication.id),
            format!("master_replid2:{:0>40}", replication.former.as_ref().map_or("", |former| &former.id)),
            format!("master_repl_offset:{}", replication.offset(database.writes)),
            format!("repl_backlog_active:{}", u8::from(replication.has_backlog)),
        ]);
        fields
    }
}

/// Tells a server from any that started at another time, without randomness.
pub(crate) fn run_id(started_at: Duration) -> String {
    format!("{:040x}", started_at.as_nanos() + 1)
}

pub(crate) fn greeting(client: ClientId, role: Role, protocol: Protocol) -> Reply {
    let fields = [
        ("server", Reply::bulk("redis")),
        ("version", Reply::bulk(VERSION)),
        ("proto", Reply::Integer(if protocol == Protocol::Resp3 { 3 } else { 2 })),
        ("id", Reply::Integer(client.0.cast_signed())),
        ("mode", Reply::bulk("standalone")),
        ("role", Reply::bulk(if role == Role::Primary { "master" } else { "replica" })),
        ("modules", Reply::Array(Vec::new())),
    ];
    Reply::Map(fields.into_iter().flat_map(|(name, value)| [Reply::bulk(name), value]).collect())
}
