//! One logged-in connection.

use std::pin::pin;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Either, Fuse, join_all, select};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Cmd, Pipeline, ProtocolVersion, PushInfo, RedisConnectionInfo, RedisResult, Value};
use tokio::sync::mpsc;

use super::network::Stream;
use crate::redis::config::Credentials;
use crate::redis::wire::faults;
use crate::store::Fault;

/// A connection that makes progress only while its owner polls it: it spawns no task.
pub(crate) struct Connection {
    handle: MultiplexedConnection,
    /// Reads and writes the stream. Ends when the connection does.
    pub io: Fuse<BoxFuture<'static, ()>>,
    /// `None` on a server without RESP3.
    pub pushes: Option<mpsc::UnboundedReceiver<PushInfo>>,
}

impl Connection {
    /// The replies, errors included, to commands that are queued when this is first polled.
    pub fn send(&self, commands: Pipeline) -> BoxFuture<'static, RedisResult<Vec<Value>>> {
        let mut handle = self.handle.clone();
        async move { handle.send_packed_commands(&commands, 0, commands.len()).await }.boxed()
    }

    async fn drive<T>(&mut self, request: impl Future<Output = T>) -> T {
        match select(pin!(request), &mut self.io).await {
            Either::Left((reply, _)) => reply,
            Either::Right(((), request)) => request.await,
        }
    }

    pub async fn query(&mut self, commands: impl IntoIterator<Item = Cmd>) -> Result<Vec<Value>, Fault> {
        let replies = self.send(pipeline(commands));
        self.drive(replies).await.map_err(|error| faults::from_client(&error))
    }

    /// Waits for a push, and drops all that have come. Without RESP3 there never is one.
    pub async fn pushed(&mut self) {
        let Some(pushes) = &mut self.pushes else { return std::future::pending().await };
        select(pin!(pushes.recv()), &mut self.io).await;
        while pushes.try_recv().is_ok() {}
    }

    /// Takes one round trip. Returns whether the server allows them all.
    pub async fn subscribe(&mut self, channels: &[&str]) -> bool {
        let replies = join_all(channels.iter().map(|&channel| {
            let mut handle = self.handle.clone();
            async move { handle.subscribe(channel).await }
        }));
        self.pushes.is_some() && self.drive(replies).await.iter().all(Result::is_ok)
    }
}

pub(super) fn pipeline(commands: impl IntoIterator<Item = Cmd>) -> Pipeline {
    let mut pipeline = Pipeline::new();
    for command in commands {
        pipeline.add_command(command);
    }
    pipeline
}

pub(super) async fn log_in(
    stream: Box<dyn Stream>,
    credentials: &Credentials,
    database: u32,
    protocol: ProtocolVersion,
) -> RedisResult<Connection> {
    let mut info =
        RedisConnectionInfo::default().set_protocol(protocol).set_db(database.into()).set_skip_set_lib_name();
    if !credentials.username.is_empty() {
        info = info.set_username(&credentials.username);
    }
    if *credentials != Credentials::default() {
        info = info.set_password(&credentials.password);
    }
    // Its timeouts would need the caller's timers, and would not close the connection.
    let mut config = AsyncConnectionConfig::new().set_response_timeout(None);
    let mut pushes = None;
    if protocol == ProtocolVersion::RESP3 {
        let (sender, receiver) = mpsc::unbounded_channel();
        config = config.set_push_sender(sender);
        pushes = Some(receiver);
    }
    let (handle, io) = MultiplexedConnection::new_with_config(&info, stream, config).await?;
    Ok(Connection { handle, io: io.boxed().fuse(), pushes })
}
