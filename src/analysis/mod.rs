//! Critical path and statistics.
