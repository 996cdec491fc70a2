//! The systems that run stages.
