//! What the macros expand to. None of it is public API.

use std::fmt::Display;
use std::marker::PhantomData;
use std::ops::Deref;

pub use lock_macros::key;

use crate::api::key::KeyWriter;
use crate::{Key, Lock, LockError};

/// Builds a key from a template, as `#[distributed_lock]` does, for the explicit API.
///
/// Placeholders name variables in scope. Their values are escaped, so different values never give
/// the same key. See [`distributed_lock`](crate::distributed_lock) for the template syntax.
///
/// ```
/// use lock_core::key;
///
/// let (shop, order) = ("a:b", 7);
/// assert_eq!(key!("order:<shop>:<order>").to_string(), "order:a%3Ab:7");
/// ```
///
/// The result is a [`Key`], for [`Locker::lock`](crate::Locker::lock). A template that walks a
/// collection gives a `Vec<Key>`, for [`Locker::lock_all`](crate::Locker::lock_all):
///
/// ```
/// use lock_core::{Key, key};
///
/// let skus = [4, 2];
/// assert_eq!(key!("sku:<skus[]>"), [Key::from("sku:4"), Key::from("sku:2")]);
/// ```
#[macro_export]
macro_rules! key {
    ($($template:tt)*) => {
        $crate::__private::key!($crate $($template)*)
    };
}

/// `KeyWriter` as one expression, which holds no `&dyn Display` across a caller's await.
pub struct KeyBuilder(KeyWriter);

impl KeyBuilder {
    #[inline]
    pub fn new(template: &'static str) -> Self {
        Self(KeyWriter::new(template))
    }

    #[inline]
    pub fn text(mut self, text: &str) -> Self {
        self.0.text(text);
        self
    }

    pub fn escaped<T: KeyPart + ?Sized>(mut self, value: &T, separator: Option<char>) -> Self {
        self.0.escaped(&value, separator);
        self
    }

    pub fn raw<T: KeyPart + ?Sized>(mut self, value: &T) -> Self {
        self.0.raw(&value);
        self
    }

    #[inline]
    pub fn finish(self) -> Key {
        self.0.finish()
    }
}

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be part of a key, because it does not implement `Display`",
    label = "a placeholder here has this type",
    note = "name a field that does, as in `<req.uid>`; for a collection, write `keys = [\"sku:<skus[]>\"]`"
)]
pub trait KeyPart: Display {}

#[diagnostic::do_not_recommend]
impl<T: Display + ?Sized> KeyPart for T {}

#[diagnostic::on_unimplemented(
    message = "a locked function must be able to return a `LockError`, and `{Self}` cannot",
    label = "this cannot say that the lock was busy, lost or unavailable",
    note = "return `Result<T, E>` where `E: From<LockError>`, or add `or_else = |error| …` to the attribute",
    note = "if this type is a future, write `async fn` instead"
)]
pub trait CarriesLockError {
    fn from_lock_error(error: LockError) -> Self;
}

#[diagnostic::do_not_recommend]
impl<T, E: From<LockError>> CarriesLockError for Result<T, E> {
    fn from_lock_error(error: LockError) -> Self {
        Err(error.into())
    }
}

#[diagnostic::on_unimplemented(
    message = "`once` marks a key as done when the body returns `Ok`, and `{R}` is not a `Result`",
    label = "return a `Result`, or remove `once`"
)]
pub trait OnceResult<R> {}

#[diagnostic::do_not_recommend]
impl<T, E> OnceResult<Result<T, E>> for Returning<Result<T, E>> {}

#[diagnostic::on_unimplemented(
    message = "`replay` stores the body's `Ok` value, and cannot store one of `{R}`",
    label = "return `Result<T, E>` where `T: Serialize + DeserializeOwned`, or remove `replay`"
)]
pub trait ReplayResult<R> {}

#[cfg(feature = "serde")]
#[diagnostic::do_not_recommend]
impl<T: serde::Serialize + serde::de::DeserializeOwned, E> ReplayResult<Result<T, E>> for Returning<Result<T, E>> {}

/// Checks a return type against an option, and passes the lock on. The bounds are on the `impl`s
/// because the compiler says nothing more about the result of a failed lookup, where a failed
/// bound on a function would be reported again at each use of the lock.
pub struct Returning<R>(PhantomData<R>);

impl<R> Returning<R>
where
    Self: OnceResult<R>,
{
    pub fn once<K>(lock: Lock<K>) -> Lock<K> {
        lock
    }
}

impl<R> Returning<R>
where
    Self: ReplayResult<R>,
{
    pub fn replay<K>(lock: Lock<K>) -> Lock<K> {
        lock
    }
}

/// Gives an `or_else` closure its signature, so that it needs no annotations.
pub fn or_else<R, F: FnOnce(LockError) -> R>(handler: F) -> F {
    handler
}

/// Tells what a body returned, whatever its type is called. Method lookup finds the methods here
/// where they apply, and otherwise goes on to those of [`AnyOutput`].
pub struct Returned<'a, R>(pub &'a R);

impl<T, E> Returned<'_, Result<T, E>> {
    pub fn succeeded(&self) -> bool {
        self.0.is_ok()
    }
}

impl<F: IntoFuture> Returned<'_, F> {
    pub fn kind(&self) -> FutureOutput<F> {
        FutureOutput(PhantomData)
    }
}

/// Apart from [`Returned`], or the compiler would advise calling the method of [`AnyOutput`] instead.
pub struct FutureOutput<F>(PhantomData<F>);

impl<F> FutureOutput<F> {
    pub fn refuse_a_future(&self)
    where
        F: NotAFuture,
    {
    }
}

pub struct AnyOutput;

impl AnyOutput {
    pub fn succeeded(&self) -> bool {
        true
    }

    pub fn kind(&self) -> Self {
        Self
    }

    pub fn refuse_a_future(&self) {}
}

impl<R> Deref for Returned<'_, R> {
    type Target = AnyOutput;

    fn deref(&self) -> &AnyOutput {
        &AnyOutput
    }
}

/// Implemented for nothing: it is only asked of futures.
#[diagnostic::on_unimplemented(
    message = "the lock would be released before the returned future runs",
    label = "this is a future",
    note = "write `async fn`, or make the whole body one `Box::pin(async move {{ … }})`"
)]
pub trait NotAFuture {}
