//! Processes of the last release beside ours, as in a fleet that is upgraded one machine at a time.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{fs, thread};

use super::*;

const RELEASED_COMMIT: &str = "784a832";

/// That commit's `lockctl`, built once and kept in the target directory.
static RELEASED: LazyLock<PathBuf> = LazyLock::new(|| {
    let root = Path::new(env!("CARGO_TARGET_TMPDIR")).join(RELEASED_COMMIT);
    fs::create_dir_all(&root).unwrap();
    let build = r#"git -C "$1" archive --output "$PWD/source.tar" "$2" && tar -xf source.tar &&
        "$3" build --quiet --locked --package lockctl --target-dir target"#;
    let repository = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
    let mut command = Command::new("sh");
    command.args(["-c", build, "sh", repository, RELEASED_COMMIT, env!("CARGO")]).current_dir(&root);
    let ended = finish(command);
    assert_eq!(ended.code, Some(0), "cannot build {RELEASED_COMMIT}; is the clone shallow? {}", ended.err);
    root.join("target/debug/lockctl")
});

#[derive(Clone, Copy, Debug)]
enum Version {
    Released,
    Ours,
}

const BOTH_WAYS: [(Version, Version); 2] = [(Version::Released, Version::Ours), (Version::Ours, Version::Released)];

impl Version {
    fn lockctl(self, server: &Server, arguments: &str) -> Command {
        let mut command = match self {
            Self::Released => Command::new(&*RELEASED),
            Self::Ours => Command::new(LOCKCTL),
        };
        command.env("LOCK_REDIS_URL", server.url()).args(arguments.split_whitespace());
        command
    }

    fn run(self, server: &Server, options: &str, script: &str) -> Command {
        let mut command = self.lockctl(server, &format!("run job {options}"));
        command.args(["--", "sh", "-c", script]);
        command
    }

    fn hold(self, server: &Server, options: &str) -> Child {
        let holder = Child::spawn(&mut self.run(server, options, "echo holding; read -r _"));
        holder.expect("holding");
        holder
    }
}

fn let_go(mut holder: Child) {
    holder.send("go");
    assert!(holder.wait().success());
}

#[test]
fn each_keeps_the_other_out_in_every_mode() {
    for (first, second) in BOTH_WAYS {
        for (held, fits, refused) in [
            ("", None, "--shared"),
            ("--shared", Some("--shared"), ""),
            ("--permits 2", Some("--permits 2"), "--permits 2"),
        ] {
            let server = Server::start();
            let holder = first.hold(&server, held);
            let neighbour = fits.map(|options| second.hold(&server, options));
            fail(second.run(&server, &format!("{refused} --wait 0s"), "true"), 75, "job");
            neighbour.into_iter().chain([holder]).for_each(let_go);
            succeed(second.run(&server, &format!("{refused} --wait 0s"), "true"));
        }
    }
}

#[test]
fn each_honours_the_others_markers_and_min_holds() {
    for (first, second) in BOTH_WAYS {
        for (options, code) in [("--once 1h", 73), ("--min-hold 1h", 75)] {
            let server = Server::start();
            succeed(first.run(&server, options, "true"));
            fail(second.run(&server, &format!("{options} --wait 0s"), "true"), code, "job");
        }
    }
}

#[test]
fn each_can_revoke_the_others_hold() {
    for (first, second) in BOTH_WAYS {
        let server = Server::start();
        let mut holder = first.hold(&server, "--ttl 1h");
        succeed(second.lockctl(&server, "revoke job"));
        assert!(!holder.wait().success());
        succeed(second.run(&server, "--wait 5s", "true"));
    }
}

#[test]
fn in_one_queue_they_go_in_one_at_a_time_with_rising_tokens() {
    LazyLock::force(&RELEASED);
    let server = Server::start();
    let log = server.dir().join("log");
    let script = format!("echo in $LOCK_TOKEN >>{0}; sleep 0.005; echo out $LOCK_TOKEN >>{0}", log.display());
    thread::scope(|scope| {
        for version in [Version::Released, Version::Ours].repeat(3) {
            let (server, script) = (&server, &script);
            scope.spawn(move || (0..15).for_each(|_| drop(succeed(version.run(server, "--wait 1m", script)))));
        }
    });
    let log = fs::read_to_string(log).unwrap();
    let lines: Vec<_> = log.lines().collect();
    let token = |pair: &[&str]| {
        let token = pair[0].strip_prefix("in ").unwrap_or_else(|| panic!("{log}"));
        assert_eq!(pair[1], format!("out {token}"));
        token.parse().unwrap()
    };
    let tokens: Vec<i64> = lines.chunks(2).map(token).collect();
    assert!(tokens.len() == 90 && tokens.is_sorted_by(|one, next| one < next), "{log}");
    assert!(!server.query::<bool>(&["EXISTS", "lock:job"]));
}
