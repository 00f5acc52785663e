//! One logged-in connection.

use std::pin::pin;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Either, Fuse, join, join_all, select};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Cmd, Pipeline, ProtocolVersion, PushInfo, RedisConnectionInfo, RedisResult, Value};
use tokio::sync::mpsc;

use super::meter::Meter;
use super::network::Stream;
use crate::redis::config::Credentials;
use crate::redis::wire::faults;
use crate::store::Fault;

/// A connection that makes progress only while its owner polls it: it spawns no task.
pub(crate) struct Connection {
    handle: MultiplexedConnection,
    meter: Arc<Meter>,
    /// Those that it is logged in with.
    pub(super) credentials: Credentials,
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
        Ok(self.query_and_subscribe(commands, &[]).await?.0)
    }

    /// Waits for a push, and drops all that have come. Without RESP3 there never is one.
    pub async fn pushed(&mut self) {
        let Some(pushes) = &mut self.pushes else { return std::future::pending().await };
        select(pin!(pushes.recv()), &mut self.io).await;
        while pushes.try_recv().is_ok() {}
    }

    /// A query, in one round trip with subscribing. Also returns whether the server allows all the channels.
    pub async fn query_and_subscribe(
        &mut self,
        commands: impl IntoIterator<Item = Cmd>,
        channels: &[&str],
    ) -> Result<(Vec<Value>, bool), Fault> {
        let has_pushes = self.pushes.is_some();
        let subscriptions = join_all(channels.iter().filter(|_| has_pushes).map(|&channel| {
            let mut handle = self.handle.clone();
            async move { handle.subscribe(channel).await }
        }));
        let (replies, subscriptions) = self.drive(join(self.send(pipeline(commands)), subscriptions)).await;
        let replies = replies.map_err(|error| faults::from_client(&error))?;
        Ok((replies, !subscriptions.is_empty() && subscriptions.iter().all(Result::is_ok)))
    }

    /// Whether anything has come since this was last asked, if only a part of a reply.
    pub fn take_new_bytes(&self) -> bool {
        self.meter.take_new_bytes()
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
    meter: &Arc<Meter>,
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
    let (handle, io) = MultiplexedConnection::new_with_config(&info, meter.watch(stream), config).await?;
    let mut connection =
        Connection { handle, meter: meter.clone(), credentials: credentials.clone(), io: io.boxed().fuse(), pushes };
    if protocol == ProtocolVersion::RESP2 {
        // That login may have sent nothing, and so not shown that a server is there.
        connection.drive(connection.send(pipeline([redis::cmd("PING")]))).await?;
        if meter.opening_error().is_some_and(faults::turns_away) {
            return Err(std::io::Error::from(std::io::ErrorKind::ConnectionRefused).into());
        }
    }
    Ok(connection)
}
