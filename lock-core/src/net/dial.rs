//! Opening one connection: socket, TLS, login.

use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Either, Fuse, select};
use redis::aio::MultiplexedConnection;
use redis::io::tcp::socket2::{SockRef, TcpKeepalive};
use redis::{
    AsyncConnectionConfig, Cmd, ErrorKind, Pipeline, ProtocolVersion, PushInfo, RedisConnectionInfo, RedisError,
    RedisResult, Value,
};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::mpsc;

use super::faults;
use crate::clock::Clock;
use crate::settings::{Address, Credentials, Login, Settings, Transport};
use crate::store::Fault;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// Keeps an idle connection alive through NAT gateways and load balancers.
const KEEPALIVE: Duration = Duration::from_secs(30);

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// A connection that makes progress only while its owner polls it: it spawns no task.
pub(super) struct Connection {
    handle: MultiplexedConnection,
    /// Ends when the connection does.
    pub driver: Fuse<BoxFuture<'static, ()>>,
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
        match select(pin!(request), &mut self.driver).await {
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
        select(pin!(pushes.recv()), &mut self.driver).await;
        while pushes.try_recv().is_ok() {}
    }

    /// Returns whether the server allows it.
    pub async fn subscribe(&mut self, channel: &str) -> bool {
        let mut handle = self.handle.clone();
        self.pushes.is_some() && self.drive(handle.subscribe(channel)).await.is_ok()
    }
}

pub(super) fn pipeline(commands: impl IntoIterator<Item = Cmd>) -> Pipeline {
    let mut pipeline = Pipeline::new();
    for command in commands {
        pipeline.add_command(command);
    }
    pipeline
}

/// Gives up on a server that does not answer.
pub(super) async fn in_time<T>(clock: Clock, work: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
    match select(pin!(work), pin!(clock.sleep_until(clock.now() + CONNECT_TIMEOUT))).await {
        Either::Left((result, _)) => result,
        Either::Right(_) => Err(Fault::passing("no answer within 2 s; check the address, and whether it uses TLS")),
    }
}

pub(crate) struct Dialer {
    #[cfg(feature = "tls")]
    tls: Option<super::tls::Tls>,
}

impl Dialer {
    #[cfg(feature = "tls")]
    pub fn new(settings: &Settings) -> Result<Self, Fault> {
        let tls = (settings.transport == Transport::Tls).then(|| super::tls::Tls::new(&settings.tls_files));
        Ok(Self { tls: tls.transpose()? })
    }

    #[cfg(not(feature = "tls"))]
    pub fn new(settings: &Settings) -> Result<Self, Fault> {
        match settings.transport {
            Transport::Plain => Ok(Self {}),
            Transport::Tls => Err(Fault::lasting("a rediss URL needs the `tls` feature of lock-core")),
        }
    }

    pub(super) async fn dial(&self, address: &Address, login: &Login, database: u32) -> Result<Connection, Fault> {
        let credentials = login.credentials().await?;
        let mut result = log_in(self.open(address).await?, &credentials, database, ProtocolVersion::RESP3).await;
        let is_unanswered = |error: &RedisError| matches!(error.kind(), ErrorKind::Io | ErrorKind::Parse);
        // Servers refuse HELLO in many words. If the cause is another, RESP2 meets it too.
        if result.as_ref().is_err_and(|error| !is_unanswered(error)) {
            result = log_in(self.open(address).await?, &credentials, database, ProtocolVersion::RESP2).await;
            // Unless it has passed meanwhile, which must not leave the connection without pushes.
            if result.is_ok()
                && let Ok(stream) = self.open(address).await
            {
                result = log_in(stream, &credentials, database, ProtocolVersion::RESP3).await.or(result);
            }
        }
        result.map_err(|error| match faults::from_client(&error) {
            fault if is_unanswered(&error) => Fault::passing(format!("{}; {}", fault.cause(), self.advice())),
            fault => fault,
        })
    }

    /// What to check when a server hangs up before it has said anything.
    fn advice(&self) -> &'static str {
        #[cfg(feature = "tls")]
        if self.tls.is_some() {
            return "if the server wants a client certificate, check tls_cert and tls_key";
        }
        "if the server uses TLS, the URL must start with rediss"
    }

    async fn open(&self, address: &Address) -> Result<Box<dyn Stream>, Fault> {
        let unreachable = |error| Fault::passing(format!("cannot connect: {error}"));
        match address {
            Address::Tcp { host, port } => {
                let socket = TcpStream::connect((host.as_str(), *port)).await.map_err(unreachable)?;
                socket.set_nodelay(true).map_err(unreachable)?;
                SockRef::from(&socket)
                    .set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))
                    .map_err(unreachable)?;
                #[cfg(feature = "tls")]
                if let Some(tls) = &self.tls {
                    return Ok(Box::new(tls.connect(host, socket).await?));
                }
                Ok(Box::new(socket))
            }
            #[cfg(unix)]
            Address::Unix(path) => Ok(Box::new(tokio::net::UnixStream::connect(path).await.map_err(unreachable)?)),
            #[cfg(not(unix))]
            Address::Unix(_) => Err(Fault::lasting("this system has no Unix sockets")),
        }
    }
}

async fn log_in(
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
        (config, pushes) = (config.set_push_sender(sender), Some(receiver));
    }
    let (handle, driver) = MultiplexedConnection::new_with_config(&info, stream, config).await?;
    Ok(Connection { handle, driver: driver.boxed().fuse(), pushes })
}
