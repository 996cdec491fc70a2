//! Tasks that fail and then pass although nothing was changed.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;

use crate::{
    analysis::{sample::Sample, statistics::Rate},
    model::run::RunResult,
};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Flaky {
    pub stage: String,
    pub task: String,
    /// The attempts that failed where a later one passed, out of all its attempts.
    pub attempts: Rate,
    /// The latest flow run with such a failure.
    pub last_flow_run: String,
}

impl Flaky {
    pub fn subject(&self) -> String {
        super::subject(&self.stage, Some(&self.task))
    }
}

/// `samples` are oldest first. The flakiest task comes first.
pub fn of(samples: &[&Sample]) -> Vec<Flaky> {
    let mut tasks: BTreeMap<(&str, &str), (Rate, &str)> = BTreeMap::new();
    // Failures that no pass has followed yet, with their latest flow run.
    let mut unanswered: HashMap<_, (usize, &str)> = HashMap::new();
    for sample in samples {
        let change = sample.revision.as_ref().unwrap_or(&sample.name);
        for (stage, task) in sample.stages.iter().flat_map(|stage| stage.tasks.iter().map(move |task| (stage, task))) {
            let (rate, last) = tasks.entry((&stage.name, &task.name)).or_default();
            rate.of += task.attempts;
            let key = (change, &stage.name, &task.name, &task.instance);
            if task.failed_attempts > 0 {
                let failures = unanswered.entry(key).or_default();
                *failures = (failures.0 + task.failed_attempts, &sample.name);
            }
            if task.result == RunResult::Success
                && let Some((failures, flow_run)) = unanswered.remove(&key)
            {
                rate.count += failures;
                *last = flow_run;
            }
        }
    }
    let mut flaky: Vec<Flaky> = (tasks.into_iter().filter(|(_, (rate, _))| rate.count > 0))
        .map(|((stage, task), (attempts, last))| Flaky {
            stage: stage.to_owned(),
            task: task.to_owned(),
            attempts,
            last_flow_run: last.to_owned(),
        })
        .collect();
    flaky.sort_by_key(|task| std::cmp::Reverse(task.attempts.count));
    flaky
}
