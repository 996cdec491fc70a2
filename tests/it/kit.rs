//! The kit itself: the other tests are only as good as its stand-ins and checks.

use std::collections::BTreeSet;
use std::net::TcpStream;
use std::time::Duration;

use jiff::Timestamp;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_client::TraceServiceClient;
use prost::Message;
use serde_json::{Value, json};
use testkit::*;
use tonic::codec::CompressionEncoding;
use tonic_types::StatusExt;

fn reason(run: &Value) -> &Value {
    &condition(run, "Succeeded")["reason"]
}

/// The objects of a recording's final state, the top-level run first.
fn recorded(recording: &str) -> Vec<Value> {
    let list: Value = serde_json::from_str(&read(format!("tests/data/recordings/{recording}.json"))).unwrap();
    items(&list["items"]).to_vec()
}

async fn all_runs(namespace: &Namespace) -> Vec<Value> {
    [namespace.list("PipelineRun").await, namespace.list("TaskRun").await, namespace.list("CustomRun").await].concat()
}

/// What must survive a replay: every object's kind, task, outcome, steps, retries and results.
fn shapes<'a>(objects: impl IntoIterator<Item = &'a Value>) -> Vec<String> {
    let shape = |object: &Value| {
        let status = &object["status"];
        let steps: Vec<_> =
            items(&status["steps"]).iter().map(|step| (&step["name"], &step["terminationReason"])).collect();
        let counts = ["retriesStatus", "childReferences", "skippedTasks"].map(|field| items(&status[field]).len());
        let task = &object["metadata"]["labels"]["tekton.dev/pipelineTask"];
        json!([object["kind"], task, reason(object), object["spec"]["status"], steps, counts, status["results"]])
            .to_string()
    };
    let mut shapes: Vec<_> = objects.into_iter().map(shape).collect();
    shapes.sort();
    shapes
}

fn seconds(object: &Value) -> i64 {
    time(&object["status"]["completionTime"]).as_second() - time(&object["status"]["startTime"]).as_second()
}

#[tokio::test]
async fn every_recording_replays_to_its_recorded_end() {
    let namespace = Namespace::new("replay").await;
    let tekton = Tekton::start(&namespace);
    assert_eq!(recordings().len(), 25);
    for recording in recordings() {
        tekton.on("any", Play::recording(&recording));
        let root = namespace
            .create(&json!({
                "apiVersion": "tekton.dev/v1",
                "kind": "PipelineRun",
                // Long enough that some children's names are hashed.
                "metadata": {"generateName": format!("{recording}-under-a-much-longer-name-"), "labels": {"case": recording}},
                "spec": {"pipelineRef": {"name": "any"}},
            }))
            .await;
        namespace.ended(&root).await;
        let expected = shapes(&recorded(&recording));
        let objects = eventually(&format!("{recording} to end as {expected:#?}"), || async {
            let mut objects = all_runs(&namespace).await;
            objects.retain(|object| object["metadata"]["labels"]["case"] == recording);
            if shapes(&objects) == expected { Ok(objects) } else { Err(format!("{:#?}", shapes(&objects))) }
        })
        .await;

        for object in &objects {
            let owned = objects
                .iter()
                .filter(|child| child["metadata"]["ownerReferences"][0]["uid"] == object["metadata"]["uid"]);
            let referenced = items(&object["status"]["childReferences"]).iter().map(|child| text(&child["name"]));
            assert_eq!(owned.map(name).collect::<BTreeSet<_>>(), referenced.collect(), "{recording}");
            assert!(name(object).len() <= 63);
            if object["kind"] != "CustomRun" {
                assert!(time(&object["status"]["startTime"]) >= time(&root["metadata"]["creationTimestamp"]));
                assert!(time(&object["status"]["completionTime"]) <= Timestamp::now());
                assert!(seconds(object) >= 0, "{object:#}");
            }
        }
        for object in &objects {
            namespace.delete(text(&object["kind"]), name(object)).await;
        }
    }
}

#[tokio::test]
async fn a_replay_in_real_time_keeps_the_recorded_durations() {
    let namespace = Namespace::new("real-time").await;
    let tekton = Tekton::start(&namespace);
    tekton.set_speed(Speed::Times(1.0));
    let run = namespace.ended(&namespace.start_pipeline("out-of-memory").await).await;
    assert!(time(&run["status"]["completionTime"]) <= Timestamp::now());
    let expected: Vec<_> = recorded("out-of-memory").iter().map(seconds).collect();
    assert_eq!(all_runs(&namespace).await.iter().map(seconds).collect::<Vec<_>>(), expected);
}

#[tokio::test]
async fn a_held_run_ends_when_it_is_released_with_the_results_it_was_given() {
    let namespace = Namespace::new("hold").await;
    let tekton = Tekton::start(&namespace);
    tekton.once("build", Play::default().held().result("image", "other"));
    let held = namespace.start_pipeline("build").await;
    namespace.wait_any("TaskRun", |task| reason(task) == "Running").await;

    namespace.ended(&namespace.start_pipeline("build").await).await;
    assert_eq!(reason(&namespace.get("PipelineRun", name(&held)).await), "Running");

    tekton.release(&held);
    assert_eq!(namespace.ended(&held).await["status"]["results"], json!([{"name": "image", "value": "other"}]));
    assert_eq!(tekton.seen().len(), 2);
}

