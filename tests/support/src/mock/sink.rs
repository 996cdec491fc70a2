use std::ops::Deref;

use serde_json::Value;

use super::{Request, Server};
use crate::eventually;

/// Takes binary-mode CloudEvents over HTTP. It derefs to its [`Server`], which has the headers and the script.
pub struct Sink(Server);

impl Deref for Sink {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.0
    }
}

impl Sink {
    pub fn start() -> Self {
        Self(Server::start())
    }

    /// The accepted CDEvents in order of arrival, each once. A resend that differs fails the test.
    pub fn events(&self) -> Vec<Value> {
        let mut events: Vec<Value> = Vec::new();
        let mut seen = std::collections::HashMap::new();
        for event in self.requests().iter().filter(|request| request.accepted).map(Request::json) {
            let identity = (event["context"]["source"].to_string(), event["context"]["id"].to_string());
            let first = *seen.entry(identity).or_insert(events.len());
            match events.get(first) {
                Some(first) => assert_eq!(*first, event, "a resent event differs"),
                None => events.push(event),
            }
        }
        events
    }

    /// The events of one kind, such as `artifact.published`.
    pub fn events_of(&self, kind: &str) -> Vec<Value> {
        let prefix = format!("dev.cdevents.{kind}.");
        self.events().into_iter().filter(|event| crate::text(&event["context"]["type"]).starts_with(&prefix)).collect()
    }

    /// Waits for the first event of a kind.
    pub async fn event(&self, kind: &str) -> Value {
        eventually(&format!("a {kind} event"), || async {
            let types = || Value::from_iter(self.events().iter().map(|event| event["context"]["type"].clone()));
            self.events_of(kind).into_iter().next().ok_or_else(|| types().to_string())
        })
        .await
    }
}
