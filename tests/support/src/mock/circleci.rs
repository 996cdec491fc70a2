//! A CircleCI with one project, written from its API docs.

use std::{collections::HashMap, ops::Deref, sync::Arc};

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{
    Reply, Request, Server,
    vendor::{self, Clock, message},
};
use crate::{merge, text, time};

const PAGE: usize = 20;

/// It sends no webhook by itself: a test takes a body from it and sends that as a [`super::Hook`].
/// It derefs to its [`Server`], whose script gives a `429` or `5xx`.
pub struct CircleCi {
    server: Server,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    clock: Clock,
    /// Pipelines, workflows and jobs as the API gives them, each with its `parent`.
    objects: Vec<Value>,
    declared: Vec<String>,
    is_revoked: bool,
    shows_parameters: bool,
    next_start_reply: Option<Reply>,
}

impl Deref for CircleCi {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}

impl CircleCi {
    pub const PROJECT: &str = "gh/myorg/myapp";
    pub const TOKEN: &str = "fake-circleci-token";
    pub const SHA: &str = "b9d50764c75938d9dc0989870580d4af3503e94f";
    /// What `passContext` needs declared.
    pub const CONTEXT: [&str; 4] =
        ["flowtrace_traceparent", "flowtrace_chain_id", "flowtrace_start_time", "flowtrace_marker"];

    pub fn start() -> Self {
        let (server, state) = (Server::start(), Arc::new(Mutex::new(State::default())));
        let shared = state.clone();
        server.respond_with(move |request| shared.lock().answer(request));
        Self { server, state }
    }

    /// A pipeline with no workflow yet, as a push to `branch` makes it.
    pub fn push(&self, branch: &str) -> String {
        self.state.lock().create(&json!({"branch": branch}), "webhook", json!({}))
    }

    /// Every pipeline, oldest first, with its `parameters`.
    pub fn pipelines(&self) -> Vec<Value> {
        self.state.lock().children("").cloned().collect()
    }

    /// A pipeline, workflow or job.
    pub fn object(&self, id: &str) -> Value {
        self.state.lock().find(id).clone()
    }

    /// Changes the fields of a pipeline, workflow or job.
    pub fn edit(&self, id: &str, fields: Value) {
        merge(self.state.lock().find(id), fields);
    }

    /// A second workflow of one name is a rerun.
    pub fn start_workflow(&self, pipeline: &str, name: &str) -> String {
        let mut state = self.state.lock();
        let earlier = state.children(pipeline).filter(|one| one["name"] == name && one["stopped_at"].is_string());
        if let Some(ended) = earlier.map(|one| time(&one["stopped_at"])).max() {
            state.clock.leave(ended);
        }
        state.add(pipeline, json!({"name": name, "status": "running", "stopped_at": null}))
    }

    /// Runs a job, after the one before it, with one parallel task for each exit code.
    pub fn run_job(&self, workflow: &str, name: &str, exit_codes: &[i64]) -> String {
        let mut state = self.state.lock();
        let after = Value::from_iter(state.children(workflow).last().map(|job| job["id"].clone()));
        let [queued, started, middle, stopped] = [(); 4].map(|()| state.clock.tick().to_string());
        let status = |failed: bool| if failed { "failed" } else { "success" };
        let step = |name: &str, start: &str, end: &str, can_fail: bool| {
            let codes = exit_codes.iter().map(|code| if can_fail { *code } else { 0 });
            let actions = codes.enumerate().map(|(index, code)| {
                json!({"index": index, "status": status(code != 0), "start_time": start, "end_time": end, "exit_code": code,
                       "timedout": null, "bash_command": "#!/bin/bash -eo pipefail\nmake KEY=fake-secret"})
            });
            json!({"name": name, "actions": Value::from_iter(actions)})
        };
        let steps = [step("make KEY=fake-secret", &started, &middle, false), step("Test", &middle, &stopped, true)];
        let job = json!({
            "name": name, "type": "build", "status": status(exit_codes.iter().any(|code| *code != 0)), "dependencies": after,
            "job_number": state.objects.len() + 1, "started_at": started, "stopped_at": stopped,
            "v1": {"queued_at": queued, "steps": steps},
        });
        state.add(workflow, job)
    }

