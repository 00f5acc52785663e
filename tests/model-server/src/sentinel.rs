//! What a Sentinel answers. It decides nothing: its view is set from outside.

use crate::reply::{Error, Reply};
use crate::{PORT, SENTINEL_PORT};

/// What one Sentinel believes of its one master, whatever name it is asked by. Servers are named by host.
#[derive(Clone, Debug)]
pub struct View {
    /// Its own host, which is also its id.
    pub own: String,
    /// The other Sentinels.
    pub others: Vec<String>,
    /// The primary's configuration epoch.
    pub epoch: u64,
    /// The primary.
    pub primary: String,
    /// Every other data node that it has heard of.
    pub replicas: Vec<String>,
    /// The nodes that it takes to be down.
    pub down: Vec<String>,
}

impl View {
    pub(crate) fn answer(&self, question: &[u8]) -> Result<Reply, Error> {
        let other = |host: &String| Reply::Map(self.describe(host, "sentinel", SENTINEL_PORT));
        Ok(match &question.to_ascii_uppercase()[..] {
            b"GET-MASTER-ADDR-BY-NAME" => {
                Reply::Array(vec![Reply::bulk(&*self.primary), Reply::bulk(PORT.to_string())])
            }
            b"MASTER" => self.master(),
            b"MYID" => Reply::bulk(&*self.own),
            b"SENTINELS" => Reply::Array(self.others.iter().map(other).collect()),
            _ => return Err(Error(format!("ERR unknown subcommand '{}'", question.escape_ascii()))),
        })
    }

    fn master(&self) -> Reply {
        let mut master = self.describe(&self.primary, "master", PORT);
        master.extend(fields([
            ("config-epoch", self.epoch.to_string()),
            ("num-slaves", self.replicas.len().to_string()),
            ("num-other-sentinels", self.others.len().to_string()),
        ]));
        Reply::Map(master)
    }

    fn describe(&self, host: &str, role: &str, port: u16) -> Vec<Reply> {
        let is_down = self.down.iter().any(|down| down == host);
        fields([
            ("ip", host.to_owned()),
            ("port", port.to_string()),
            ("flags", if is_down { format!("s_down,{role}") } else { role.to_owned() }),
            ("last-ok-ping-reply", "0".to_owned()),
        ])
    }
}

fn fields<const N: usize>(pairs: [(&str, String); N]) -> Vec<Reply> {
    pairs.into_iter().flat_map(|(name, value)| [Reply::bulk(name), Reply::bulk(value)]).collect()
}
