//! A real server, and connections to it that show every reply and push as it came.

use std::io::Write;
use std::net::TcpStream;

use lock_test_support::{PATIENCE, Server};
use redis::{Parser, Value};

use crate::peer::{Words, pack, words};

pub struct Real {
    server: Server,
    /// Whether it words its errors as the model does.
    is_modelled_version: bool,
}

impl Real {
    pub fn start() -> Self {
        // Redis 6.2 lacks the setting, and allows DEBUG anyway.
        let server = Server::config().set("enable-debug-command local").try_start().unwrap_or_else(|_| Server::start());
        // When a background sweep happens to run must not decide a key's last millisecond.
        server.run(&["DEBUG", "SET-ACTIVE-EXPIRE", "0"]);
        let is_modelled_version = server.info::<String>("redis_version").is_some_and(|text| text.starts_with("7.0."));
        Self { server, is_modelled_version }
    }

    pub fn connect(&self) -> Link {
        let socket = TcpStream::connect(self.server.address()).unwrap();
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Link { socket, parser: Parser::new() }
    }

    /// A reply without the parts of an error that the model does not claim to match.
    pub fn comparable(&self, reply: Value) -> Value {
        let Value::ServerError(error) = reply else { return reply };
        let details = error.details().filter(|_| self.is_modelled_version).unwrap_or_default();
        let without_location = details.split(" script: ").next().unwrap_or_default();
        Value::SimpleString(format!("-{} {without_location}", error.code()))
    }
}

pub struct Link {
    socket: TcpStream,
    parser: Parser,
}

impl Link {
    pub fn write(&mut self, bytes: &[u8]) {
        self.socket.write_all(bytes).unwrap();
    }

    pub fn read(&mut self) -> Value {
        self.parser.parse_value(&mut self.socket).unwrap()
    }

    pub fn ask(&mut self, command: &Words) -> Value {
        self.write(&pack(command));
        self.read()
    }

    /// All that was published before this call, on a RESP3 connection.
    pub fn pushes(&mut self) -> Vec<Value> {
        self.write(&pack(&words("PING")));
        std::iter::repeat_with(|| self.read()).take_while(|value| matches!(value, Value::Push { .. })).collect()
    }
}
