//! What the operator reports on a Flow.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Condition, Phase,
    schema::{any_object, is_default},
};
use crate::model::{run::Values, time::Time, vcs::Vcs};

/// Whether the Flow is usable, and what it last did.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FlowStatus {
    /// The generation of the spec that was last checked; -1 before the first check.
    #[serde(default = "never_observed")]
    pub observed_generation: i64,
    /// Ready, and Stalled while the Flow needs an edit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub conditions: Vec<Condition>,
    /// The newest flow run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub latest_run: Option<LatestRun>,
    /// For each stage, its last success that no rollback followed. It outlives the FlowRun.
    #[serde(default, skip_serializing_if = "is_default")]
    pub last_success: BTreeMap<String, LastSuccess>,
    /// The last few events that nearly matched, and the check that each failed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ignored_events: Vec<IgnoredEvent>,
}

fn never_observed() -> i64 {
    -1
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LatestRun {
    /// The FlowRun's name.
    pub name: String,
    /// Running until it ends, then its final phase.
    pub phase: Phase,
    /// When it started.
    pub start_time: Time,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LastSuccess {
    /// The FlowRun's name.
    pub flow_run: String,
    /// Its chain.
    pub chain_id: String,
    /// When the stage ended.
    pub time: Time,
    /// The stage's results.
    #[schemars(schema_with = "any_object")]
    #[serde(default, skip_serializing_if = "is_default")]
    pub results: Values,
    /// The params that the stage's templates gave its run.
    #[schemars(schema_with = "any_object")]
    #[serde(default, skip_serializing_if = "is_default")]
    pub params: Values,
    /// The source change.
    #[serde(default, skip_serializing_if = "is_default")]
    pub vcs: Vcs,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct IgnoredEvent {
    /// The event's id.
    pub id: String,
    /// The event's source.
    pub source: String,
    /// The event's type.
    #[serde(rename = "type")]
    pub event_type: String,
    /// When it arrived.
    pub time: Time,
    /// The check that it failed, as a CamelCase word.
    pub reason: String,
    /// What did not match, and what would.
    pub message: String,
}
