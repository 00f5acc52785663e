//! Why a request failed.

use std::sync::Arc;

#[derive(Clone, Debug)]
pub(crate) enum Fault {
    /// Worth trying again after a pause.
    Passing(Arc<str>),
    /// Will not go away until someone changes a setting.
    Lasting(Arc<str>),
    /// The request's connection was given up, through no fault of the request: send it again now.
    Rerouted,
}

impl Fault {
    pub fn passing(cause: impl Into<Arc<str>>) -> Self {
        Self::Passing(cause.into())
    }

    pub fn lasting(cause: impl Into<Arc<str>>) -> Self {
        Self::Lasting(cause.into())
    }

    pub fn cause(&self) -> &str {
        match self {
            Self::Passing(cause) | Self::Lasting(cause) => cause,
            Self::Rerouted => "the connection was replaced",
        }
    }
}

/// How far a failed request got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reach {
    Unsent,
    /// The server has dealt with it, perhaps in part.
    Answered,
    /// It may have been applied, or may be yet.
    Unknown,
}
