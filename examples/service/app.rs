//! The booking service: the part to copy.

use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use lock_core::{LockError, Locker, distributed_lock};
use metrics_exporter_prometheus::PrometheusBuilder;
use redis::aio::{ConnectionManager, ConnectionManagerConfig};
use redis::{AsyncCommands, LposOptions};
use serde::Serialize;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

/// How long bookings that are under way get to finish after SIGTERM.
const GRACE: Duration = Duration::from_secs(20);
const STORE_TIMEOUT: Duration = Duration::from_secs(30);
const WAIT_AND_HOLD_BUCKETS: [f64; 5] = [0.001, 0.01, 0.1, 1.0, 10.0];

#[derive(Serialize)]
struct Ticket {
    seat: u64,
}

/// axum drops a handler whose client hangs up. That would free the lock while a write is still
/// on its way to the store, so the booking gets a task of its own.
async fn post_booking(
    State(store): State<ConnectionManager>,
    Path((live_id, uid)): Path<(u64, u64)>,
) -> Result<(StatusCode, Json<Ticket>), AppError> {
    tokio::spawn(appoint(store, live_id, uid)).await?
}

/// A duplicate that overlaps gets 409. One that comes later gets the same ticket again.
#[distributed_lock(key = "appoint:<live_id>:<uid>", ttl = "5s", wait = "0s")]
async fn appoint(mut store: ConnectionManager, live_id: u64, uid: u64) -> Result<(StatusCode, Json<Ticket>), AppError> {
    let bookings = format!("bookings:{live_id}");
    let position: Option<u64> = store.lpos(&bookings, uid, LposOptions::default()).await?;
    Ok(match position {
        Some(position) => (StatusCode::OK, Json(Ticket { seat: position + 1 })),
        None => (StatusCode::CREATED, Json(Ticket { seat: store.rpush(&bookings, uid).await? })),
    })
}

#[derive(Debug, thiserror::Error)]
enum AppError {
    #[error(transparent)]
    Lock(#[from] LockError),
    #[error("the booking store failed: {0}")]
    Store(#[from] redis::RedisError),
    #[error(transparent)]
    Panic(#[from] tokio::task::JoinError),
}

impl IntoResponse for AppError {
    fn into_response(self) -> Response {
        let (status, advice) = match &self {
            Self::Lock(LockError::Busy { .. }) => (StatusCode::CONFLICT, "This booking is already under way.\n"),
            Self::Lock(LockError::Unavailable { .. } | LockError::ShuttingDown) => {
                (StatusCode::SERVICE_UNAVAILABLE, "Nothing was booked. Try again.\n")
            }
            _ => (StatusCode::INTERNAL_SERVER_ERROR, "The booking may or may not have been made. Try again.\n"),
        };
        // The cause names servers and keys, so it goes to the log and not to the client.
        if status.is_server_error() {
            eprintln!("answered {status}: {self}");
        }
        (status, [(header::RETRY_AFTER, "1")], advice).into_response()
    }
}

/// Serves until SIGTERM or Ctrl-C. A second Redis, at `store_url`, stands for the database.
pub async fn serve(address: &str, lock_url: &str, store_url: &str) -> anyhow::Result<()> {
    let metrics = PrometheusBuilder::new().set_buckets(&WAIT_AND_HOLD_BUCKETS)?.install_recorder()?;
    let locker = Locker::connect(lock_url).await?;
    locker.install()?;
    let timeouts = ConnectionManagerConfig::new()
        .set_connection_timeout(Some(STORE_TIMEOUT))
        .set_response_timeout(Some(STORE_TIMEOUT));
    let store = ConnectionManager::new_with_config(redis::Client::open(store_url)?, timeouts).await?;

    // Histogram samples pile up until a scrape or this upkeep folds them in.
    let upkept = metrics.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            upkept.run_upkeep();
        }
    });
    let router = Router::new()
        .route("/events/{live_id}/bookings/{uid}", post(post_booking))
        .route("/metrics", get(async move || metrics.render()))
        .with_state(store);

    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let listener = TcpListener::bind(address).await?;
    println!("listening on {}", listener.local_addr()?);
    // The locks drain first, while new bookings get 503. Then the server sends its last replies.
    let drained = async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        locker.shutdown(GRACE).await;
    };
    Ok(axum::serve(listener, router).with_graceful_shutdown(drained).await?)
}
