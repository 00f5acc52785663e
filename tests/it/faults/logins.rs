//! Credentials providers and password files that block or panic.

use std::convert::Infallible;
use std::fs::{self, File};
use std::io::Write;
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;
use std::{panic, thread};

use lock_core::{Builder, Credentials, Guard};
use lock_test_support::Proxy;

use crate::harness::*;

const TTL: Duration = secs(2);

/// A locker that holds a key through a proxy of its own.
struct Client {
    guard: Guard,
    locker: Locker,
    proxy: Proxy,
}

impl Client {
    fn start(server: &Server, key: &str, login: impl FnOnce(String) -> Builder) -> Self {
        let proxy = Proxy::to(server.port());
        let locker = login(proxy.url()).connect_blocking().unwrap();
        let guard = locker.lock(key).ttl(TTL).acquire_blocking().unwrap();
        Self { guard, locker, proxy }
    }

    /// It has to log in again, so it must not queue behind another locker's login either.
    fn assert_keeps_its_lease(self) {
        self.proxy.cut();
        thread::sleep(TTL + A_WHILE);
        self.guard.release_blocking().unwrap();
    }

    fn assert_recovers(self) {
        wait_until("the locker to recover", || self.locker.lock("new").acquire_blocking().is_ok());
    }
}

fn start_server() -> Server {
    Server::config().password("secret").start()
}

fn credentials() -> Result<Credentials, Infallible> {
    Ok(Credentials::new("default", "secret"))
}

/// A client whose provider calls `first` before it answers.
fn with_provider(server: &Server, key: &str, first: fn()) -> Client {
    let provider = move || async move {
        first();
        credentials()
    };
    Client::start(server, key, |url| Locker::builder(url).credentials(provider))
}

/// Runs a test in a process of its own, where a stuck library thread fails no other test.
async fn alone(test: impl FnOnce(Server)) {
    Worker::define(async |_| test(start_server())).await.run("");
}

#[test]
fn a_provider_runs_off_the_thread_that_renews_and_can_use_tokio() {
    static THREADS: Mutex<Vec<String>> = Mutex::new(Vec::new());
    let note_thread = || THREADS.lock().unwrap().push(thread::current().name().unwrap_or_default().to_owned());
    let provider = move || {
        note_thread();
        let task = tokio::spawn(async move { note_thread() });
        async move {
            sleep(ms(1)).await;
            task.await.unwrap();
            note_thread();
            credentials()
        }
    };
    let server = start_server();
    let client = Client::start(&server, "k", |url| Locker::builder(url).credentials(provider));
    THREADS.lock().unwrap().clear();
    client.assert_keeps_its_lease();

    let threads = THREADS.lock().unwrap().clone();
    assert!(threads.len() >= 3 && !threads.iter().any(|name| name == "lock-watchdog"), "{threads:?}");
}

#[tokio::test]
async fn a_provider_that_blocks_costs_no_lease_of_another_locker() {
    static BLOCKS: AtomicBool = AtomicBool::new(false);
    static HAS_BLOCKED: AtomicBool = AtomicBool::new(false);
    alone(|server| {
        let bystander = with_provider(&server, "bystander", || {});
        let stuck = with_provider(&server, "stuck", || {
            if BLOCKS.swap(false, SeqCst) {
                HAS_BLOCKED.store(true, SeqCst);
                thread::sleep(TTL + secs(1));
            }
        });
        BLOCKS.store(true, SeqCst);
        stuck.proxy.cut();
        wait_until("the provider to block", || HAS_BLOCKED.load(SeqCst));
        bystander.assert_keeps_its_lease();
        stuck.assert_recovers();
    })
    .await;
}

#[tokio::test]
async fn a_provider_that_panics_once_costs_no_lease() {
    static PANICS: AtomicBool = AtomicBool::new(false);
    alone(|server| {
        let bystander = with_provider(&server, "bystander", || {});
        let client = with_provider(&server, "k", || {
            if PANICS.swap(false, SeqCst) {
                // Skips the panic hook, whose backtrace takes long.
                panic::resume_unwind(Box::new("the provider panicked"));
            }
        });
        PANICS.store(true, SeqCst);
        client.proxy.cut();
        wait_until("the provider to panic", || !PANICS.load(SeqCst));
        bystander.assert_keeps_its_lease();
        client.guard.release_blocking().unwrap();
    })
    .await;
}

#[tokio::test]
async fn a_password_file_that_blocks_costs_no_lease_of_another_locker() {
    alone(|server| {
        let with_file = |name: &str| {
            let file = server.dir().join(name);
            fs::write(&file, "secret").unwrap();
            Client::start(&server, name, |url| Locker::builder(format!("{url}?password_file={}", file.display())))
        };
        let (bystander, stuck) = (with_file("bystander"), with_file("stuck"));
        let (file, aside) = (server.dir().join("stuck"), server.dir().join("aside"));
        fs::rename(&file, &aside).unwrap();
        assert!(Command::new("mkfifo").arg(&file).status().unwrap().success());

        stuck.proxy.cut();
        // Opens once the locker has, whose read then blocks until this end is closed.
        let mut pipe = File::options().write(true).open(&file).unwrap();
        let refill = thread::spawn(move || {
            thread::sleep(TTL + secs(1));
            fs::rename(aside, file).unwrap();
            pipe.write_all(b"secret").unwrap();
        });
        bystander.assert_keeps_its_lease();
        refill.join().unwrap();
        stuck.assert_recovers();
    })
    .await;
}

#[test]
fn a_provider_is_not_dropped_on_the_thread_that_renews() {
    struct Secrets(std::sync::mpsc::Sender<Option<String>>);

    impl Drop for Secrets {
        fn drop(&mut self) {
            self.0.send(thread::current().name().map(str::to_owned)).unwrap();
        }
    }

    let server = start_server();
    let (sender, dropped_on) = std::sync::mpsc::channel();
    let secrets = Secrets(sender);
    let provider = move || {
        let _captured = &secrets;
        async { credentials() }
    };
    drop(Locker::builder(server.url()).credentials(provider).connect_blocking().unwrap());
    assert_ne!(dropped_on.recv_timeout(PATIENCE).unwrap().as_deref(), Some("lock-watchdog"));
}
