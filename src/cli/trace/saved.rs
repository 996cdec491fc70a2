//! Flow runs from saved objects: FlowRuns as they are, or else Tekton's runs as stages.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use anyhow::{Context, bail};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::core::ObjectMeta;
use serde_json::Value;

use super::{
    Snapshot, decode, decode_flow_run, hooks,
    lookup::{self, Candidate},
    remark, stages, text_at,
};
use crate::{
    api::{FlowRun, Settings},
    model::{run::Run, text, time::Time, timeline::NESTING},
    plan::identity,
    providers::tekton::{self, Family, PipelineRun, TaskRun},
    render::spans,
};

const STAGES: usize = 2_000;
const HOW_TO_SAVE: &str = "Save them with `kubectl get pipelineruns,taskruns,customruns -o yaml`";

pub fn snapshots(objects: Vec<Value>, query: Option<&str>) -> anyhow::Result<Vec<Snapshot>> {
    let mut saved = Saved::read(objects)?;
    let query = query.map(lookup::normalise);
    let flow_runs = if saved.flow_runs.is_empty() {
        vec![saved.runs_as_stages(query.as_deref())?]
    } else {
        saved.chosen_flow_runs(query.as_deref())?
    };
    // A file has no clock: it was saved no earlier than the last thing that it tells of.
    let snapshot = |flow_run| {
        let now = spans::all_spans(&flow_run, Time::default()).iter().map(|span| span.end).max().unwrap_or_default();
        Snapshot { flow_run, now }
    };
    Ok(flow_runs.into_iter().map(snapshot).collect())
}

/// Every delivery in a file: its FlowRuns, or else its runs, joined where they share a chain.
pub fn each_flow_run(objects: Vec<Value>, mut take: impl FnMut(FlowRun)) -> anyhow::Result<()> {
    let mut saved = Saved::read(objects)?;
    if !saved.flow_runs.is_empty() {
        return saved.flow_runs.into_iter().try_for_each(|object| decode_flow_run(&object).map(&mut take));
    }
    let mut chains: BTreeMap<(String, String), Vec<Run>> = BTreeMap::new();
    let (remote, top_level) = (std::mem::take(&mut saved.remote), std::mem::take(&mut saved.top_level));
    let runs = top_level.iter().map(|run| saved.reduce(run, &Settings::default())).chain(remote);
    for run in runs.filter(|run| run.created != Time::default()) {
        chains.entry((run.namespace.clone(), identity::chain_of_run(&run))).or_default().push(run);
    }
    if chains.is_empty() {
        bail!("it holds no FlowRun, and no PipelineRun that has run. Save them with `kubectl get flowruns -o json`");
    }
    chains.into_values().filter_map(stages::flow_run_of).for_each(take);
    Ok(())
}

#[derive(Default)]
struct Saved {
    flow_runs: Vec<Value>,
    /// The PipelineRuns that no other in the file owns.
    top_level: Vec<PipelineRun>,
    /// GitLab and CircleCI pipelines.
    remote: Vec<Run>,
    /// By the UID of the owner.
    children: HashMap<String, Family>,
    other_kinds: BTreeSet<String>,
}

impl Saved {
    fn read(objects: Vec<Value>) -> anyhow::Result<Self> {
        let (hooks, objects): (Vec<_>, Vec<_>) =
            objects.into_iter().partition(|object| hooks::vendor_of(object).is_some());
        let hooks: Vec<_> = hooks.into_iter().filter_map(|hook| Some((hooks::vendor_of(&hook)?, hook))).collect();
        Ok(Self { remote: hooks::runs(&hooks)?, ..Self::sort(objects)? })
    }

    fn sort(objects: Vec<Value>) -> anyhow::Result<Self> {
        let mut saved = Self::default();
        let (mut runs, mut tasks): (Vec<PipelineRun>, Vec<TaskRun>) = Default::default();
        for object in latest_versions(objects) {
            let group = text_at(&object, "/apiVersion").split('/').next().unwrap_or_default();
            match (group, text_at(&object, "/kind")) {
                ("flowtrace.dev", "FlowRun") => saved.flow_runs.push(object),
                ("tekton.dev" | "", "PipelineRun") => runs.push(decode(&object)?),
                ("tekton.dev" | "", "TaskRun" | "CustomRun" | "Run") => tasks.push(decode(&object)?),
                (_, "") => _ = saved.other_kinds.insert("objects with no kind".to_owned()),
                (_, kind) => _ = saved.other_kinds.insert(text::quoted(kind)),
            }
        }

        runs.iter_mut().for_each(|run| identify(&mut run.metadata, "PipelineRun"));
        let owners = Owners::of(&runs);
        for mut task in tasks {
            identify(&mut task.metadata, "TaskRun");
            saved.children.entry(owners.adopt(&mut task.metadata).unwrap_or_default()).or_default().tasks.push(task);
        }
        for mut run in runs {
            match owners.adopt(&mut run.metadata) {
                Some(owner) => saved.children.entry(owner).or_default().runs.push(run),
                None => saved.top_level.push(run),
            }
        }
        Ok(saved)
    }

    fn reduce(&mut self, run: &PipelineRun, settings: &Settings) -> Run {
        let mut family = Family::default();
        let mut level: Vec<String> = run.metadata.uid.iter().cloned().collect();
        for _ in 0..=NESTING {
            for children in std::mem::take(&mut level).iter().filter_map(|owner| self.children.remove(owner)) {
                level.extend(children.runs.iter().filter_map(|nested| nested.metadata.uid.clone()));
                family.runs.extend(children.runs);
                family.tasks.extend(children.tasks);
            }
        }
        tekton::reduce(run, &family, settings)
    }

