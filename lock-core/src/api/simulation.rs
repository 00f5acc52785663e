//! What the project's simulation needs to run a locker on its own clock and network. None of it is public API.

use std::sync::Arc;

pub use crate::redis::{Network, Stream};
pub use crate::store::{Executor, Identity, Moment, Platform, Sleep, Task};
use crate::{Builder, LockError, Locker};

/// A locker that connects in the background.
///
/// # Errors
///
/// [`LockError::Invalid`] for a bad URL or setting.
pub fn start(builder: Builder, platform: Arc<dyn Platform>, network: Arc<dyn Network>) -> Result<Locker, LockError> {
    builder.start_on(platform, network)
}
