//! Writes recorded objects under a new run's names, owners and labels.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::recording::Recording;
use super::{has_ended, pipeline_name, uid};
use crate::json::edit_strings;
use crate::{Api, Refusal, items, merge, name, text};

/// The run, or its namespace, has been deleted.
pub(super) struct Gone;

pub(super) struct Writer {
    api: Api,
    /// The run as it was recorded.
    recorded_root: Value,
    /// Recorded names of runs and pods, to ours.
    names: HashMap<String, String>,
    /// What we last wrote, by recorded UID.
    written: BTreeMap<String, Value>,
}

impl Writer {
    pub fn new(api: Api, mut run: Value, recording: &Recording) -> Self {
        let recorded_root = recording.root().clone();
        let mut names = HashMap::from([(name(&recorded_root).to_owned(), name(&run).to_owned())]);
        for object in recording.frames.iter().map(|frame| &frame.object) {
            let Some(parent) = object["metadata"]["ownerReferences"][0]["name"].as_str() else { continue };
            let task = format!("-{}", text(&object["metadata"]["labels"]["tekton.dev/pipelineTask"]));
            let ours = child_name(&names[parent], name(object).strip_prefix(parent).unwrap_or(&task));
            if let Some(pod) = object["status"]["podName"].as_str().filter(|pod| !pod.is_empty()) {
                names.insert(pod.into(), child_name(&ours, pod.strip_prefix(name(object)).unwrap_or("-pod")));
            }
            names.insert(name(object).into(), ours);
        }
        run["metadata"]["labels"]["tekton.dev/pipeline"] = pipeline_name(&run).into();
        Self { api, written: BTreeMap::from([(uid(&recorded_root).to_owned(), run)]), recorded_root, names }
    }

    pub fn root(&self) -> &Value {
        &self.written[uid(&self.recorded_root)]
    }

    fn children(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.written.iter().filter(|(recorded, _)| *recorded != uid(&self.recorded_root))
    }

    pub fn running_children(&self) -> Vec<(String, Value)> {
        let running = self.children().filter(|(_, child)| !has_ended(child));
        running.map(|(recorded, child)| (recorded.clone(), child.clone())).collect()
    }

    pub fn child_references(&self) -> Value {
        let direct =
            self.children().filter(|(_, child)| child["metadata"]["ownerReferences"][0]["uid"] == uid(self.root()));
        let reference = |(_, child): (_, &Value)| {
            let task = &child["metadata"]["labels"]["tekton.dev/pipelineTask"];
            json!({"apiVersion": child["apiVersion"], "kind": child["kind"], "name": name(child), "pipelineTaskName": task})
        };
        direct.map(reference).collect()
    }

    pub async fn label_root(&self) -> Result<(), Gone> {
        let labels = json!({"tekton.dev/pipeline": pipeline_name(self.root())});
        self.patch(self.root(), "", &json!({"metadata": {"labels": labels}})).await
    }

    pub async fn edit_root(&mut self, edit: impl FnOnce(&mut Value)) -> Result<(), Gone> {
        let mut root = self.root().clone();
        edit(&mut root["status"]);
        let recorded_uid = uid(&self.recorded_root).to_owned();
        self.update(&recorded_uid, &root).await
    }

    /// Brings our copy of a recorded object to the recorded state.
    pub async fn write(&mut self, mut recorded: Value) -> Result<(), Gone> {
        if !self.written.contains_key(uid(&recorded)) {
            let child = self.create(&self.child(&recorded)).await?;
            self.written.insert(uid(&recorded).into(), child);
        }
        self.rename(&mut recorded["status"]);
        self.update(uid(&recorded), &recorded).await
    }

    /// Writes the status of `wanted`, and the request to stop in its spec, where they are news.
    pub async fn update(&mut self, recorded_uid: &str, wanted: &Value) -> Result<(), Gone> {
        let mut ours = self.written[recorded_uid].clone();
        let stop = &wanted["spec"]["status"];
        if stop.as_str().is_some_and(|stop| stop.contains("Cancelled")) && *stop != ours["spec"]["status"] {
            let patch = json!({"spec": {"status": stop, "statusMessage": wanted["spec"]["statusMessage"]}});
            self.patch(&ours, "", &patch).await?;
            ours["spec"]["status"] = stop.clone();
        }
        if !wanted["status"].is_null() && wanted["status"] != ours["status"] {
            ours["status"] = wanted["status"].clone();
            self.patch(&ours, "/status", &json!([{"op": "add", "path": "/status", "value": ours["status"]}])).await?;
        }
        self.written.insert(recorded_uid.into(), ours);
        Ok(())
    }