#[tokio::test]
async fn cancelling_runs_the_finally_tasks_only_when_asked() {
    for (how, tasks) in [
        ("Cancelled", json!({"fetch": "TaskRunCancelled"})),
        ("CancelledRunFinally", json!({"fetch": "TaskRunCancelled", "cleanup": "Succeeded"})),
    ] {
        let namespace = Namespace::new("cancel").await;
        let tekton = Tekton::start(&namespace);
        tekton.hold("diamond");
        let run = namespace.start_pipeline("diamond").await;
        namespace.wait_any("TaskRun", |task| reason(task) == "Running").await;
        namespace.patch("PipelineRun", name(&run), &json!({"spec": {"status": how}})).await;

        assert_eq!(reason(&namespace.ended(&run).await), "Cancelled");
        let outcome = |task: &Value| {
            (text(&task["metadata"]["labels"]["tekton.dev/pipelineTask"]).to_owned(), reason(task).clone())
        };
        namespace.wait_all("TaskRun", |all| all.iter().map(outcome).collect::<Value>() == tasks).await;
    }
}

#[tokio::test]
async fn an_unknown_pipeline_fails_with_its_own_name() {
    let namespace = Namespace::new("unknown").await;
    let _tekton = Tekton::start(&namespace);
    let run = namespace.ended(&namespace.start_pipeline("nowhere").await).await;
    assert_eq!(reason(&run), "CouldntGetPipeline");
    let message = text(&condition(&run, "Succeeded")["message"]);
    assert!(message.contains(&format!("{}/{}:", namespace.name(), name(&run))), "{message}");
    assert!(message.ends_with("\"nowhere\" not found"), "{message}");
}

#[tokio::test]
async fn the_collector_speaks_three_protocols_and_follows_its_script() {
    let export = json!({"resourceSpans": [{"scopeSpans": [{"spans": [{
        "traceId": "2f8d7a4c3b1e9f6d2a8c5e7b3f1d9a4c", "spanId": "a7e3f2d8c1b5e9a2", "name": "root", "kind": 1,
        "startTimeUnixNano": "1000000000", "endTimeUnixNano": "3000000000", "status": {"code": 2},
        "attributes": [{"key": "platform.flow", "value": {"stringValue": "myapp"}}],
    }]}]}]});
    let message: ExportTraceServiceRequest = serde_json::from_str(&export.to_string()).unwrap();
    let collector = Collector::start();
    let post = || http_client().post(format!("{}/v1/traces", collector.url()));

    collector.go_down().await;
    assert!(post().json(&export).send().await.is_err());
    collector.come_back();
    collector.script([Reply::retry_after(429, 7)]);
    assert_eq!(post().json(&export).send().await.unwrap().headers()["retry-after"], "7");
    assert!(collector.spans().is_empty());

    assert_eq!(post().json(&export).send().await.unwrap().status(), 200);
    let protobuf = post().header("content-type", "application/x-protobuf").body(message.encode_to_vec());
    assert_eq!(protobuf.send().await.unwrap().status(), 200);

    let delay = Some(Duration::from_secs(3));
    collector.script([
        Reply::Grpc { code: tonic::Code::ResourceExhausted, retry_after: delay },
        Reply::Partial { rejected_spans: 1, message: "too old".into() },
    ]);
    let channel = tonic::transport::Endpoint::from_shared(collector.url()).unwrap().connect().await.unwrap();
    let mut grpc = TraceServiceClient::new(channel).send_compressed(CompressionEncoding::Gzip);
    assert_eq!(grpc.export(message.clone()).await.unwrap_err().get_details_retry_info().unwrap().retry_delay, delay);
    assert_eq!(grpc.export(message).await.unwrap().into_inner().partial_success.unwrap().rejected_spans, 1);

    assert_eq!(collector.received().len(), 3);
    let trace = collector.finished_trace("2f8d7a4c3b1e9f6d2a8c5e7b3f1d9a4c").await;
    let root = trace.span("root");
    assert_eq!((root.status, root.duration().as_secs()), ("ERROR", 2));
    assert_eq!(root.attributes, json!({"platform.flow": "myapp"}));
}

#[test]
fn the_schema_check_sees_formats_and_links() {
    let mut event =
        events::event("pipelinerun.started", None, json!({"pipelineName": "a", "uri": "https://example.com/a"}));
    let Some(errors) = events::schema_errors(&event) else { return };
    assert_eq!(errors, [""; 0]);
    event["subject"]["content"]["uri"] = "/relative".into();
    event["context"]["links"] = json!([{"linkType": "SIDEWAYS"}]);
    assert_eq!(events::schema_errors(&event).unwrap().len(), 2);
}

#[test]
fn samples_are_recent_and_keep_their_spelling() {
    let age =
        Timestamp::now().duration_since(time(&events::sample("chain-3-service-deployed")["context"]["timestamp"]));
    assert!(age.is_positive() && age.as_hours() < 3, "{age}");
    assert!(text(&events::sample("timestamp-with-space-no-zone")["context"]["timestamp"]).contains(' '));
}

#[tokio::test]
async fn nats_comes_back_on_its_port() {
    let Some(mut nats) = Nats::start(&[]).await else { return };
    let address = nats.url().replace("nats://", "");
    nats.restart().await;
    assert!(TcpStream::connect(&address).is_ok());
    nats.kill();
    assert!(TcpStream::connect(&address).is_err());
}

#[tokio::test]
async fn an_own_cluster_collects_garbage_and_outlives_its_api_server() {
    let options = ClusterOptions { controller_manager: true, tekton_crds: false, chart: false, ..Default::default() };
    let cluster = Cluster::start(options).await;
    let namespace = cluster.namespace("own").await;
    namespace.secret("kept", &[("key", "value")]).await;
    cluster.admin("default").await.delete("Namespace", cluster.namespace("doomed").await.name()).await;
    namespace.wait_all("Namespace", |all| all.iter().all(|found| !name(found).starts_with("doomed"))).await;

    cluster.stop_api_server();
    assert_eq!(namespace.try_get("Secret", "kept").await.unwrap_err().code, 0);
    cluster.start_api_server().await;
    namespace.get("Secret", "kept").await;
}
