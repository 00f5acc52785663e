//! Two servers go through a replica's life, for real and in the model, and must tell the same about it.

use std::time::Duration;

use lock_model_server::Server as Model;
use lock_test_support::Server as Real;
use redis::{InfoDict, Value, from_redis_value};

use crate::peer::{ask, eval, words};

const NOW: Duration = Duration::from_secs(1_800_000_000);

/// Two servers, 0 and 1.
trait Pair {
    fn ask(&mut self, server: usize, command: &[String]) -> Value;
    /// Returns when it is in step with the other.
    fn follow(&mut self, replica: usize);
    fn promote(&mut self, replica: usize);
}

impl Pair for [Real; 2] {
    fn ask(&mut self, server: usize, command: &[String]) -> Value {
        let command = redis::Cmd::new().arg(command).get_packed_command();
        redis::ConnectionLike::req_packed_command(&mut self[server].connection(), &command).unwrap()
    }

    fn follow(&mut self, replica: usize) {
        self[replica].replica_of(&self[1 - replica]);
        self[replica].wait_for_sync(&self[1 - replica]);
    }

    fn promote(&mut self, replica: usize) {
        self[replica].run(&["REPLICAOF", "NO", "ONE"]);
    }
}

impl Pair for [Model; 2] {
    fn ask(&mut self, server: usize, command: &[String]) -> Value {
        let client = self[server].connect();
        ask(&mut self[server], client, &command.to_vec(), NOW)
    }

    fn follow(&mut self, replica: usize) {
        let [replica, primary] = self.get_disjoint_mut([replica, 1 - replica]).unwrap();
        replica.demote();
        primary.attach_replica("replica", &replica.position(), NOW);
        replica.load(primary.snapshot());
        primary.acknowledge("replica", replica.writes(), NOW);
    }

    fn promote(&mut self, replica: usize) {
        self[replica].promote(NOW);
        self[1 - replica].detach_replica("replica");
    }
}

/// What the servers have shown, with each history's id replaced by its order of appearance.
#[derive(Default)]
struct Log {
    lines: Vec<String>,
    ids: Vec<String>,
}

impl Log {
    fn look(&mut self, pair: &mut impl Pair) {
        for server in 0..2 {
            let info: InfoDict = from_redis_value(pair.ask(server, &words("INFO"))).unwrap();
            let id: String = info.get("master_replid").unwrap();
            if !self.ids.contains(&id) {
                self.ids.push(id.clone());
            }
            let id = self.ids.iter().position(|known| *known == id);
            let fields =
                ["role", "sync_full", "sync_partial_ok", "repl_backlog_active"].map(|it| info.get::<String>(it));
            let value = pair.ask(server, &words("GET key"));
            self.lines.push(format!("{server}: {id:?} {fields:?} {value:?}"));
        }
    }

    fn ask(&mut self, pair: &mut impl Pair, server: usize, command: &[String]) {
        self.lines.push(match pair.ask(server, command) {
            // Redis 6.2 wraps a script's error.
            Value::ServerError(error) if format!("{error:?}").to_uppercase().contains("READONLY") => {
                "READONLY".to_owned()
            }
            Value::ServerError(error) => error.code().to_owned(),
            other => format!("{other:?}"),
        });
    }
}

fn life_of_a_replica(mut pair: impl Pair) -> Vec<String> {
    let (mut log, pair) = (Log::default(), &mut pair);
    log.ask(pair, 0, &words("SET key first"));
    log.look(pair);
    pair.follow(1);
    log.look(pair);
    for command in [words("SET key other NX"), words("WAIT 0 1"), eval("redis.call('DEL', 'key')", 0, &[])] {
        log.ask(pair, 1, &command);
    }
    // The second changes nothing.
    pair.promote(1);
    pair.promote(1);
    log.look(pair);
    // The old primary has a write of its own, so it must load everything.
    log.ask(pair, 0, &words("SET key stranded"));
    pair.follow(0);
    log.look(pair);
    log.lines
}

#[test]
fn a_replica_attaches_refuses_writes_and_is_promoted_as_on_a_real_server() {
    let models = [1, 2].map(|age| Model::new(NOW - Duration::from_secs(age)));
    assert_eq!(life_of_a_replica(models), life_of_a_replica([Real::start(), Real::start()]));
}
