//! What may cross threads. These fail by not compiling.

use std::rc::Rc;

use lock_core::{Builder, Guard, Key, Lease, Lock, LockInfo, kind};

use crate::harness::*;

const fn shareable<T: Send + Sync + Unpin + 'static>() {}
const fn error<T: std::error::Error + Clone>() {}

const _: () = {
    shareable::<Locker>();
    shareable::<Builder>();
    shareable::<Key>();
    shareable::<Lock<kind::Single>>();
    shareable::<Lock<kind::Several>>();
    shareable::<Guard>();
    shareable::<Lease>();
    shareable::<LockInfo>();
    shareable::<LockError>();
    error::<LockError>();
};

#[tokio::test(flavor = "multi_thread")]
async fn every_future_can_be_spawned() {
    let server = Server::start();
    let url = server.url();
    let everything = async move {
        let locker = Locker::connect(url).await?;
        let guard = locker.lock("k").acquire().await?;
        locker.scope(locker.lock_all(["a", "b"]).shared().run(token())).await?;
        locker.lock("once").once(HOUR).replay().run(token()).await?;
        locker.inspect("k").await?;
        locker.list("*").await?;
        locker.revoke("k", 0).await?;
        locker.forget("once").await?;
        let lease = guard.lease().clone();
        guard.release().await?;
        tokio::select! {
            () = lease.lost() => {}
            () = lease.stopping() => {}
            () = locker.shutdown(ms(0)) => {}
        }
        Outcome::Ok(())
    };
    tokio::spawn(everything).await.unwrap().unwrap();
}

#[tokio::test]
async fn a_body_need_be_neither_send_nor_static() {
    let local = Rc::new(7);
    let outcome = Locker::in_memory().lock("k").run(async {
        tokio::task::yield_now().await;
        Outcome::Ok(Rc::clone(&local))
    });
    assert_eq!(outcome.await.unwrap(), local);
}
