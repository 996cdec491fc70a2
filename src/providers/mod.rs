//! The systems that run stages.

pub mod tekton;
