//! Read-only pages of flows, flow runs and reports, rendered on the server.
//!
//! Templates escape all that they are given. Pages have no inline style or script, so the
//! Content-Security-Policy allows none: bars and charts are SVG, placed by attributes.

mod assets;
mod index;
mod pages;
mod server;
mod trace_url;

pub use index::{Index, Mirror, RunEntry};
pub use pages::run::standalone_page;
pub use server::{FlowRuns, Site, router};
pub use trace_url::TraceUrl;
