//! What the pages know of a namespace: its Flows, and a summary of each FlowRun.

use std::collections::BTreeMap;

use crate::{
    analysis::{period::Period, report::MOST_FLOW_RUNS, sample::Sample},
    api::{Flow, FlowRun, Phase, created},
    model::{time::Time, vcs::Vcs},
};

#[derive(Default)]
pub struct Index {
    pub flows: Mirror<Flow>,
    pub runs: Mirror<RunEntry>,
}

/// The newest objects of one kind.
pub struct Mirror<T> {
    /// By creation time and name. An `Err` says why the object cannot be read.
    objects: BTreeMap<(Time, String), Result<T, String>>,
    has_dropped: bool,
    /// Why this copy may be out of date.
    pub problem: Option<String>,
}

impl<T> Default for Mirror<T> {
    fn default() -> Self {
        Self { objects: BTreeMap::new(), has_dropped: false, problem: None }
    }
}

impl<T> Mirror<T> {
    pub fn put(&mut self, key: (Time, String), object: Result<T, String>) {
        self.objects.insert(key, object);
        if self.objects.len() > MOST_FLOW_RUNS {
            self.objects.pop_first();
            self.has_dropped = true;
        }
    }

    pub fn remove(&mut self, key: &(Time, String)) {
        self.objects.remove(key);
    }

    pub(super) fn newest_first(&self) -> impl Iterator<Item = &T> {
        self.objects.values().rev().flatten()
    }

    fn warnings(&self) -> impl Iterator<Item = String> {
        let unreadable = || self.objects.values().filter_map(|object| object.as_ref().err());
        [
            self.problem.as_ref().map(|problem| format!("This page may be out of date: {problem}.")),
            unreadable().next().map(|first| format!("Left out as unreadable: {}. {first}", unreadable().count())),
            self.has_dropped.then(|| format!("Only the newest {MOST_FLOW_RUNS} flow runs are listed and counted.")),
        ]
        .into_iter()
        .flatten()
    }
}

impl Index {
    pub(super) fn warnings(&self) -> Vec<String> {
        let mut warnings: Vec<String> = self.flows.warnings().chain(self.runs.warnings()).collect();
        warnings.dedup();
        warnings
    }

    /// Newest first.
    pub(super) fn runs_of(&self, flow: &str) -> impl Iterator<Item = &RunEntry> {
        self.runs.newest_first().filter(move |run| run.flow == flow)
    }

    /// Those of Flows that were deleted too, while their flow runs last.
    pub(super) fn flow_names(&self) -> std::collections::BTreeSet<&str> {
        let defined = self.flows.newest_first().filter_map(|flow| flow.metadata.name.as_deref());
        defined.chain(self.runs.newest_first().map(|run| run.flow.as_str())).collect()
    }
}

pub struct RunEntry {
    pub(super) name: String,
    pub(super) flow: String,
    pub(super) phase: Phase,
    /// What it waits for, or where and why it stopped.
    pub(super) remark: String,
    pub(super) start: Time,
    pub(super) vcs: Vcs,
    pub(super) stages: Vec<(String, Phase)>,
    /// All that it can be searched by, in lower case.
    words: String,
    /// Once it has ended.
    pub(super) sample: Option<Sample>,
}

impl RunEntry {
    pub fn of(flow_run: &FlowRun) -> Self {
        let unplanned = Default::default();
        let (spec, status) = (&flow_run.spec, flow_run.status.as_ref().unwrap_or(&unplanned));
        let vcs = &status.vcs;
        let change = [&vcs.revision, &vcs.branch, &vcs.tag, &vcs.title].into_iter().flatten();
        let pull_request = vcs.pull_request.as_ref().map(|number| format!("#{number}"));
        let runs = flow_run.stages().iter().flat_map(|stage| &stage.attempts).map(|attempt| &attempt.pipeline_run);
        let own = [&spec.flow, &spec.chain_id, &status.trace_id, &status.reason, &status.stage];
        let words = own.into_iter().chain(change).chain(&pull_request).chain(runs).map(String::as_str);
        let words = words.chain([flow_run.name()]).collect::<Vec<_>>().join(" ").to_lowercase();
        Self {
            name: flow_run.name().to_owned(),
            flow: spec.flow.clone(),
            phase: status.phase,
            remark: match status.phase {
                Phase::Succeeded => String::new(),
                _ if !status.waiting_for.is_empty() => status.waiting_for.clone(),
                Phase::Running => status.stage.clone(),
                _ if status.stage.is_empty() || status.reason.is_empty() => {
                    format!("{}{}", status.stage, status.reason)
                }
                _ => format!("{}: {}", status.stage, status.reason),
            },
            start: spec.opening.as_ref().map_or_else(|| created(&flow_run.metadata), |opening| opening.start_time),
            vcs: vcs.clone(),
            stages: flow_run.stages().iter().map(|stage| (stage.name.clone(), stage.phase)).collect(),
            words,
            sample: Sample::of(flow_run),
        }
    }

    /// Whether it has every word of a query that is in lower case.
    pub(super) fn matches(&self, query: &str) -> bool {
        query.split_whitespace().all(|word| self.words.contains(word))
    }

    /// `None` if it ended without ever having opened.
    pub(super) fn period(&self, now: Time) -> Option<Period> {
        let so_far = (!self.phase.has_ended()).then(|| Period::new(self.start, now));
        self.sample.as_ref().map(|sample| sample.period).or(so_far)
    }
}
