//! The kinds of [`Lock`](crate::Lock). They make a senseless combination of options a
//! compile error, and seldom need to be named.

/// One key, held exclusively.
#[derive(Debug)]
pub enum Single {}

/// Several keys, held exclusively.
#[derive(Debug)]
pub enum Several {}

/// A `shared` lock, or one with `permits`.
#[derive(Debug)]
pub enum Overlapping {}

/// A lock whose body succeeds only once.
#[derive(Debug)]
pub enum Once {}

/// A `once` lock whose repeats get the stored result.
#[cfg(feature = "serde")]
#[derive(Debug)]
pub enum Replay {}

mod sealed {
    pub trait Kind {}
}

/// The kinds that may become `shared` or have `permits`.
#[diagnostic::on_unimplemented(message = "`shared` and `permits` go neither with each other nor with `once`")]
pub trait Exclusive: sealed::Kind {}

/// The kinds that a [`Guard`](crate::Guard) can hold. `once` needs to see a result.
#[diagnostic::on_unimplemented(message = "a `once` lock needs to see its body succeed: use `run` instead of `acquire`")]
pub trait Guardable: sealed::Kind {}

/// The kinds that can run a body which returns `R`.
#[diagnostic::on_unimplemented(message = "`once` needs a body that returns a `Result`, not `{R}`")]
pub trait Accepts<R>: sealed::Kind {
    #[doc(hidden)]
    fn encode(_output: &R) -> Option<Vec<u8>> {
        None
    }

    #[doc(hidden)]
    fn decode(_stored: &[u8]) -> Option<R> {
        None
    }
}

impl sealed::Kind for Single {}
impl sealed::Kind for Several {}
impl sealed::Kind for Overlapping {}
impl sealed::Kind for Once {}

impl Exclusive for Single {}
impl Exclusive for Several {}

impl Guardable for Single {}
impl Guardable for Several {}
impl Guardable for Overlapping {}

impl<R> Accepts<R> for Single {}
impl<R> Accepts<R> for Several {}
impl<R> Accepts<R> for Overlapping {}
impl<T, E> Accepts<Result<T, E>> for Once {}

#[cfg(feature = "serde")]
impl sealed::Kind for Replay {}

#[cfg(feature = "serde")]
impl<T: serde::Serialize + serde::de::DeserializeOwned, E> Accepts<Result<T, E>> for Replay {
    fn encode(output: &Result<T, E>) -> Option<Vec<u8>> {
        const MAX_REPLAY_BYTES: usize = 1 << 20;
        serde_json::to_vec(output.as_ref().ok()?).ok().filter(|json| json.len() <= MAX_REPLAY_BYTES)
    }

    fn decode(stored: &[u8]) -> Option<Result<T, E>> {
        serde_json::from_slice(stored).ok().map(Ok)
    }
}
