//! The process's default locker. Each test runs in a child, since that default is set only once.

use lock_test_support::Port;

use crate::harness::*;

#[distributed_lock(key = "k", once = "1h", wait = "1s")]
async fn mark() -> Outcome {
    Ok(())
}

#[distributed_lock(key = "k", once = "1h")]
fn mark_blocking() -> Outcome {
    Ok(())
}

async fn is_marked(locker: &Locker) -> bool {
    locker.inspect("k").await.unwrap().done_for.is_some()
}

#[tokio::test]
async fn the_installed_locker_is_used_before_the_variable_and_stays() {
    let worker = Worker::define(async |_| {
        let (first, second) = (Locker::in_memory(), Locker::in_memory());
        first.install().unwrap();
        assert_matches!(second.install(), Err(LockError::Invalid { .. }));
        mark().await.unwrap();
        assert!(is_marked(&first).await && !is_marked(&second).await);

        let _default = second.set_default();
        mark().await.unwrap();
        assert!(is_marked(&second).await);
    })
    .await;
    worker.run_with_url_variable("not a URL", "");
}

#[tokio::test]
async fn the_installed_locker_outlives_the_runtime_that_made_it() {
    let worker = Worker::define(async |url| {
        let tests = std::thread::spawn(|| {
            let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            runtime().block_on(async {
                connect(url).await.install().unwrap();
                mark().await.unwrap();
            });
            runtime().block_on(mark())
        });
        assert_matches!(tests.join().unwrap(), Err(LockError::AlreadyDone { .. }));
    })
    .await;
    worker.run(&Server::start().url());
}

#[tokio::test]
async fn the_variable_is_used_despite_stray_spaces() {
    let worker = Worker::define(async |_| {
        let outcomes = in_parallel((0..8).map(|_| mark())).await;
        assert_eq!(outcomes.iter().filter(|outcome| outcome.is_ok()).count(), 1, "{outcomes:?}");
        assert_matches!(mark_blocking(), Err(LockError::AlreadyDone { .. }));
    })
    .await;
    let server = Server::start();
    worker.run_with_url_variable(&format!("  {} \r\n", server.url()), "");
    assert!(is_marked(&connect(server.url()).await).await);
}

#[tokio::test]
async fn without_a_locker_the_error_says_what_to_do_and_install_still_works() {
    let worker = Worker::define(async |_| {
        for error in [mark().await.unwrap_err(), mark_blocking().unwrap_err()] {
            assert_matches!(error, LockError::Invalid { .. });
            assert_says(&error, "LOCK_REDIS_URL");
            assert_says(&error, "install");
        }
        Locker::in_memory().install().unwrap();
        mark().await.unwrap();
    })
    .await;
    worker.run("");
    worker.run_with_url_variable(" ", "");
}

#[tokio::test]
async fn a_variable_that_does_not_work_gives_its_cause() {
    let worker = Worker::define(async |cause| assert_says(&promptly(mark()).await.unwrap_err(), &cause)).await;
    let closed = Port::reserve();
    let guarded = Server::config().password("secret").start();
    let clustered = Server::config().set("cluster-enabled yes").start();
    worker.run_with_url_variable("not a URL", "LOCK_REDIS_URL");
    worker.run_with_url_variable(&closed.url(), "refused");
    worker.run_with_url_variable(&guarded.url(), "password");
    worker.run_with_url_variable(&clustered.url(), "redis+cluster://");
}
