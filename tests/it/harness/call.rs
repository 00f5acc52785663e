use lock_core::{Lease, Lock, kind};
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;

use super::{A_WHILE, Outcome, PATIENCE, lease, promptly, sleep};

/// A locked call in a task of its own, whose body stays in until it is told to finish.
pub struct Call {
    task: JoinHandle<Outcome>,
    /// Closes when the body is dropped.
    lease: watch::Receiver<Option<Lease>>,
    finish: oneshot::Sender<Outcome>,
}

impl Call {
    /// Returns after the call's first poll, so calls queue in the order they were started.
    pub async fn start<K>(lock: Lock<K>) -> Self
    where
        K: kind::Accepts<Outcome> + Send + 'static,
    {
        let (enter, entered) = watch::channel(None);
        let (finish, finished) = oneshot::channel();
        let (polled, first_poll) = oneshot::channel();
        let call = lock.run(async move {
            enter.send_replace(Some(lease()));
            finished.await.unwrap_or(Ok(()))
        });
        let task = tokio::spawn(async { tokio::join!(biased; call, async { polled.send(()) }).0 });
        first_poll.await.unwrap();
        Self { task, lease: entered, finish }
    }

    /// Starts a call and waits until its body is in.
    pub async fn holding<K>(lock: Lock<K>) -> Self
    where
        K: kind::Accepts<Outcome> + Send + 'static,
    {
        let mut call = Self::start(lock).await;
        call.entered().await;
        call
    }

    /// Waits until the body is in.
    pub async fn entered(&mut self) -> Lease {
        let entry = tokio::time::timeout(PATIENCE, self.lease.wait_for(Option::is_some));
        if entry.await.expect("the body never started").is_err() {
            panic!("the call ended before its body started: {:?}", (&mut self.task).await);
        }
        self.lease()
    }

    pub fn lease(&self) -> Lease {
        self.lease.borrow().clone().expect("the body has not started")
    }

    pub fn has_entered(&self) -> bool {
        self.lease.borrow().is_some()
    }

    pub fn body_is_dropped(&self) -> bool {
        self.lease.has_changed().is_err()
    }

    /// Watches the call go on waiting.
    pub async fn stays_out(&self) {
        sleep(A_WHILE).await;
        assert!(!self.has_entered(), "the body got in");
        assert!(!self.task.is_finished(), "the call stopped waiting");
    }

    /// Lets the body return `Ok`, now or as soon as it is in.
    pub async fn finish(self) -> Outcome {
        self.finish_with(Ok(())).await
    }

    pub async fn finish_with(self, result: Outcome) -> Outcome {
        // A body that was dropped hears nothing, and the call's outcome says why.
        let _ = self.finish.send(result);
        promptly(self.task).await.unwrap()
    }

    /// Waits for the call to end although its body does not.
    pub async fn outcome(self) -> Outcome {
        promptly(self.task).await.unwrap()
    }

    pub async fn abort(self) {
        self.task.abort();
        assert!(self.task.await.unwrap_err().is_cancelled());
    }
}
