//! Sends spans and events to the outside.

pub mod binary;
mod error;
pub mod http;
pub mod nats;
pub mod otlp;
pub mod sink;
pub mod tls;

pub use error::SendError;
