//! CDEvents through the operator. Here: how they are read and written.

mod bad_input;
mod examples;
pub mod helpers;
mod joining;
mod sdk;
mod senders;

use helpers::*;
use http::Method;
use serde_json::{Value, json};
use testkit::*;

const HOP: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

/// Each sample: whether its producer uses binary mode, the id and outcome in it, and how a gate on it ends.
const SAMPLES: [(&str, bool, &str, Option<&str>, &str); 12] = [
    ("bare-event-labelled-structured", false, "9f3b61ac", Some("success"), "Succeeded"),
    ("chain-1-artifact-published", false, "a1b2c3d4e5f6g7h8", None, "Succeeded"),
    ("chain-2-testcaserun-finished", false, "b2c3d4e5f6g7h8i9", Some("success"), "Succeeded"),
    ("chain-3-service-deployed", false, "c3d4e5f6g7h8i9j0", None, "Succeeded"),
    ("data-as-json-string", false, "f82d4c19-a630-47eb-8d15-3b7c90e6a4f2", Some("failure"), "Failed"),
    ("emptied-traceparent-extension", false, "2e95a7c0-4b18-4d6f-a039-d7c1f58b6e24", None, "Succeeded"),
    ("envelope-under-binary-headers", true, "e47a20d9-8c15-4b63-9f7e-21d6b0c83a54", Some("success"), "Succeeded"),
    ("placeholder-id-no-chain", true, "0", None, "Succeeded"),
    ("relative-uri", true, "a3d71e6b-95c2-4078-bc4f-80e2d6a95137", None, "Succeeded"),
    ("snake-case-chain-and-links", true, "6c08d3f5-1e7a-49b4-8a26-f95b3d70c1e8", None, "Succeeded"),
    ("timestamp-with-space-no-zone", true, "ledger-build-412", None, "Succeeded"),
    ("type-without-version", true, "build-2291", None, "Succeeded"),
];

#[tokio::test]
async fn every_sample_opens_one_flow_run_however_often_it_comes() {
    let world = World::start("samples").await;
    let token = world.sender_token().await;
    let kinds = "artifact.published testcaserun.finished service.deployed service.upgraded pipelinerun.started \
                 pipelinerun.finished";
    for kind in kinds.split(' ') {
        apply(&world, &kind.replace('.', "-"), &GATE.replace("artifact.published", kind)).await;
    }
    assert_eq!(root().join("tests/data/events").read_dir().unwrap().count(), SAMPLES.len());
    for (file, is_binary, ..) in SAMPLES {
        for envelope_id in ["first", "second"] {
            let request = intake(&world, &token).body(events::sample(file).to_string());
            accepted(match is_binary {
                true => request.header("content-type", "application/json").header("ce-id", envelope_id),
                false => request.header("content-type", "application/cloudevents+json"),
            })
            .await;
        }
    }

    let runs =
        world.wait_all("FlowRun", |runs| runs.iter().all(|run| run["status"]["completionTime"].is_string())).await;
    assert_eq!(runs.len(), SAMPLES.len());
    let opened_by = |id| runs.iter().find(|run| run["spec"]["events"][0]["event"]["context"]["id"] == id).expect(id);
    let content = |id| &opened_by(id)["spec"]["events"][0]["event"]["subject"]["content"];
    for (file, _, id, outcome, phase) in SAMPLES {
        assert_eq!(items(&opened_by(id)["spec"]["events"]).len(), 1, "{file}");
        assert_eq!(
            (content(id)["outcome"].as_str(), text(&opened_by(id)["status"]["phase"])),
            (outcome, phase),
            "{file}"
        );
    }
    assert_eq!(content("c3d4e5f6g7h8i9j0")["environment"], json!({"id": "dev"}));
    let snake_case = opened_by("6c08d3f5-1e7a-49b4-8a26-f95b3d70c1e8");
    assert_eq!(snake_case["status"]["chainId"], "b25e8d40-79f1-4c3a-96d7-0e4a6f1c82b3");
}