    /// Adds an approval job that has been approved.
    pub fn approve(&self, workflow: &str, name: &str) -> String {
        let mut state = self.state.lock();
        let after = Value::from_iter(state.children(workflow).last().map(|job| job["id"].clone()));
        let job = json!({"name": name, "type": "approval", "status": "success", "dependencies": after, "started_at": null,
                         "stopped_at": state.clock.tick().to_string(), "approved_by": "release-manager"});
        state.add(workflow, job)
    }

    pub fn end_workflow(&self, workflow: &str, status: &str) {
        self.state.lock().end(workflow, status);
    }

    /// Declares parameters in the config. Any other is refused.
    pub fn declare(&self, names: &[&str]) {
        self.state.lock().declared.extend(names.iter().map(ToString::to_string));
    }

    /// Lists parameters among a pipeline's values, which CircleCI's docs do not promise.
    pub fn show_parameters(&self) {
        self.state.lock().shows_parameters = true;
    }

    pub fn revoke_token(&self, is_revoked: bool) {
        self.state.lock().is_revoked = is_revoked;
    }

    /// The next start creates its pipeline and then answers so, such as [`Reply::Lost`].
    pub fn answer_next_start(&self, reply: Reply) {
        self.state.lock().next_start_reply = Some(reply);
    }

    /// The body of a `workflow-completed` webhook.
    pub fn workflow_hook(&self, id: &str) -> Value {
        let workflow = self.object(id);
        let pipeline = self.object(text(&workflow["parent"]));
        let url = format!("{}/pipelines/github/myorg/myapp/{}/workflows/{id}", self.url(), pipeline["number"]);
        json!({
            "type": "workflow-completed", "id": id, "happened_at": workflow["stopped_at"], "project": {"slug": "github/myorg/myapp"},
            "pipeline": public(&pipeline),
            "workflow": {"id": id, "name": workflow["name"], "url": url, "status": workflow["status"],
                         "created_at": workflow["created_at"], "stopped_at": workflow["stopped_at"]},
        })
    }

    /// The body of a `job-completed` webhook.
    pub fn job_hook(&self, id: &str) -> Value {
        let job = self.object(id);
        let mut hook = self.workflow_hook(text(&job["parent"]));
        hook["workflow"].as_object_mut().unwrap().remove("status");
        (hook["type"], hook["id"], hook["happened_at"]) =
            ("job-completed".into(), id.into(), job["stopped_at"].clone());
        hook["job"] = json!({"id": id, "number": job["job_number"], "name": job["name"], "status": job["status"],
                             "started_at": job["started_at"], "stopped_at": job["stopped_at"]});
        hook
    }
}

/// Without what only this server knows.
fn public(object: &Value) -> Value {
    let fields = object.as_object().unwrap().clone().into_iter();
    fields.filter(|(name, _)| !["parent", "parameters", "v1"].contains(&name.as_str())).collect()
}

impl State {
    fn add(&mut self, parent: &str, mut object: Value) -> String {
        let now = self.clock.tick();
        let id = format!("{:08x}-0000-4000-8000-{:012x}", now.as_millisecond() as u32, self.objects.len() + 1);
        merge(&mut object, json!({"id": id, "parent": parent, "created_at": now.to_string()}));
        self.objects.push(object);
        id
    }

    fn find(&mut self, id: &str) -> &mut Value {
        self.objects.iter_mut().find(|object| object["id"] == id).unwrap()
    }

    fn children(&self, parent: &str) -> impl DoubleEndedIterator<Item = &Value> {
        self.objects.iter().filter(move |object| object["parent"] == parent)
    }

