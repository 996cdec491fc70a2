//! Which flow run an event joins, and what a Flow says when it joins none.

use std::time::Instant;

use futures::StreamExt;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, WatchEvent, WatchParams};
use serde_json::{Value, json};
use testkit::*;

use super::helpers::*;

const GATES: &str = r#"
stages:
  - name: published
    trigger:
      event: {type: dev.cdevents.artifact.published, sourcePrefix: /tests, filter: "event.subject.id.startsWith('pkg:oci/')"}
  - name: tested
    trigger:
      event: {type: dev.cdevents.testcaserun.finished, failWhen: "event.subject.content.severity == 'critical'"}
  - name: deployed
    entry: true
    trigger: {event: {type: dev.cdevents.service.deployed}}
"#;

fn tested(chain: Option<&str>, severity: &str) -> Value {
    events::event("testcaserun.finished", chain, json!({"outcome": "failure", "severity": severity}))
}

#[tokio::test]
async fn gates_wait_for_the_outside_and_early_events_are_kept() {
    let world = World::start("gates").await;
    apply(&world, "gates", GATES).await;
    let first = published();
    world.send(&tested(Some(chain(&first)), "low")).await;
    flow_run(&world, "gates", chain(&first), "Pending").await;
    world.send(&first).await;
    let waiting = flow_run(&world, "gates", chain(&first), "Waiting").await;
    assert_eq!(stage(&waiting, "tested")["phase"], "Succeeded");
    assert_says(text(&waiting["status"]["waitingFor"]), &["dev.cdevents.service.deployed"]);
    world.send(&events::event("service.deployed", Some(chain(&first)), json!({}))).await;
    let trace = trace_of(&world, &flow_run(&world, "gates", chain(&first), "Succeeded").await).await;
    let [wait] = trace.children(trace.span("stage:deployed"))[..] else { panic!("{}", trace.outline()) };
    assert!(wait.name == "wait:event" && wait.start < wait.end, "{wait:#?}");

    let second = published();
    world.send(&second).await;
    world.send(&tested(Some(chain(&second)), "critical")).await;
    let failed = flow_run(&world, "gates", chain(&second), "Failed").await;
    assert_eq!([&stage(&failed, "tested")["phase"], &stage(&failed, "deployed")["phase"]], ["Failed", "Skipped"]);

    let entering = events::event("service.deployed", Some(&events::new_chain_id()), json!({}));
    world.send(&entering).await;
    let entered = flow_run(&world, "gates", chain(&entering), "Succeeded").await;
    assert_eq!(stage(&entered, "tested")["reason"], "PassedOver");

    let misses = [
        (with(published(), json!({"context": {"source": "/elsewhere"}})), "SourcePrefix"),
        (with(published(), json!({"subject": {"id": "pkg:npm/left-pad@1"}})), "Filter"),
        (with(published(), json!({"context": {"timestamp": "2020-01-01T00:00:00Z"}})), "TooOld"),
        (events::event("build.started", None, json!({})), "OtherType"),
        (tested(None, "low"), "NoChain"),
        (tested(Some(chain(&first)), "low"), "FlowRunEnded"),
    ];
    for (event, _) in &misses {
        world.send(event).await;
    }
    for (event, reason) in &misses {
        assert_says(ignored(&world, "gates", event).await, &[&format!("{reason}: ")]);
    }
    let described = world.kubectl(&["describe", "flow", "gates"]).await.ok();
    assert_says(described, &["Ignored Events:", "/elsewhere", "does not start with its sourcePrefix"]);
    assert_eq!(world.list("FlowRun").await.len(), 3);
}

#[tokio::test]
async fn a_flood_of_near_misses_makes_few_writes() {
    let world = World::start("flood").await;
    apply(&world, "gates", GATES).await;
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("flowtrace.dev", "v1alpha1", "Flow"));
    let flows = kube::Api::<DynamicObject>::namespaced_with(world.client(), world.name(), &resource);
    let before = world.get("Flow", "gates").await;
    let changes = flows.watch(&WatchParams::default(), text(&before["metadata"]["resourceVersion"])).await.unwrap();

    let started = Instant::now();
    for number in 0..300 {
        world.send(&with(published(), json!({"context": {"source": format!("/elsewhere/{number}")}}))).await;
    }
    let last = tested(None, "low");
    world.send(&last).await;
    ignored(&world, "gates", &last).await;
    let one_in_three_seconds = started.elapsed().as_secs() as usize / 3 + 1;

    let before_the_last = |change: &kube::Result<WatchEvent<DynamicObject>>| {
        let Ok(WatchEvent::Modified(flow)) = change else { return std::future::ready(true) };
        std::future::ready(flow.data["status"]["ignoredEvents"][0]["id"] != last["context"]["id"])
    };
    let writes = changes.take_while(before_the_last).count().await + 1;
    assert!(writes <= one_in_three_seconds, "{writes} writes");
    assert!(items(&world.get("Flow", "gates").await["status"]["ignoredEvents"]).len() <= 8);
    assert!(world.list("FlowRun").await.is_empty() && world.list("Event").await.len() <= 1);
}

