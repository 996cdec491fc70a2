//! Critical path and statistics.

pub mod critical_path;
mod headroom;
pub mod period;
pub mod report;
pub mod sample;
pub mod statistics;
