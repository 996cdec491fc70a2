//! The neutral timeline of tasks, attempts and steps. Whatever ran a stage is reduced to this,
//! and it is stored in the FlowRun, so its serialized form must stay readable.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{run::RunResult, time::Time};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Timeline {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tasks: Vec<Task>,
    /// What is missing or was dropped, in sentences.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Task {
    pub name: String,
    /// The id that its system gave it. Its span id follows from this.
    pub id: String,
    /// The `id` of the task that stands for the nested pipeline which this task is in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<String>,
    /// The names of the sibling tasks that had to end first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub attributes: BTreeMap<String, String>,
    /// Oldest first.
    pub attempts: Vec<TaskAttempt>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TaskAttempt {
    pub start: Time,
    /// Absent while it runs, as is `result`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<RunResult>,
}

impl Timeline {
    /// Ends whatever is still going, because its run ended at `time` with `result`.
    pub fn close(&mut self, time: Time, result: RunResult) {
        for attempt in self.tasks.iter_mut().flat_map(|task| &mut task.attempts) {
            attempt.end.get_or_insert(time.max(attempt.start));
            attempt.result.get_or_insert(result);
        }
    }

    /// Drops detail until the timeline takes at most `bytes` to store, and notes what went.
    pub fn shrink_to(&mut self, bytes: usize) {
        if super::text::stored_size(self) > bytes {
            self.notes.push(format!("{} tasks were dropped to keep the FlowRun within its limit.", self.tasks.len()));
            self.tasks.clear();
        }
    }
}
