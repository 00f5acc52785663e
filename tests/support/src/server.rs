use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::{env, io};

use redis::{FromRedisValue, InfoDict, IntoConnectionInfo, RedisConnectionInfo, RedisResult};
use rustix::process::Signal;
use tempfile::TempDir;

use crate::log::Log;
use crate::port::loopback;
use crate::process::{Janitor, Process};
use crate::{PATIENCE, Port, Proxy, locked, wait_for, wait_until};

const CONFIG_FILE: &str = "server.conf";
const LOG_FILE: &str = "server.log";
const LOG_LINES_SHOWN: usize = 40;

/// How to start a [`Server`], alone or as part of a set.
#[derive(Clone, Debug, Default)]
pub struct ServerConfig {
    lines: Vec<String>,
    password: Option<String>,
    pub(crate) proxied: bool,
    tls: bool,
    kvrocks: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Role {
    Data,
    ClusterNode,
    Sentinel,
    Kvrocks,
}

impl ServerConfig {
    /// Adds a line of `redis.conf`, such as `"maxmemory 10mb"`. It overrides this crate's own.
    #[must_use]
    pub fn set(mut self, line: impl Into<String>) -> Self {
        self.lines.push(line.into());
        self
    }

    /// Requires this password of the default user. It is not part of [`Server::url`].
    #[must_use]
    pub fn password(mut self, password: &str) -> Self {
        self.password = Some(password.to_owned());
        self
    }

    /// Puts the server behind a [`Proxy`] and has it announce that address, so that clients,
    /// replicas and Sentinels all come through it. A cluster's bus gets proxies of its own, for
    /// [`Cluster::isolate`](crate::Cluster::isolate).
    #[must_use]
    pub fn proxied(mut self) -> Self {
        self.proxied = true;
        self
    }

    /// Has clients, replicas, Sentinels and the cluster bus use TLS, with these PEM files.
    /// [`Server::query`] and the like use a plain port of their own. A proxied cluster cannot use TLS.
    #[must_use]
    pub fn tls(mut self, authority: &Path, certificate: &Path, key: &Path) -> Self {
        self.tls = true;
        self.set(format!("tls-ca-cert-file {authority:?}\ntls-cert-file {certificate:?}\ntls-key-file {key:?}"))
    }

    /// Runs `kvrocks` from `PATH` instead, with only the lines that are [`set`](Self::set).
    #[must_use]
    pub fn kvrocks(mut self) -> Self {
        self.kvrocks = true;
        self
    }

    /// Starts the server and waits until it answers.
    #[track_caller]
    pub fn start(&self) -> Server {
        self.start_as(self.role(), Port::reserve(), &[])
    }

    /// Starts a lone Sentinel, which watches what its `sentinel monitor` line names.
    #[track_caller]
    pub fn start_sentinel(&self) -> Server {
        self.start_as(Role::Sentinel, Port::reserve(), &[])
    }

    /// Like [`start`](Self::start). The error is `NotFound` if no server is installed.
    pub fn try_start(&self) -> io::Result<Server> {
        self.try_start_as(self.role(), Port::reserve(), &[])
    }

    fn role(&self) -> Role {
        if self.kvrocks { Role::Kvrocks } else { Role::Data }
    }

    #[track_caller]
    pub(crate) fn start_as(&self, role: Role, port: Port, defaults: &[String]) -> Server {
        self.try_start_as(role, port, defaults).expect("start a server")
    }

    fn try_start_as(&self, role: Role, port: Port, defaults: &[String]) -> io::Result<Server> {
        let dir = TempDir::with_prefix("lock-test-")?;
        let log = File::options().create(true).read(true).append(true).open(dir.path().join(LOG_FILE))?;
        let server = Server {
            log: Log::new(log, format!("log of the {role:?} server on port {}", port.number()), LOG_LINES_SHOWN),
            process: Mutex::new(None),
            proxy: self.proxied.then(|| Proxy::to(port.number())),
            password: self.password.clone(),
            role,
            port,
            plain_port: self.tls.then(Port::reserve),
            _janitor: Janitor::hire(r#"rm -rf "$1""#, dir.path())?,
            dir,
        };
        let lines = [&server.base_config(), defaults, &self.lines].concat();
        fs::write(server.dir().join(CONFIG_FILE), lines.join("\n") + "\n")?;
        server.launch()?;
        Ok(server)
    }
}

/// A Redis or Valkey server without persistence, on a loopback port of its own.
#[derive(Debug)]
pub struct Server {
    process: Mutex<Option<Process>>,
    log: Log,
    proxy: Option<Proxy>,
    pub(crate) password: Option<String>,
    role: Role,
    port: Port,
    /// Where this type's own commands go when `port` speaks TLS.
    plain_port: Option<Port>,
    dir: TempDir,
    _janitor: Janitor,
}

impl Server {
    /// Starts a server with the default configuration.
    #[track_caller]
    pub fn start() -> Self {
        Self::config().start()
    }

