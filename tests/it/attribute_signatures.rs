//! The attribute on every shape of function. Each body reports whether it ran under its key.
//!
//! These cases are here and not under `tests/ui` so that clippy sees the expansions.
#![deny(warnings, clippy::pedantic)]

use std::fmt::Display;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;

use async_trait::async_trait;
use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use lock_core::{LockError, Locker, distributed_lock, key};
use tokio::task::yield_now;

use crate::attribute::{AppError, holds};

type Outcome<T = bool> = Result<T, LockError>;

struct Service {
    tenant: String,
    calls: u32,
}

impl Service {
    fn new() -> Self {
        Self { tenant: "acme".into(), calls: 0 }
    }

    #[distributed_lock(key = "t:<self.tenant>")]
    async fn by_reference(&self) -> Outcome<(&str, bool)> {
        Ok((&self.tenant, holds("t:acme")))
    }

    #[distributed_lock(key = "t:<self.tenant>")]
    async fn by_mutable_reference(&mut self) -> Outcome<&mut u32> {
        self.calls += u32::from(holds("t:acme"));
        Ok(&mut self.calls)
    }

    #[distributed_lock(key = "t:<self.tenant>")]
    fn by_mutable_reference_blocking(&mut self) -> Outcome<&mut u32> {
        self.calls += u32::from(holds("t:acme"));
        Ok(&mut self.calls)
    }

    #[distributed_lock(key = "t:<self.tenant>")]
    async fn by_value(mut self) -> Outcome<Self> {
        self.calls += u32::from(holds("t:acme"));
        Ok(self)
    }

    #[distributed_lock(key = "t:<self.tenant>")]
    async fn by_arc(self: Arc<Self>) -> Outcome {
        Ok(holds("t:acme"))
    }
}

#[tokio::test]
async fn every_receiver_works() -> Outcome<()> {
    let _default = Locker::in_memory().set_default();
    let mut service = Service::new();
    assert_eq!(service.by_reference().await?, ("acme", true));
    assert_eq!(*service.by_mutable_reference().await?, 1);
    assert_eq!(*service.by_mutable_reference_blocking()?, 2);
    assert_eq!(service.by_value().await?.calls, 3);
    assert!(tokio::spawn(Arc::new(Service::new()).by_arc()).await.unwrap()?);
    Ok(())
}

#[distributed_lock(key = "g:<id>:<name>")]
async fn generic<'a, T, E, const N: usize>(id: &'a T, name: impl Display, _also: &'a [u8; N]) -> Result<&'a T, E>
where
    T: Display + ?Sized,
    E: From<LockError>,
{
    assert!(holds("g:a:1"));
    Ok(id)
}

#[distributed_lock(key = "local:<id>")]
async fn not_send(id: Rc<u8>) -> Outcome {
    yield_now().await;
    Ok(holds(&format!("local:{id}")))
}

#[tokio::test]
async fn no_bound_is_added_to_generics_or_arguments() -> Outcome<()> {
    let _default = Locker::in_memory().set_default();
    assert_eq!(generic::<str, LockError, 1>("a", 1, &[0]).await?, "a");
    assert!(not_send(Rc::new(1)).await?);
    Ok(())
}

trait Native {
    fn required(&self, id: u8) -> impl Future<Output = Outcome> + Send;

    #[distributed_lock(key = "provided:<id>")]
    async fn provided(&self, id: u8) -> Outcome {
        Ok(holds("provided:1"))
    }
}

impl Native for Service {
    #[distributed_lock(key = "<self.tenant>:<id>")]
    async fn required(&self, id: u8) -> Outcome {
        Ok(holds("acme:1"))
    }
}

#[async_trait]
trait Boxed: Sync {
    async fn plain(&mut self, id: u8, name: &str) -> Outcome;
    async fn pattern(&self, pair: (u8, String)) -> bool;

    #[distributed_lock(key = "provided:<id>", once = "1m")]
    async fn with_default(&self, id: u8) -> Outcome {
        yield_now().await;
        Ok(holds("provided:1"))
    }
}

