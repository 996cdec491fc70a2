//! Gather, plan, commit, act.

pub mod metrics;