#[tokio::test]
async fn every_mode_and_path_is_taken_and_a_hop_becomes_a_link() {
    let world = World::start("modes").await;
    let token = world.sender_token().await;
    apply(&world, "gate", GATE).await;
    let sent: [Value; 5] = std::array::from_fn(|_| published());
    accepted(events::binary(intake(&world, &token), &sent[0]).header("traceparent", HOP)).await;
    accepted(events::structured(intake(&world, &token), &sent[1])).await;
    accepted(world.operator.post("/events").bearer_auth(&token).json(&sent[2])).await;
    let wrap = |data: &Value| json!({"specversion": "1.0", "id": "1", "source": "/a", "type": "a", "data": data});
    let batch = |events: Value| {
        intake(&world, &token).header("content-type", "application/cloudevents-batch+json").body(events.to_string())
    };
    accepted(batch(json!([]))).await;
    let mixed = answer(batch(json!([wrap(&sent[3]), wrap(&json!({})), wrap(&sent[4])]))).await;
    assert_says(mixed, &["400 2 of 3 events were accepted", "event 2: "]);
    for event in &sent {
        flow_run(&world, "gate", chain(event), "Succeeded").await;
    }

    let trace = trace_of(&world, &flow_run(&world, "gate", chain(&sent[0]), "Succeeded").await).await;
    assert_eq!(trace.span("stage:published").links, [(HOP[3..35].to_owned(), HOP[36..52].to_owned())]);
    assert!(trace.span("gate").parent_id.is_empty() && !HOP.contains(&trace.span("gate").trace_id));

    let url = format!("{}/events/{}", world.operator.intake_url(), world.name());
    let handshake = http_client().request(Method::OPTIONS, url).header("webhook-request-origin", "broker.example.com");
    assert_eq!(handshake.send().await.unwrap().headers()["webhook-allowed-origin"], "broker.example.com");

    apply(&world, "custom", &GATE.replace("cdevents.artifact.published", "cdeventsx.scanner-image.scanned")).await;
    let custom = with(published(), json!({"context": {"type": "dev.cdeventsx.scanner-image.scanned.1.0.0"}}));
    world.send(&custom).await;
    assert_eq!(takers(&world, &custom).await, ["custom"]);
}

const EMITTING: &str = "
stages:
  - name: test
    trigger: {event: {type: dev.cdevents.artifact.published}}
    run: {pipelineRun: {spec: {pipelineRef: {name: deploy}}}}
    emit: [{type: dev.cdevents.testcaserun.finished}]
  - name: released
    environment: prod
    emit: [{type: dev.cdevents.service.deployed, subjectId: shop, content: {artifactId: '${{ stages.test.event.subject.id }}'}}]
";

fn types(events: &[Value]) -> Vec<&str> {
    events.iter().map(|event| text(&event["context"]["type"]).trim_start_matches("dev.cdevents.")).collect()
}

#[tokio::test]
async fn events_leave_valid_linked_and_to_the_flows_own_sink() {
    let own = Sink::start();
    let world = World::with_values("emit", json!({"allowUrls": [own.url()], "rbac": {"readSecrets": true}})).await;
    world.secret("sink", &[("Authorization", "Bearer s3cret\n")]).await;
    own.script([Reply::status(503)]);
    let sinks = format!("sinks: [{{url: '{}/in', headersSecret: {{name: sink}}}}]", own.url());
    apply(&world, "shop", &format!("{EMITTING}events: {{specVersion: '0.4.1', {sinks}}}")).await;
    let cause = published();
    world.send(&cause).await;
    world.exported(&flow_run(&world, "shop", chain(&cause), "Succeeded").await).await;

    let sent = own.events();
    assert_eq!(sent, world.sink.events());
    let expected = [
        "pipelinerun.started.0.2.0",
        "pipelinerun.finished.0.2.0",
        "testcaserun.finished.0.2.0",
        "service.deployed.0.2.0",
    ];
    assert_eq!(types(&sent), expected);
    for event in &sent {
        events::assert_valid(event);
        assert_eq!([text(&event["context"]["version"]), chain(event)], ["0.4.1", chain(&cause)]);
    }
    assert_eq!(sent[2]["subject"]["content"]["outcome"], "pass");
    let after = |event: &Value| json!({"linkType": "PATH", "from": {"contextId": event["context"]["id"]}});
    assert!(sent[..3].iter().all(|event| event["context"]["links"] == json!([after(&cause)])), "{sent:#?}");
    let [path, end] = items(&sent[3]["context"]["links"]) else { panic!("{:#}", sent[3]) };
    assert_eq!((path, text(&end["linkType"])), (&after(&sent[2]), "END"));
    assert!(own.requests().iter().all(|request| request.header("authorization") == "Bearer s3cret"));
    assert!(world.sink.requests().iter().all(|request| request.header("authorization").is_empty()));

    apply(&world, "shop", &format!("{EMITTING}events: {{lifecycle: false}}")).await;
    let cause = published();
    world.send(&cause).await;
    world.exported(&flow_run(&world, "shop", chain(&cause), "Succeeded").await).await;
    assert_eq!(types(&world.sink.events()[4..]), ["testcaserun.finished.0.3.0", "service.deployed.0.3.0"]);
    assert_eq!(own.events().len(), 4);

    world.apply(&flow("invalid", &EMITTING.replace("artifactId", "environment"))).await;
    let invalid = world.checked_flow("invalid").await;
    assert_says(condition(&invalid, "Ready").to_string(), &["False", "spec.stages[1].emit[0]", "artifactId"]);
}
