//! Critical path and statistics.

pub mod critical_path;
pub mod period;
