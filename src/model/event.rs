//! A CDEvent as we understand it.

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A CDEvent in one spelling, whichever its producer used.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct CdEvent(Value);
