use std::fs;
use std::net::TcpStream;
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::port::loopback;
use crate::process::{Janitor, Process};
use crate::{Port, Server, wait_until};

/// `haproxy` from `PATH`, in front of one server. It closes a connection that is idle for two seconds.
#[derive(Debug)]
pub struct HaProxy {
    _process: Process,
    port: Port,
    _dir: TempDir,
    _janitor: Janitor,
}

impl HaProxy {
    /// Starts it, and waits until it listens.
    #[track_caller]
    pub fn to(server: &Server) -> Self {
        let (port, dir) = (Port::reserve(), TempDir::with_prefix("lock-test-").expect("make a directory"));
        let janitor = Janitor::hire(r#"rm -rf "$1""#, dir.path()).expect("start a shell");
        let (front, back) = (loopback(port.number()), server.address());
        let config = format!(
            "global\n maxconn 1000\n\
             listen redis\n mode tcp\n bind {front}\n server primary {back}\n\
             timeout connect 5s\n timeout client 2s\n timeout server 2s\n"
        );
        let file = dir.path().join("haproxy.cfg");
        fs::write(&file, config).expect("write the configuration");
        let mut command = Command::new("haproxy");
        command.arg("-db").arg("-f").arg(file).stdin(Stdio::null());
        let process = Process::spawn(&mut command).expect("start haproxy, which must be on PATH");
        wait_until("HAProxy to listen", || TcpStream::connect(front).is_ok());
        Self { _process: process, port, _dir: dir, _janitor: janitor }
    }

    /// `redis://127.0.0.1:<port>`.
    pub fn url(&self) -> String {
        self.port.url()
    }
}
