//! What takes longer now than it used to.

use serde::Serialize;

use super::{ENOUGH, StageTiming};
use crate::analysis::statistics::{Seconds, Spread, percentiles};

const RECENT: usize = 10;
const BASELINE: usize = 50;
const LEAST_FACTOR: f64 = 1.2;
/// Tekton's times have whole seconds, so one second may be rounding.
const LEAST_SECONDS: f64 = 2.0;

#[derive(Debug, Serialize)]
pub struct Slowdown {
    /// `None` for the flow run as a whole.
    pub stage: Option<String>,
    pub task: Option<String>,
    pub baseline: Spread,
    pub recent: Spread,
}

impl Slowdown {
    pub fn subject(&self) -> String {
        super::subject(self.stage.as_deref().unwrap_or("the whole flow"), self.task.as_deref())
    }

    pub fn growth(&self) -> Seconds {
        Seconds(self.recent.median.0 - self.baseline.median.0)
    }

    fn find(history: &[f64], stage: Option<&str>, task: Option<&str>) -> Option<Self> {
        let recent = Some(RECENT.min(history.len() / 2)).filter(|count| *count >= ENOUGH)?;
        let (earlier, recent) = history.split_at(history.len() - recent);
        let baseline = earlier.rchunks(BASELINE).next()?;
        let [usual, upper_quartile] = percentiles(baseline, [0.5, 0.75])?;
        let (baseline, recent) = (Spread::of(baseline)?, Spread::of(recent)?);
        let now = recent.median.0;
        (now >= usual * LEAST_FACTOR && now - usual >= LEAST_SECONDS && now > upper_quartile).then(|| Self {
            stage: stage.map(str::to_owned),
            task: task.map(str::to_owned),
            baseline,
            recent,
        })
    }
}

/// `flow` holds the durations of the flow runs that succeeded, oldest first. `None` if nothing can be compared.
pub fn of(flow: &[f64], stages: &[StageTiming]) -> Option<Vec<Slowdown>> {
    let mut histories = vec![(flow, None, None)];
    for StageTiming { own, tasks } in stages {
        let stage = Some(own.name.as_str());
        histories.push((&own.history, stage, None));
        histories.extend(tasks.iter().map(|task| (task.history.as_slice(), stage, Some(task.name.as_str()))));
    }
    let can_compare = stages.iter().any(|stage| stage.own.history.len() >= 2 * ENOUGH);
    let slowed = histories.into_iter().filter_map(|(history, stage, task)| Slowdown::find(history, stage, task));
    can_compare.then(|| slowed.collect())
}
