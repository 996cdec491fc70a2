//! Servers that record what they get and answer as a test tells them to.

mod collector;
mod reply;
mod server;
mod sink;

pub use collector::{Collector, Span, Trace};
pub use reply::Reply;
pub use server::{Request, Server};
pub use sink::Sink;
