//! Ids, trace context, events and the timeline.

pub mod catalog;
pub mod env;
pub mod event;
pub mod ids;
pub mod limits;
pub mod remote;
pub mod run;
pub mod span;
pub mod text;
pub mod time;
pub mod timeline;
pub mod trace;
pub mod vcs;