#[async_trait]
impl Boxed for Service {
    #[distributed_lock(key = "<self.tenant>:<id>:<name>")]
    #[tracing::instrument(skip_all)]
    async fn plain(&mut self, id: u8, name: &str) -> Outcome {
        yield_now().await;
        self.calls += 1;
        Ok(holds("acme:1:a"))
    }

    #[tracing::instrument(skip_all)]
    #[distributed_lock(key = "<self.tenant>:<name>", or_else = |_| self.calls > 9)]
    async fn pattern(&self, (_, name): (u8, String)) -> bool {
        yield_now().await;
        holds("acme:a")
    }
}

#[tokio::test]
async fn trait_methods_are_locked_while_they_run() -> Outcome<()> {
    let _default = Locker::in_memory().set_default();
    let mut service = Service::new();
    assert!(service.required(1).await? && service.provided(1).await?);
    let boxed: &mut dyn Boxed = &mut service;
    assert!(boxed.plain(1, "a").await? && boxed.with_default(1).await?);
    assert!(boxed.pattern((1, "a".into())).await);
    Ok(())
}

type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

#[distributed_lock(key = "f:<name>")]
fn opaque_future(name: &str) -> impl Future<Output = Outcome> + use<> {
    async {
        yield_now().await;
        Ok(holds("f:a"))
    }
}

#[distributed_lock(key = "f:<name>")]
fn aliased_future(name: &str) -> BoxFuture<'_, Outcome> {
    Box::pin(async move {
        yield_now().await;
        Ok(holds(&format!("f:{name}")))
    })
}

#[tokio::test]
async fn a_plain_function_that_is_one_async_block_is_locked_while_it_runs() -> Outcome<()> {
    let futures = (opaque_future(&String::from("a")), aliased_future("a"));
    let _default = Locker::in_memory().set_default();
    assert!(futures.0.await? && futures.1.await?);
    Ok(())
}

#[distributed_lock(key = "r")]
async fn coerced(number: bool) -> Outcome<Box<dyn Display>> {
    if number { Ok(Box::new(1)) } else { Ok(Box::new("one")) }
}

#[distributed_lock(key = "r")]
fn returned_early(text: &str) -> Result<Box<dyn Display>, Box<dyn std::error::Error>> {
    if text.is_empty() {
        return Ok(Box::new("none"));
    }
    Ok(Box::new(text.parse::<u8>()?))
}

#[distributed_lock(key = "r", once = "1m")]
async fn opaque(text: &str) -> anyhow::Result<impl Display + use<>> {
    Ok(text.parse::<u8>()?)
}

#[distributed_lock(key = "r")]
async fn diverges() -> Outcome {
    loop {
        if holds("r") {
            return Ok(true);
        }
    }
}

#[distributed_lock(key = "r")]
async fn starts_with_items(#[cfg(any())] absent: u8, #[expect(unused_variables)] spare: u8) -> Result<u8, LockError> {
    #![allow(unused_mut)]
    use std::fmt::Result;
    const FINE: Result = Ok(());
    let mut fine = FINE.is_ok();
    Ok(fine.into())
}

#[tokio::test]
async fn return_types_infer_as_they_do_without_the_attribute() -> anyhow::Result<()> {
    let _default = Locker::in_memory().set_default();
    assert_eq!(coerced(false).await?.to_string(), "one");
    assert_eq!(returned_early("2").unwrap().to_string(), "2");
    assert_eq!(opaque("3").await?.to_string(), "3");
    assert!(diverges().await?);
    assert_eq!(starts_with_items(0).await?, 1);
    Ok(())
}

impl IntoResponse for AppError {
    fn into_response(self) -> axum::response::Response {
        StatusCode::CONFLICT.into_response()
    }
}

#[derive(serde::Deserialize)]
struct Request {
    uid: u64,
}

