//! Reads a flow run from the cluster. A FlowRun holds a timeline only once a run has ended, so the
//! tasks of running stages come from Tekton's objects.

use std::{io::IsTerminal, time::Duration};

use anyhow::Context;
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams},
};
use serde_json::Value;

use super::{
    Snapshot, decode, decode_flow_run,
    lookup::{self, Candidate},
    stages,
};
use crate::{
    api::FlowRun,
    cli::cluster::explain,
    model::{time::Time, timeline::NESTING},
    providers::tekton::{self, Family, PipelineRun},
};

pub const PAGE: u32 = 250;
pub const NO_ANSWER: &str = "the cluster did not answer within a minute. Check it with `kubectl cluster-info`";
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);

/// A group, a version and a kind.
pub type Kind = (&'static str, &'static str, &'static str);

pub const FLOWS: Kind = ("flowtrace.dev", "v1alpha1", "Flow");
pub const FLOW_RUNS: Kind = ("flowtrace.dev", "v1alpha1", "FlowRun");
const PIPELINE_RUNS: Kind = ("tekton.dev", "v1", "PipelineRun");
const TASK_RUNS: Kind = ("tekton.dev", "v1", "TaskRun");
const CUSTOM_RUNS: Kind = ("tekton.dev", "v1beta1", "CustomRun");

#[derive(Clone)]
pub struct Cluster {
    pub client: Client,
    pub namespace: String,
}

impl Cluster {
    pub async fn find(&self, query: &str) -> anyhow::Result<Snapshot> {
        let query = lookup::normalise(query);
        if let Some(snapshot) = self.snapshot(&query).await? {
            return Ok(snapshot);
        }
        let name = self.search(&query).await?;
        self.snapshot(&name).await?.with_context(|| format!("FlowRun {name} has just been deleted"))
    }

    /// For acting on a flow run, where a guess could approve another commit than the one that was meant.
    pub async fn find_by_name(&self, query: &str) -> anyhow::Result<FlowRun> {
        let query = lookup::normalise(query);
        if let Some(object) = self.get(FLOW_RUNS, &query).await? {
            return decode_flow_run(&object);
        }
        let meant = self.search(&query).await?;
        anyhow::bail!("an action needs a FlowRun's own name, and {query:?} is none. Did you mean {meant:?}?")
    }

    async fn search(&self, query: &str) -> anyhow::Result<String> {
        let candidates = self.list(FLOW_RUNS, ListParams::default(), |object| Ok(Candidate::of(object))).await?;
        Ok(lookup::choose(&candidates, query, &format!("namespace {}", self.namespace))?.name.clone())
    }

    /// `None` if there is no FlowRun of that name.
    pub async fn snapshot(&self, name: &str) -> anyhow::Result<Option<Snapshot>> {
        let Some(object) = self.get(FLOW_RUNS, name).await? else { return Ok(None) };
        let mut flow_run = decode_flow_run(&object)?;
        self.fill_running_stages(&mut flow_run).await;
        Ok(Some(Snapshot { flow_run, now: Time(jiff::Timestamp::now()) }))
    }

    async fn fill_running_stages(&self, flow_run: &mut FlowRun) {
        let settings = flow_run.spec.settings.clone();
        stages::show_remote_progress(flow_run);
        for attempt in stages::running_attempts(flow_run) {
            match self.run_with_family(&attempt.pipeline_run).await {
                Ok(Some((run, family))) => stages::show_progress(attempt, tekton::reduce(&run, &family, &settings)),
                Ok(None) => {}
                Err(error) => attempt.timeline.notes.push(format!("Its tasks are not shown until it ends: {error:#}.")),
            }
        }
    }

    async fn run_with_family(&self, name: &str) -> anyhow::Result<Option<(PipelineRun, Family)>> {
        let Some(object) = self.get(PIPELINE_RUNS, name).await? else { return Ok(None) };
        let run: PipelineRun = decode(&object)?;
        let mut family = Family::default();
        let mut level = vec![run.clone()];
        for _ in 0..=NESTING {
            for parent in std::mem::take(&mut level) {
                let label = format!("tekton.dev/pipelineRun={}", parent.metadata.name.as_deref().unwrap_or_default());
                let has = |(_, _, wanted): &Kind| parent.child_references().any(|(kind, _)| kind == *wanted);
                for kind in [TASK_RUNS, CUSTOM_RUNS].into_iter().filter(has) {
                    family.tasks.extend(self.list(kind, ListParams::default().labels(&label), decode).await?);
                }
                for (_, name) in parent.child_references().filter(|(kind, _)| *kind == "PipelineRun") {
                    level.extend(self.get(PIPELINE_RUNS, name).await?.as_ref().map(decode).transpose()?);
                }
            }
            family.runs.extend(level.iter().cloned());
        }
        Ok(Some((run, family)))
    }

    /// Also the name that messages call the resource by.
    pub fn api(&self, (group, version, kind): Kind) -> (Api<DynamicObject>, String) {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        (Api::namespaced_with(self.client.clone(), &self.namespace, &resource), format!("{}.{group}", resource.plural))
    }

    async fn get(&self, kind: Kind, name: &str) -> anyhow::Result<Option<Value>> {
        if !could_be_a_name(name) {
            return Ok(None);
        }
        let (api, resource) = self.api(kind);
        Ok(answer(api.get_opt(name), &resource).await?.map(serde_json::to_value).transpose()?)
    }

    /// Reads page by page, and keeps only what `keep` makes of each object.
    pub async fn list<T>(
        &self,
        kind: Kind,
        params: ListParams,
        mut keep: impl FnMut(&Value) -> anyhow::Result<T>,
    ) -> anyhow::Result<Vec<T>> {
        let (api, resource) = self.api(kind);
        let (mut params, mut kept) = (params.limit(PAGE), Vec::new());
        loop {
            let page = answer(api.list(&params), &resource).await?;
            for object in page.items {
                kept.push(keep(&serde_json::to_value(object)?)?);
            }
            let next = page.metadata.continue_.filter(|token| !token.is_empty());
            if kind == FLOW_RUNS && (next.is_some() || params.continue_token.is_some()) {
                show_count(next.as_ref().map(|_| kept.len()));
            }
            if next.is_none() {
                return Ok(kept);
            }
            params.continue_token = next;
        }
    }
}

/// A name becomes part of a request's path or selector, so nothing else is sent as one.
pub fn could_be_a_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte))
}

pub async fn answer<T>(request: impl Future<Output = kube::Result<T>>, resource: &str) -> anyhow::Result<T> {
    tokio::time::timeout(REQUEST_TIMEOUT, request)
        .await
        .ok()
        .context(NO_ANSWER)?
        .map_err(|error| explain(error, resource))
}

/// The progress of a long read. `None` clears it.
pub fn show_count(count: Option<usize>) {
    if std::io::stderr().is_terminal() {
        eprint!("\r\x1b[K{}", count.map(|count| format!("Read {count} flow runs…")).unwrap_or_default());
    }
}