    fn create(&mut self, revision: &Value, trigger: &str, parameters: Value) -> String {
        let branch = if revision["tag"].is_string() { None } else { revision["branch"].as_str().or(Some("main")) };
        let pipeline = json!({
            "number": self.children("").count() + 1, "state": "created", "errors": [], "project_slug": CircleCi::PROJECT,
            "trigger": {"type": trigger}, "parameters": parameters,
            "vcs": {"target_repository_url": "https://git.example.com/myorg/myapp", "revision": CircleCi::SHA,
                    "branch": branch, "tag": revision["tag"], "commit": {"subject": "Retry slow price lookups"}},
        });
        self.add("", pipeline)
    }

    fn end(&mut self, workflow: &str, status: &str) {
        let now = self.clock.tick().to_string();
        merge(self.find(workflow), json!({"status": status, "stopped_at": now}));
    }

    fn answer(&mut self, request: &Request) -> Reply {
        if self.is_revoked || request.header("circle-token") != CircleCi::TOKEN {
            return message(401, "Invalid token provided.");
        }
        let (path, query) = vendor::target(request);
        let is_known = path.get(3).is_some_and(|id| self.objects.iter().any(|object| object["id"] == *id));
        match (request.method.as_str(), path.get(1..).unwrap_or_default()) {
            ("POST", ["v2", "project", "gh" | "github", "myorg", "myapp", "pipeline"]) => {
                self.start(&request.json(), &request.json())
            }
            ("POST", ["v2", "project", "gh" | "github", "myorg", "myapp", "pipeline", "run"]) => {
                self.start(&request.json(), &request.json()["checkout"])
            }
            ("GET", ["v2", "project", "gh" | "github", "myorg", "myapp", "pipeline"]) => {
                let is_wanted =
                    |one: &&Value| query.get("branch").is_none_or(|branch| one["vcs"]["branch"] == **branch);
                page(self.children("").rev().filter(is_wanted), &query)
            }
            ("GET", ["v1.1", "project", "gh" | "github", "myorg", "myapp", number]) => {
                let job = self.objects.iter().find(|job| job["job_number"].as_u64() == number.parse().ok());
                job.map_or(message(404, "Build not found"), |job| vendor::json(200, job["v1"].clone()))
            }
            _ if !is_known => message(404, "Not found"),
            ("GET", ["v2", "pipeline", id]) => vendor::json(200, public(self.find(id))),
            ("GET", ["v2", "pipeline", id, "workflow"] | ["v2", "workflow", id, "job"]) => {
                page(self.children(id), &query)
            }
            ("GET", ["v2", "pipeline", id, "values"]) => {
                let given = self.find(id)["parameters"].clone();
                let shown = self.declared.iter().filter(|_| self.shows_parameters);
                let shown = shown
                    .map(|name| (format!("pipeline.parameters.{name}"), given.get(name).cloned().unwrap_or("".into())));
                vendor::json(200, shown.chain([("pipeline.id".to_owned(), json!(id))]).collect())
            }
            ("POST", ["v2", "workflow", id, "cancel"]) => {
                self.end(id, "canceled");
                message(202, "Accepted.")
            }
            _ => message(404, "Not found"),
        }
    }

    fn start(&mut self, body: &Value, revision: &Value) -> Reply {
        let parameters = body["parameters"].as_object().cloned().unwrap_or_default();
        let undeclared: Vec<&str> =
            parameters.keys().filter(|name| !self.declared.contains(name)).map(String::as_str).collect();
        if !undeclared.is_empty() {
            return message(400, &format!("Unexpected argument(s): {}", undeclared.join(", ")));
        }
        let id = self.create(revision, "api", parameters.into());
        let pipeline = self.find(&id);
        let created =
            json!({"id": id, "number": pipeline["number"], "state": "pending", "created_at": pipeline["created_at"]});
        self.next_start_reply.take().unwrap_or(vendor::json(201, created))
    }
}

fn page<'a>(all: impl Iterator<Item = &'a Value>, query: &HashMap<String, String>) -> Reply {
    let first = query.get("page-token").map_or(0, |token| token.parse().unwrap());
    let mut items: Vec<Value> = all.skip(first).take(PAGE + 1).map(public).collect();
    let next = (items.len() > PAGE).then(|| (first + PAGE).to_string());
    items.truncate(PAGE);
    vendor::json(200, json!({"items": items, "next_page_token": next}))
}
