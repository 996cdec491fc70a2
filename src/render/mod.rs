//! A FlowRun as spans. They are pure functions of what is stored, so a resend is identical.

pub mod otlp;
pub mod outline;
pub mod path;
pub mod spans;
