//! The CDEvents types that a Flow can emit, and what makes each valid.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum SpecVersion {
    #[default]
    #[serde(rename = "0.5.1")]
    V0_5_1,
    #[serde(rename = "0.4.1")]
    V0_4_1,
}
