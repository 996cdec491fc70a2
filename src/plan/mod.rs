//! Decisions: a snapshot and a time in, the next status and effects out.