#[distributed_lock(key = "appoint:<live_id>:<uid>")]
async fn by_path(Path((live_id, uid)): Path<(u64, u64)>) -> Result<impl IntoResponse, AppError> {
    assert!(holds("appoint:1:2"));
    Ok(StatusCode::CREATED)
}

#[distributed_lock(key = "user:<req.uid>", locker = locks, or_else = |_| StatusCode::CONFLICT)]
#[tracing::instrument(skip(locks, req))]
async fn by_json(State(locks): State<Locker>, Json(req): Json<Request>) -> StatusCode {
    assert!(holds("user:2"));
    StatusCode::CREATED
}

#[tracing::instrument(skip_all)]
#[distributed_lock(key = "user:<uid>")]
async fn by_field(Json(Request { uid, .. }): Json<Request>) -> Result<StatusCode, AppError> {
    assert!(holds("user:2"));
    Ok(StatusCode::CREATED)
}

#[tokio::test]
async fn axum_handlers_take_their_keys_from_extractors() {
    use axum::routing::post;
    let locker = Locker::in_memory();
    let _default = locker.set_default();
    let _: axum::Router<Locker> = axum::Router::new()
        .route("/{live_id}/{uid}", post(by_path))
        .route("/json", post(by_json))
        .route("/field", post(by_field));

    let request = || Json(Request { uid: 2 });
    for response in [
        by_path(Path((1, 2))).await.into_response(),
        by_json(State(locker), request()).await.into_response(),
        by_field(request()).await.into_response(),
    ] {
        assert_eq!(response.status(), StatusCode::CREATED);
    }
}

#[distributed_lock(key = "a:<id>")]
#[distributed_lock(key = "b:<id>", shared)]
async fn stacked(id: u8, _: u8) -> Outcome {
    Ok(holds("a:1") && holds("b:1"))
}

#[distributed_lock(key = "tree")]
async fn recursive(depth: u8) -> Outcome {
    if depth == 0 {
        return Ok(holds("tree"));
    }
    Box::pin(recursive(depth - 1)).await
}

#[tokio::test]
async fn attributes_stack_and_functions_recurse() -> Outcome<()> {
    let _default = Locker::in_memory().set_default();
    assert!(stacked(1, 0).await? && tokio::spawn(recursive(3)).await.unwrap()?);
    Ok(())
}

#[tokio::test]
async fn a_key_built_inside_an_awaited_expression_leaves_the_future_send() -> Outcome<()> {
    let (locker, id) = (Locker::in_memory(), 1);
    let body = async { Ok::<_, LockError>(holds("id:1")) };
    let task = tokio::spawn(async move { locker.lock(key!("id:<id>")).run(body).await });
    assert!(task.await.unwrap()?);
    Ok(())
}

const BALLAST: usize = 8192;

#[distributed_lock(key = "layer:1")]
async fn layer_1() -> Outcome {
    let ballast = [0_u8; BALLAST];
    yield_now().await;
    std::hint::black_box(&ballast);
    Ok((1..=6).all(|layer| holds(&format!("layer:{layer}"))))
}

macro_rules! layers {
    ($($name:ident $key:literal $inner:ident;)*) => {$(
        #[distributed_lock(key = $key)]
        async fn $name() -> Outcome {
            $inner().await
        }
    )*};
}

layers! {
    layer_2 "layer:2" layer_1;
    layer_3 "layer:3" layer_2;
    layer_4 "layer:4" layer_3;
    layer_5 "layer:5" layer_4;
    layer_6 "layer:6" layer_5;
}

#[tokio::test]
async fn six_nested_calls_spawn_and_each_adds_a_fixed_size() -> Outcome<()> {
    let (one, six) = (size_of_val(&layer_1()), size_of_val(&layer_6()));
    let overhead = one - BALLAST;
    assert!(overhead < 1024, "one layer adds {overhead} bytes");
    assert!(six <= BALLAST + 6 * overhead, "one layer is {one} bytes, and six are {six}");

    let _default = Locker::in_memory().set_default();
    assert!(tokio::spawn(layer_6()).await.unwrap()?);
    Ok(())
}