    /// Like [`start`](Self::start). The error is `NotFound` if no server is installed.
    pub fn try_start() -> io::Result<Self> {
        Self::config().try_start()
    }

    /// The default configuration, to add to.
    pub fn config() -> ServerConfig {
        ServerConfig::default()
    }

    /// The port that the server itself listens on.
    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// Where clients reach it: at its proxy, if it has one.
    pub fn address(&self) -> SocketAddr {
        loopback(self.proxy.as_ref().map_or(self.port(), Proxy::port))
    }

    /// `redis://<address>`, or `rediss://<address>` with TLS.
    pub fn url(&self) -> String {
        format!("{}://{}", self.scheme(), self.address())
    }

    pub(crate) fn scheme(&self) -> &'static str {
        if self.plain_port.is_some() { "rediss" } else { "redis" }
    }

    /// The proxy of a [`proxied`](ServerConfig::proxied) server.
    #[track_caller]
    pub fn proxy(&self) -> &Proxy {
        self.proxy.as_ref().expect("the server is not proxied")
    }

    /// Its working directory, which is removed on drop.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// The id of the running process.
    #[track_caller]
    pub fn pid(&self) -> u32 {
        self.with_process(|process| process.child.id())
    }

    /// A new connection, logged in, that bypasses the proxy.
    #[track_caller]
    pub fn connection(&self) -> redis::Connection {
        self.try_connection().expect("connect to the server")
    }

    /// Like [`connection`](Self::connection), for a server that may be down.
    pub fn try_connection(&self) -> RedisResult<redis::Connection> {
        let mut login = RedisConnectionInfo::default().set_skip_set_lib_name();
        if let Some(password) = &self.password {
            login = login.set_password(password);
        }
        let target =
            self.plain_port.as_ref().unwrap_or(&self.port).url().into_connection_info()?.set_redis_settings(login);
        let connection = redis::Client::open(target)?.get_connection_with_timeout(PATIENCE)?;
        connection.set_read_timeout(Some(PATIENCE))?;
        Ok(connection)
    }

    /// Runs one command on a new connection.
    #[track_caller]
    pub fn query<T: FromRedisValue>(&self, command: &[&str]) -> T {
        match self.try_query(command) {
            Ok(reply) => reply,
            Err(error) => panic!("{command:?} failed: {error}"),
        }
    }

    /// Like [`query`](Self::query), ignoring the reply.
    #[track_caller]
    pub fn run(&self, command: &[&str]) {
        self.query(command)
    }

    /// Like [`query`](Self::query), for a command that may fail.
    pub fn try_query<T: FromRedisValue>(&self, command: &[&str]) -> RedisResult<T> {
        redis::Cmd::new().arg(command).query(&mut self.try_connection()?)
    }

    /// A field of `INFO`, if the server is up and has it.
    pub fn info<T: FromRedisValue>(&self, field: &str) -> Option<T> {
        self.try_query::<InfoDict>(&["INFO"]).ok()?.get(field)
    }

    /// Sends SIGKILL and waits for the process to go.
    pub fn kill(&self) {
        locked(&self.process).take();
    }

    /// Kills the server if it runs, and starts it on the same port with no keys.
    /// It keeps its place in a Sentinel set or a cluster.
    pub fn restart(&self) {
        self.kill();
        // Only replication leaves a dump.
        let _ = fs::remove_file(self.dir().join("dump.rdb"));
        self.launch().expect("restart the server");
    }

    /// Sends SIGSTOP. Queries to it block until it resumes.
    pub fn freeze(&self) {
        self.with_process(Process::freeze);
    }

    /// Sends SIGCONT.
    pub fn resume(&self) {
        self.with_process(|process| process.signal(Signal::CONT));
    }

