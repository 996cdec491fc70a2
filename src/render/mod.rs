//! A FlowRun as spans and events. Both are pure functions of what is stored, so a resend is identical.

pub mod events;
pub mod otlp;
pub mod spans;