/// A gate on one kind of event that gives another.
fn relay(takes: &str, gives: &str, namespaces: &[&str]) -> String {
    let emit =
        json!([{"type": format!("dev.cdevents.{gives}"), "subjectId": "pkg:oci/shop@1", "namespaces": namespaces}]);
    format!("stages: [{{name: relay, trigger: {{event: {{type: dev.cdevents.{takes}}}}}, emit: {emit}}}]")
}

#[tokio::test]
async fn a_flow_feeds_another_namespace_only_when_both_agree() {
    let (home, named, unnamed) =
        (Namespace::new("feeds").await, Namespace::new("fed").await, Namespace::new("fed").await);
    let values = json!({"namespaces": [home.name(), named.name(), unnamed.name()]});
    let world = World::builder(&home).values(values).start().await;
    let agreeing = format!("{GATE}\nsenders: [{{flow: {{namespace: {}, name: upstream}}}}]", home.name());
    apply(&home, "neighbour", GATE).await;
    apply(&named, "agrees", &agreeing).await;
    apply(&named, "silent", GATE).await;
    apply(&unnamed, "agrees", &agreeing).await;
    apply(&home, "upstream", &relay("change.merged", "artifact.published", &[named.name()])).await;
    apply(&home, "unwanted", &relay("change.created", "artifact.published", &[named.name()])).await;

    let merged = events::event("change.merged", Some(&events::new_chain_id()), json!({}));
    world.send(&merged).await;
    let upstream = world.exported(&flow_run(&home, "upstream", chain(&merged), "Succeeded").await).await;
    let fed = world.sink.event("artifact.published").await;
    assert_eq!(takers(&home, &fed).await, ["neighbour"]);
    assert_eq!(takers(&named, &fed).await, ["agrees"]);
    assert!(unnamed.list("FlowRun").await.is_empty());
    assert_says(ignored(&named, "silent", &fed).await, &["Sender: ", "/upstream", "spec.senders"]);
    let downstream = flow_run(&named, "agrees", chain(&merged), "Succeeded").await;
    assert_eq!(downstream["status"]["traceparent"], upstream["status"]["traceparent"]);

    let created = events::event("change.created", Some(&events::new_chain_id()), json!({}));
    world.send(&created).await;
    let unwanted = flow_run(&home, "unwanted", chain(&created), "Succeeded").await;
    let unwanted = home.wait("FlowRun", name(&unwanted), |run| condition(run, "Exported")["status"] == "False").await;
    assert_says(text(&condition(&unwanted, "Exported")["message"]), &[named.name(), "spec.senders"]);
    assert_eq!(named.list("FlowRun").await.len(), 1);
}

#[tokio::test]
async fn loops_stop() {
    let world = World::start("loops").await;
    apply(&world, "ping", &relay("artifact.published", "build.finished", &[])).await;
    apply(&world, "pong", &relay("build.finished", "artifact.published", &[])).await;

    // Within one chain, a Flow runs once.
    let first = published();
    world.send(&first).await;
    assert_says(ignored(&world, "ping", &world.sink.event("artifact.published").await).await, &["FlowRunEnded"]);

    // A system outside that gives each round a new chain is stopped by the count of hops.
    let worn = with(published(), json!({"customData": {"platform": {"hops": 15}}}));
    world.send(&worn).await;
    world.exported(&flow_run(&world, "ping", chain(&worn), "Succeeded").await).await;
    let last = &world.sink.events_of("build.finished")[1];
    assert_says(ignored(&world, "pong", last).await, &["HopLimit: ", "16"]);
    assert_eq!(world.list("FlowRun").await.len(), 3);
}

#[tokio::test]
async fn a_step_passes_a_later_gate_with_event_send() {
    let world = World::start("step-sends").await;
    let spec = "
stages:
  - name: test
    environment: dev
    trigger: {event: {type: dev.cdevents.artifact.published}}
    run: {pipelineRun: {spec: {pipelineRef: {name: deploy}}}}
  - {name: reported, trigger: {event: {type: dev.cdevents.testcaserun.finished}}}";
    apply(&world, "shop", spec).await;
    let cause = published();
    world.send(&cause).await;
    let test = world.stage_run("test").await;

    let (scratch, mut step) = (Scratch::default(), std::process::Command::new(flowtrace_binary()));
    let service = format!("http://flowtrace.{}.svc:8080", world.name());
    step.env_clear().env("FLOWTRACE_TOKEN_FILE", scratch.write("token", world.sender_token().await));
    for variable in items(&test["spec"]["taskRunTemplate"]["podTemplate"]["env"]) {
        let value = variable["value"].as_str().unwrap_or_default().replace(&service, &world.operator.intake_url());
        assert!(!value.contains(".svc"), "{value}");
        step.env(text(&variable["name"]), value);
    }
    step.args(
        "event send --type dev.cdevents.testcaserun.finished --subject-id smoke --content outcome=pass".split(' '),
    );
    run(step).await.ok();
    let ended = flow_run(&world, "shop", chain(&cause), "Succeeded").await;
    assert_eq!(
        ended["spec"]["events"][1]["event"]["customData"]["platform"]["traceparent"],
        ended["status"]["traceparent"]
    );
}
