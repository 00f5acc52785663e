//! The connections to one server. Which server that is, is for `topology` to say.

mod acks;
#[cfg(feature = "tls")]
mod certificate;
mod connection;
mod dial;
mod gate;
mod link;
mod logins;
mod mailbox;
mod meter;
mod monitor;
mod network;
mod node;
mod recent_releases;
mod reliance;
mod server;
mod session;
mod shared;
#[cfg(feature = "tls")]
mod tls;

pub(crate) use self::connection::Connection;
pub(crate) use self::dial::Dialer;
pub(crate) use self::network::Tcp;
pub use self::network::{Network, Stream};
pub(crate) use self::node::Node;
pub(crate) use self::shared::{Router, Shared};
