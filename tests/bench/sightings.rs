//! The one watch by which all PipelineRuns are seen, whoever created them. It parses only what it needs.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use futures::{AsyncBufReadExt, StreamExt};
use serde::Deserialize;
use serde_json::Value;
use testkit::{Api, text};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

const RUNS: &str = "/apis/tekton.dev/v1/pipelineruns";
const DEADLINE: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Moment {
    Created,
    Ended,
}

/// By chain, pipeline and moment.
type Seen = HashMap<(String, String, Moment), Instant>;

pub struct Sightings {
    seen: watch::Receiver<Seen>,
    _watch: AbortOnDropHandle<()>,
}

impl Sightings {
    pub async fn start(api: &Api) -> Self {
        let list = api.request(http::Method::GET, &format!("{RUNS}?limit=1"), &Value::Null).await.unwrap();
        let (sender, seen) = watch::channel(Seen::new());
        let following = follow(api.client(), text(&list["metadata"]["resourceVersion"]).into(), sender);
        Self { seen, _watch: AbortOnDropHandle::new(tokio::spawn(following)) }
    }

    /// When the watch first showed that.
    pub async fn when(&self, chain: &str, pipeline: &str, moment: Moment) -> Instant {
        let (key, mut seen) = ((chain.to_owned(), pipeline.to_owned(), moment), self.seen.clone());
        let found = tokio::time::timeout(DEADLINE, seen.wait_for(|seen| seen.contains_key(&key))).await;
        found.unwrap_or_else(|_| panic!("never saw {key:?}")).expect("the watch goes on")[&key]
    }
}

async fn follow(client: kube::Client, mut version: String, seen: watch::Sender<Seen>) {
    loop {
        let request = http::Request::get(format!("{RUNS}?watch=true&resourceVersion={version}")).body(Vec::new());
        let mut lines = Box::pin(client.request_stream(request.unwrap()).await.unwrap().lines());
        while let Some(Ok(line)) = lines.next().await {
            let now = Instant::now();
            let Change { object } = serde_json::from_str(&line).unwrap_or_else(|error| panic!("{error}: {line}"));
            version = object.metadata.resource_version;
            let Some(chain) = object.spec.params.iter().find(|param| param.name == "chain-id") else { continue };
            let has_ended = object.status.is_some_and(|status| status.completion_time.is_some());
            let moment = if has_ended { Moment::Ended } else { Moment::Created };
            let key = (chain.value.clone(), object.spec.pipeline_ref.name, moment);
            seen.send_modify(|seen| _ = seen.entry(key).or_insert(now));
        }
    }
}

#[derive(Deserialize)]
struct Change {
    object: Run,
}

#[derive(Deserialize)]
struct Run {
    metadata: Metadata,
    spec: Spec,
    status: Option<Status>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    resource_version: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    pipeline_ref: Named,
    #[serde(default)]
    params: Vec<Named>,
}

#[derive(Deserialize)]
struct Named {
    name: String,
    #[serde(default)]
    value: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    completion_time: Option<String>,
}
