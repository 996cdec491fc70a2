//! Sends spans and events to the outside.

mod error;
pub mod http;
pub mod tls;

pub use error::SendError;
