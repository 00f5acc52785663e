//! What the server says about itself, in INFO and HELLO.

use std::time::Duration;

use crate::ClientId;
use crate::database::Database;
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

    /// Tells a server from the one that it replaces, without randomness.
    fn id(&self) -> String {
        format!("{:040x}", self.started_at.as_nanos() + 1)
    }

    fn server(&self) -> Vec<String> {
        vec![
            format!("redis_version:{VERSION}"),
            "redis_mode:standalone".to_owned(),
            format!("run_id:{}", self.id()),
            format!("uptime_in_seconds:{}", self.database.now.as_secs() - self.started_at.as_secs()),
        ]
    }

    fn memory(&self) -> Vec<String> {
        vec!["maxmemory:0".to_owned(), "maxmemory_policy:noeviction".to_owned()]
    }

    fn stats(&self) -> Vec<String> {
        vec![format!("sync_full:{}", self.replication.syncs), "sync_partial_ok:0".to_owned()]
    }

    fn replication(&self) -> Vec<String> {
        let writes = self.database.writes;
        let acknowledged = self.replication.acknowledged(writes).map(|writes| self.replication.offset(writes));
        let replica = |offset| format!("slave0:ip=127.0.0.1,port=6380,state=online,offset={offset},lag=0");
        let mut fields = vec!["role:master".to_owned(), format!("connected_slaves:{}", acknowledged.iter().len())];
        fields.extend(acknowledged.map(replica));
        fields.extend([
            format!("master_replid:{}", self.id()),
            format!("master_replid2:{:040}", 0),
            format!("master_repl_offset:{}", self.replication.offset(writes)),
            format!("repl_backlog_active:{}", u8::from(self.replication.has_backlog())),
        ]);
        fields
    }
}

pub(crate) fn greeting(client: ClientId, protocol: Protocol) -> Reply {
    let fields = [
        ("server", Reply::bulk("redis")),
        ("version", Reply::bulk(VERSION)),
        ("proto", Reply::Integer(if protocol == Protocol::Resp3 { 3 } else { 2 })),
        ("id", Reply::Integer(client.0.cast_signed())),
        ("mode", Reply::bulk("standalone")),
        ("role", Reply::bulk("master")),
        ("modules", Reply::Array(Vec::new())),
    ];
    Reply::Map(fields.into_iter().flat_map(|(name, value)| [Reply::bulk(name), value]).collect())
}
