//! Who subscribes to what, and the messages on their way to them.

use std::collections::{BTreeMap, BTreeSet};

use crate::ClientId;
use crate::reply::{Error, Reply};

#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum Access {
    #[default]
    Allowed,
    Denied,
}

#[derive(Debug, Default)]
pub(crate) struct Channels {
    pub access: Access,
    subscribers: BTreeMap<Vec<u8>, BTreeSet<ClientId>>,
    pushes: Vec<(ClientId, Reply)>,
}

impl Channels {
    fn check_access(&self) -> Result<(), Error> {
        match self.access {
            Access::Allowed => Ok(()),
            Access::Denied => {
                Err(Error::new("NOPERM this user has no permissions to access one of the channels used as arguments"))
            }
        }
    }

    /// Its only reply is a push for each channel.
    pub fn subscribe(&mut self, client: ClientId, channels: &[&[u8]]) -> Result<(), Error> {
        self.check_access()?;
        for &channel in channels {
            self.subscribers.entry(channel.to_vec()).or_default().insert(client);
            let count = self.subscribers.values().filter(|clients| clients.contains(&client)).count();
            let confirmation = vec![Reply::bulk("subscribe"), Reply::bulk(channel), Reply::count(count)];
            self.pushes.push((client, Reply::Push(confirmation)));
        }
        Ok(())
    }

    /// Returns how many clients get the message.
    pub fn publish(&mut self, channel: &[u8], message: &[u8]) -> Result<usize, Error> {
        self.check_access()?;
        let Some(clients) = self.subscribers.get(channel) else { return Ok(0) };
        let push = || Reply::Push(vec![Reply::bulk("message"), Reply::bulk(channel), Reply::bulk(message)]);
        self.pushes.extend(clients.iter().map(|&client| (client, push())));
        Ok(clients.len())
    }

    pub fn unsubscribe(&mut self, client: ClientId) {
        self.subscribers.retain(|_, clients| {
            clients.remove(&client);
            !clients.is_empty()
        });
    }

    pub fn take_pushes(&mut self) -> Vec<(ClientId, Reply)> {
        std::mem::take(&mut self.pushes)
    }
}
