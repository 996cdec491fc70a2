//! The systems that run stages.

mod circleci;
mod gitlab;
pub mod remote;
pub mod tekton;
