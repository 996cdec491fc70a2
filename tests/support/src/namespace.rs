//! A test's own namespace, seen as the cluster's administrator.

use std::ops::Deref;

use http::Method;
use serde_json::{Value, json};

use crate::{Api, Cluster, condition, eventually, name, text, yaml};

#[derive(Clone)]
pub struct Namespace {
    pub cluster: Cluster,
    api: Api,
}

impl Deref for Namespace {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

impl Namespace {
    /// A new namespace on the shared cluster, whose name starts with `topic`.
    pub async fn new(topic: &str) -> Self {
        Cluster::shared().await.namespace(topic).await
    }

    /// The namespace of exactly this name, created if it is missing.
    pub async fn create(cluster: &Cluster, name: &str) -> Self {
        let api = cluster.admin(name).await;
        api.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})).await;
        Self { cluster: cluster.clone(), api }
    }

    pub fn name(&self) -> &str {
        self.api.namespace()
    }

    /// A token of this namespace's `sender` account, as the intake wants it.
    pub async fn sender_token(&self) -> String {
        self.token("sender", &["flowtrace"]).await
    }

    /// A token of a service account, which is created if it is missing. No audience means the API server's.
    pub async fn token(&self, account: &str, audiences: &[&str]) -> String {
        self.apply(&json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": account}})).await;
        let request = json!({"spec": {"audiences": audiences, "expirationSeconds": 7 * 24 * 3600}});
        let path = format!("{}/{account}/token", self.path("ServiceAccount"));
        text(&self.request(Method::POST, &path, &request).await.unwrap()["status"]["token"]).into()
    }

    /// One of [`crate::USERS`], bound here to the chart's `viewer`, `editor` or `approver` role.
    pub async fn user(&self, user: &str, role: &str) -> Api {
        let role = format!("flowtrace-{role}");
        let role_kind = if self.try_get("Role", &role).await.is_ok() { "Role" } else { "ClusterRole" };
        self.apply(&json!({
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "RoleBinding",
            "metadata": {"name": format!("{user}-{role}")},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": role_kind, "name": role},
            "subjects": [{"apiGroup": "rbac.authorization.k8s.io", "kind": "User", "name": user}],
        }))
        .await;
        let api = self.cluster.user(user, self.name()).await;
        eventually("the binding to take effect", || async {
            api.can("list", "flows.flowtrace.dev").await.then_some(()).ok_or_else(|| "no access".into())
        })
        .await;
        api
    }

    /// Creates or updates a Secret that Flows may use.
    pub async fn secret(&self, name: &str, data: &[(&str, &str)]) {
        let data: Value = data.iter().copied().collect();
        let metadata = json!({"name": name, "labels": {"flowtrace.dev/usable": "true"}});
        self.apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data})).await;
    }

    /// Applies a Flow and waits until the operator has found it `Ready`.
    pub async fn apply_flow(&self, flow: &str) -> Value {
        let flow = self.apply(&yaml(flow)).await;
        let flow = self.checked_flow(name(&flow)).await;
        assert_eq!(condition(&flow, "Ready")["status"], "True", "{:#}", flow["status"]);
        flow
    }

    /// The Flow, once the operator has checked its latest edit.
    pub async fn checked_flow(&self, name: &str) -> Value {
        self.wait("Flow", name, |flow| flow["status"]["observedGeneration"] == flow["metadata"]["generation"]).await
    }

    /// Creates a plain PipelineRun of a pipeline, as a user would.
    pub async fn start_pipeline(&self, pipeline: &str) -> Value {
        self.create(&json!({
            "apiVersion": "tekton.dev/v1",
            "kind": "PipelineRun",
            "metadata": {"generateName": format!("{pipeline}-")},
            "spec": {"pipelineRef": {"name": pipeline}},
        }))
        .await
    }

    /// Waits for a FlowRun in that phase.
    pub async fn flow_run_in(&self, phase: &str) -> Value {
        self.wait_any("FlowRun", |run| run["status"]["phase"] == phase).await
    }

    /// Waits until every span and event of a FlowRun is acknowledged.
    pub async fn exported(&self, flow_run: &Value) -> Value {
        self.wait("FlowRun", name(flow_run), |run| condition(run, "Exported")["status"] == "True").await
    }

    /// Waits for a PipelineRun that the operator created for that stage.
    pub async fn stage_run(&self, stage: &str) -> Value {
        self.wait_any("PipelineRun", |run| run["metadata"]["labels"]["flowtrace.dev/stage"] == stage).await
    }

    /// Waits until a PipelineRun has ended.
    pub async fn ended(&self, pipeline_run: &Value) -> Value {
        self.wait("PipelineRun", name(pipeline_run), crate::tekton::has_ended).await
    }
}