    /// A child inherits its parent's labels and annotations, and Tekton adds its own.
    fn child(&self, recorded: &Value) -> Value {
        let parent = &self.written[text(&recorded["metadata"]["ownerReferences"][0]["uid"])];
        let ours = &self.names[name(recorded)];
        let mut metadata =
            json!({"labels": parent["metadata"]["labels"], "annotations": parent["metadata"]["annotations"]});
        for field in ["labels", "annotations"] {
            let inherited = &self.recorded_root["metadata"][field];
            for (key, value) in recorded["metadata"][field].as_object().into_iter().flatten() {
                if inherited.get(key).is_none() && key != "tekton.dev/pipeline" {
                    metadata[field][key] = value.clone();
                }
            }
        }
        if recorded["kind"] == "PipelineRun" {
            metadata["labels"]["tekton.dev/pipeline"] = ours.as_str().into();
        }
        let owner = json!({
            "apiVersion": "tekton.dev/v1", "kind": "PipelineRun", "name": name(parent), "uid": uid(parent),
            "controller": true, "blockOwnerDeletion": true,
        });
        let labels = json!({"tekton.dev/pipelineRun": name(parent), "tekton.dev/pipelineRunUID": uid(parent)});
        merge(&mut metadata, json!({"name": ours, "ownerReferences": [owner], "labels": labels}));
        json!({"apiVersion": recorded["apiVersion"], "kind": recorded["kind"], "metadata": metadata, "spec": recorded["spec"]})
    }

    /// Some recordings have everyday words for names, so only the places that hold a name are touched.
    fn rename(&self, status: &mut Value) {
        for child in status.get_mut("childReferences").and_then(Value::as_array_mut).into_iter().flatten() {
            child["name"] = self.names[text(&child["name"])].as_str().into();
        }
        let recorded_namespace = text(&self.recorded_root["metadata"]["namespace"]);
        edit_strings(status, &mut |key, value| match key {
            "podName" if !value.is_empty() => *value = self.names[value].clone(),
            "message" => {
                for (recorded, ours) in &self.names {
                    for (before, after) in [("Run \"", "\""), ("Run ", ":"), ("pod ", " "), ("/", ":"), ("/", " ")] {
                        *value =
                            value.replace(&format!("{before}{recorded}{after}"), &format!("{before}{ours}{after}"));
                    }
                }
                *value = value.replace(recorded_namespace, self.api.namespace());
                *value = value.replace("no-such-pipeline", pipeline_name(self.root()));
            }
            _ => {}
        });
    }

    async fn create(&self, child: &Value) -> Result<Value, Gone> {
        let kind = text(&child["kind"]);
        loop {
            match persist(|| self.api.try_create(child)).await {
                Ok(created) => return Ok(created),
                Err(refusal) if refusal.code == 409 => {}
                Err(refusal) if matches!(refusal.code, 403 | 404) => return Err(Gone),
                Err(refusal) => panic!("the Tekton stand-in cannot create {child}: {refusal}"),
            }
            // Ours, after a lost reply, or left by an earlier run of this name that no garbage collector took.
            let Ok(found) = persist(|| self.api.try_get(kind, name(child))).await else { continue };
            if items(&found["metadata"]["ownerReferences"]) == items(&child["metadata"]["ownerReferences"]) {
                return Ok(found);
            }
            let _ = persist(|| self.api.try_delete(kind, name(child))).await;
        }
    }

    async fn patch(&self, object: &Value, subresource: &str, patch: &Value) -> Result<(), Gone> {
        let target = format!("{}{subresource}", name(object));
        match persist(|| self.api.try_patch(text(&object["kind"]), &target, patch)).await {
            Ok(_) => Ok(()),
            Err(refusal) if refusal.code != 404 => panic!("the Tekton stand-in cannot patch {target}: {refusal}"),
            Err(_) if uid(object) == uid(self.root()) => Err(Gone),
            // A pruned child does not stop its parent.
            Err(_) => Ok(()),
        }
    }
}

/// Repeats a request for as long as the API server is away.
async fn persist<F: Future<Output = Result<Value, Refusal>>>(request: impl Fn() -> F) -> Result<Value, Refusal> {
    loop {
        match request().await {
            Err(Refusal { code: 0 | 429 | 500.., .. }) => tokio::time::sleep(Duration::from_millis(200)).await,
            answer => return answer,
        }
    }
}

/// The parent's name and a suffix, with a hash in place of what does not fit in 63 characters.
fn child_name(parent: &str, suffix: &str) -> String {
    if parent.len() + suffix.len() <= 63 {
        return format!("{parent}{suffix}");
    }
    let hash = hex::encode(&Sha256::digest(format!("{parent}{suffix}"))[..16]);
    let suffix = if suffix.len() < 31 { suffix } else { "" };
    format!("{}{hash}{suffix}", &parent[..parent.len().min(31 - suffix.len())])
}
