//! The custom resources. Doc comments on their fields are what `kubectl explain` prints.

mod action;
mod condition;
#[cfg(test)]
mod crds;
mod emitted;
mod flow;
mod flow_run;
mod flow_run_status;
mod flow_status;
mod graph;
pub mod names;
mod remote;
mod remote_stage;
mod schema;
mod selector;
mod slot;
mod stage;
mod stage_status;

pub use action::*;
pub use condition::*;
pub use flow::*;
pub use flow_run::*;
pub use flow_run_status::*;
pub use flow_status::*;
pub use graph::*;
pub use remote::*;
pub use remote_stage::*;
pub use selector::*;
pub use slot::*;
pub use stage::*;
pub use stage_status::*;

use kube::core::ObjectMeta;

use crate::model::time::Time;

/// When the API server stored the object.
pub fn created(metadata: &ObjectMeta) -> Time {
    metadata.creation_timestamp.as_ref().map(|time| Time(time.0)).unwrap_or_default()
}

/// When the object's deletion was asked for.
pub fn deleted(metadata: &ObjectMeta) -> Option<Time> {
    metadata.deletion_timestamp.as_ref().map(|time| Time(time.0))
}