    fn runs_as_stages(&mut self, query: Option<&str>) -> anyhow::Result<FlowRun> {
        let strays = self.children.get("").map_or(0, |family| family.tasks.len());
        let mut top_level = std::mem::take(&mut self.top_level);
        if top_level.is_empty() && self.remote.is_empty() {
            let kinds = self.other_kinds.iter().take(5).map(String::as_str).chain((strays > 0).then_some("TaskRuns"));
            let found = kinds.collect::<Vec<_>>().join(", ");
            let found = if found.is_empty() { "runs that own each other" } else { &found };
            bail!("it holds no PipelineRun or FlowRun, only {found}. {HOW_TO_SAVE}");
        }
        if let Some(name) = query {
            top_level.retain(|run| run.metadata.name.as_deref() == Some(name));
            self.remote.retain(|run| run.name == name);
        } else if strays > 0 {
            remark(&format!("TaskRuns that belong to no PipelineRun in the file are left out: {strays}."));
        }
        if top_level.len() > STAGES {
            bail!("it holds {} PipelineRuns, and the limit is {STAGES}. Name one, or save fewer", top_level.len());
        }
        let mut runs: Vec<Run> = top_level.iter().map(|run| self.reduce(run, &Settings::default())).collect();
        if let Some(run) = runs.iter().find(|run| run.created == Time::default()) {
            let name = text::quoted(&run.name);
            bail!(
                "PipelineRun {name} has no times, so it has never been in a cluster. A trace needs real runs. {HOW_TO_SAVE}"
            );
        }
        runs.append(&mut self.remote);
        stages::flow_run_of(runs)
            .with_context(|| format!("no PipelineRun in it is named {:?}", query.unwrap_or_default()))
    }

    fn chosen_flow_runs(&mut self, query: Option<&str>) -> anyhow::Result<Vec<FlowRun>> {
        if let Some(query) = query {
            let candidates: Vec<Candidate> = self.flow_runs.iter().map(Candidate::of).collect();
            let name = &lookup::choose(&candidates, query, "the file")?.name;
            self.flow_runs.retain(|object| text_at(object, "/metadata/name") == name);
        }
        let mut flow_runs: Vec<FlowRun> = self.flow_runs.iter().map(decode_flow_run).collect::<Result<_, _>>()?;
        let top_level = std::mem::take(&mut self.top_level);
        let runs: HashMap<_, _> = top_level.iter().map(|run| (place(&run.metadata), run)).collect();
        for flow_run in &mut flow_runs {
            let (namespace, settings) = (flow_run.namespace().to_owned(), flow_run.spec.settings.clone());
            stages::show_remote_progress(flow_run);
            for attempt in stages::running_attempts(flow_run) {
                match runs.get(&(namespace.clone(), attempt.pipeline_run.clone())) {
                    Some(run) => stages::show_progress(attempt, self.reduce(run, &settings)),
                    None => {
                        attempt.timeline.notes.push(format!("Its run and tasks are not in the file. {HOW_TO_SAVE}."))
                    }
                }
            }
        }
        Ok(flow_runs)
    }
}

/// Each object once, as a saved watch or two saves joined together repeat them.
fn latest_versions(objects: Vec<Value>) -> impl Iterator<Item = Value> {
    let version = |object: &Value| text_at(object, "/metadata/resourceVersion").parse::<u64>().ok();
    let mut latest: BTreeMap<[String; 4], Value> = BTreeMap::new();
    for mut object in objects {
        if object.get("kind").is_none()
            && let Some(watched) = object.get_mut("object")
        {
            object = watched.take();
        }
        let key = ["/kind", "/metadata/namespace", "/metadata/name", "/metadata/uid"]
            .map(|at| text_at(&object, at).to_owned());
        if latest.get(&key).is_none_or(|known| version(known) <= version(&object)) {
            latest.insert(key, object);
        }
    }
    latest.into_values()
}

fn place(metadata: &ObjectMeta) -> (String, String) {
    (metadata.namespace.clone().unwrap_or_default(), metadata.name.clone().unwrap_or_default())
}

/// Tools that tidy saved objects remove their UIDs.
fn identify(metadata: &mut ObjectMeta, kind: &str) {
    if metadata.uid.as_ref().is_none_or(String::is_empty) {
        let (namespace, name) = place(metadata);
        metadata.uid = Some(crate::model::ids::derived_chain_id(&[kind, &namespace, &name]));
    }
}

struct Owners {
    uids: HashSet<String>,
    by_child: HashMap<(String, String), String>,
}

impl Owners {
    fn of(runs: &[PipelineRun]) -> Self {
        let mut owners = Self { uids: HashSet::new(), by_child: HashMap::new() };
        for run in runs {
            let ((namespace, _), uid) = (place(&run.metadata), run.metadata.uid.clone().unwrap_or_default());
            owners
                .by_child
                .extend(run.child_references().map(|(_, name)| ((namespace.clone(), name.to_owned()), uid.clone())));
            owners.uids.insert(uid);
        }
        owners
    }

    /// The UID of the child's owner in the file. One whose `ownerReferences` were removed gets them back.
    fn adopt(&self, child: &mut ObjectMeta) -> Option<String> {
        if child.owner_references.as_ref().is_none_or(Vec::is_empty) {
            let uid = self.by_child.get(&place(child))?.clone();
            child.owner_references = Some(vec![OwnerReference { uid, ..OwnerReference::default() }]);
        }
        child.owner_references.iter().flatten().map(|owner| &owner.uid).find(|uid| self.uids.contains(*uid)).cloned()
    }
}