    /// Makes this server a replica, and waits until it is in sync.
    pub fn replica_of(&self, primary: &Server) {
        self.run(&["REPLICAOF", "127.0.0.1", &primary.address().port().to_string()]);
        self.wait_for_sync(primary);
    }

    /// Waits until this replica has all that `primary` had written, and receives what follows.
    pub fn wait_for_sync(&self, primary: &Server) {
        wait_until("the replica's link", || {
            self.info::<String>("master_link_status").is_some_and(|status| status == "up")
        });
        // A primary may hold its stream back until the replica's first acknowledgement.
        let write = "redis.call('APPEND', KEYS[1], '') redis.call('DEL', KEYS[1])";
        let mut keys = (0..).map(|number| format!("sync{number}"));
        wait_until("a write to a key that the primary serves", || {
            keys.by_ref().take(10).any(|key| primary.try_query::<()>(&["EVAL", write, "1", &key]).is_ok())
        });
        let written = primary.info::<u64>("master_repl_offset");
        wait_until("the replica to catch up", || self.info("slave_repl_offset") >= written);
    }

    #[track_caller]
    fn with_process<T>(&self, action: impl FnOnce(&Process) -> T) -> T {
        action(locked(&self.process).as_ref().expect("the server was killed"))
    }

    fn base_config(&self) -> Vec<String> {
        let announced = self.address().port();
        let mut lines = vec!["bind 127.0.0.1".to_owned()];
        lines.push(match &self.plain_port {
            None => format!("port {}", self.port()),
            Some(plain) => {
                format!("port {}\ntls-port {}\ntls-replication yes\ntls-cluster yes", plain.number(), self.port())
            }
        });
        if let Some(password) = &self.password {
            lines.push(format!("requirepass {password:?}"));
            lines.push(format!("masterauth {password:?}"));
        }
        if let Role::Data | Role::ClusterNode = self.role {
            lines.extend([r#"save """#.to_owned(), "repl-diskless-sync-delay 0".to_owned()]);
        }
        match self.role {
            Role::Kvrocks => lines.push(format!("dir {}\nlog-dir stdout\nworkers 2", self.dir().display())),
            _ if self.proxy.is_none() => {}
            Role::Data => lines.push(format!("replica-announce-port {announced}")),
            Role::Sentinel => lines.push(format!("sentinel announce-port {announced}")),
            Role::ClusterNode => {
                lines.extend(["cluster-announce-ip 127.0.0.1".to_owned(), format!("cluster-announce-port {announced}")])
            }
        }
        lines
    }

    fn launch(&self) -> io::Result<()> {
        let is_kvrocks = matches!(self.role, Role::Kvrocks);
        let mut command = Command::new(if is_kvrocks { "kvrocks".into() } else { program()? });
        command.args(is_kvrocks.then_some("-c"));
        command.arg(self.dir().join(CONFIG_FILE)).current_dir(self.dir());
        command.stdin(Stdio::null()).stdout(self.log.writer()?).stderr(self.log.writer()?);
        if let Role::Sentinel = self.role {
            command.arg("--sentinel");
        }
        let mut process = Process::spawn(&mut command)?;
        wait_for("the server to start", || {
            if let Some(status) = process.exit_status() {
                return Some(Err(io::Error::other(format!("the server ended ({status})\n{}", self.log.tail()))));
            }
            // A refusal, as under a strict ACL, is an answer too.
            let unanswered = self.try_query::<()>(&["PING"]).is_err_and(|error| error.is_io_error());
            (!unanswered).then_some(Ok(()))
        })?;
        *locked(&self.process) = Some(process);
        Ok(())
    }
}

/// `h1:p,h2:p`, as in a Sentinel or cluster URL.
pub(crate) fn host_list(servers: &[Server]) -> String {
    let addresses: Vec<_> = servers.iter().map(|server| server.address().to_string()).collect();
    addresses.join(",")
}

fn program() -> io::Result<PathBuf> {
    let names = match env::var_os("LOCK_TEST_SERVER") {
        Some(chosen) => vec![chosen],
        None => vec!["redis-server".into(), "valkey-server".into()],
    };
    names.iter().find_map(|name| which::which(name).ok()).ok_or_else(|| {
        let advice = format!("found none of {names:?}: install Redis, or set LOCK_TEST_SERVER");
        io::Error::new(io::ErrorKind::NotFound, advice)
    })
}
