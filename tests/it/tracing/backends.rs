//! A Flow's own backends, and backends that answer badly.

use std::time::Duration;

use serde_json::{Value, json};
use testkit::*;

use crate::events::helpers::*;

/// Starts a flow run of one gate, with these `tracing` settings.
async fn traced(world: &World, tracing: Value) -> Value {
    apply(world, "shop", &format!("{GATE}\ntracing: {tracing}")).await;
    let event = published();
    world.send(&event).await;
    flow_run(world, "shop", chain(&event), "Succeeded").await
}

/// Waits for that reason on the `Exported` condition, and gives `status: message`.
async fn exported_as(world: &World, flow_run: &Value, reason: &str) -> String {
    let run = world.wait("FlowRun", name(flow_run), |run| condition(run, "Exported")["reason"] == reason).await;
    let exported = condition(&run, "Exported");
    format!("{}: {}", text(&exported["status"]), text(&exported["message"]))
}

fn spans_at(collector: &Collector, flow_run: &Value) -> usize {
    collector.trace(text(&flow_run["status"]["traceId"])).without_waits().len()
}

#[tokio::test]
async fn a_flow_has_backends_beside_or_instead_of_the_operators() {
    let backends = [(); 3].map(|()| Collector::start());
    let values = json!({"allowUrls": backends.each_ref().map(|backend| backend.url()), "rbac": {"readSecrets": true}});
    let world = World::with_values("exporters", values).await;
    world.secret("key", &[("X-Api-Key", "s3cret\n")]).await;
    let exporters: Value = (backends.iter().zip(["http/protobuf", "http/json", "grpc"]))
        .map(|(backend, protocol)| json!({"endpoint": backend.url(), "protocol": protocol, "headersSecret": {"name": "key"}}))
        .collect();

    let beside = world.exported(&traced(&world, json!({"exporters": exporters})).await).await;
    assert_eq!(spans_at(&world.collector, &beside), 2);
    for backend in &backends {
        assert_eq!(backend.spans(), world.collector.spans());
        assert!(backend.requests().iter().all(|request| request.header("x-api-key") == "s3cret"));
    }
    assert!(backends[1].requests()[0].is_json() && backends[2].requests()[0].is_grpc());
    assert!(world.collector.requests().iter().all(|request| request.header("x-api-key").is_empty()));

    let instead =
        world.exported(&traced(&world, json!({"exporters": exporters, "defaultExporter": false})).await).await;
    assert_eq!([&world.collector, &backends[0]].map(|backend| spans_at(backend, &instead)), [0, 2]);

    // One backend is gone and one never answers.
    backends[0].go_down().await;
    backends[1].always(Reply::Hang);
    let troubled = traced(&world, json!({"exporters": exporters})).await;
    for healthy in [&world.collector, &backends[2]] {
        healthy.finished_trace(text(&troubled["status"]["traceId"])).await;
    }
    assert_says(exported_as(&world, &troubled, "Retrying").await, &["Unknown: tracing.exporters[0]", "refused"]);
    backends[1].always(Reply::Accept);
    backends[1].go_down().await;
    backends.iter().for_each(|backend| backend.come_back());
    world.exported(&troubled).await;
    assert_eq!(backends.each_ref().map(|backend| spans_at(backend, &troubled)), [2; 3]);
    assert!(!json!([world.list("FlowRun").await, world.operator.log()]).to_string().contains("s3cret"));
}

#[tokio::test]
async fn a_flow_reaches_only_allowed_urls_and_labelled_secrets() {
    let (allowed, forbidden) = (Collector::start(), Collector::start());
    let endpoint = format!("{}/shop", allowed.url());
    let world = World::with_values("trust", json!({"allowUrls": [endpoint], "rbac": {"readSecrets": true}})).await;
    for url in [forbidden.url(), format!("{endpoint}ping"), format!("{endpoint}/../other")] {
        let spec =
            format!("{GATE}\ntracing: {{exporters: [{{endpoint: '{url}'}}]}}\nevents: {{sinks: [{{url: '{url}'}}]}}");
        world.apply(&flow("shop", &spec)).await;
        let ready = condition(&world.checked_flow("shop").await, "Ready").to_string();
        assert_says(ready, &["False", "spec.tracing.exporters[0].endpoint", "spec.events.sinks[0].url", "--allow-url"]);
    }

    let data = json!({"x-api-key": "s3cret"});
    world
        .apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "private"}, "stringData": data}))
        .await;
    let prying =
        traced(&world, json!({"exporters": [{"endpoint": endpoint, "headersSecret": {"name": "private"}}]})).await;
    assert_says(exported_as(&world, &prying, "Retrying").await, &["flowtrace.dev/usable=true"]);
    assert!(allowed.requests().is_empty());

    let location = vec![("location", format!("{}/v1/traces", forbidden.url()))];
    allowed.always(Reply::Http { status: 307, headers: location, body: String::new() });
    let redirected = traced(&world, json!({"exporters": [{"endpoint": endpoint}]})).await;
    assert_says(exported_as(&world, &redirected, "Refused").await, &["False: tracing.exporters[0]", "307"]);
    assert!(forbidden.requests().is_empty());
}

async fn answers_are_obeyed(protocol: &str, slow_down: Reply, refusal: Reply) {
    let world = World::with_values("answers", json!({"otlp": {"protocol": protocol}})).await;
    world.collector.script([slow_down]);
    world.exported(&traced(&world, json!({})).await).await;
    let requests = world.collector.requests();
    assert!(requests[1].at - requests[0].at >= Duration::from_secs(2));
    assert_eq!(requests[0].spans(), requests[1].spans());
    assert_eq!(requests[0].is_grpc(), protocol == "grpc");

    let partial = Reply::Partial { rejected_spans: 1, message: "over quota".into() };
    for (reply, cause) in [(partial, "rejected 1 spans: over quota"), (refusal, "otlp: ")] {
        let before = world.collector.requests().len();
        world.collector.script([reply]);
        let run = traced(&world, json!({})).await;
        world.wait("FlowRun", name(&run), |run| run["status"]["settledTime"].is_string()).await;
        assert_says(exported_as(&world, &run, "Refused").await, &["False: ", cause]);
        // The stage is not sent again, and the root still follows.
        assert_eq!(world.collector.requests().len() - before, 2);
    }
}

#[tokio::test]
async fn an_http_backends_answers_are_obeyed() {
    answers_are_obeyed("http/protobuf", Reply::retry_after(429, 2), Reply::status(400)).await;
}

#[tokio::test]
async fn a_grpc_backends_answers_are_obeyed() {
    let slow_down = Reply::Grpc { code: tonic::Code::ResourceExhausted, retry_after: Some(Duration::from_secs(2)) };
    answers_are_obeyed("grpc", slow_down, Reply::Grpc { code: tonic::Code::InvalidArgument, retry_after: None }).await;
}
