//! Events past a limit, events whose text would like to be more than text, and an API server that stores nothing.

use std::io::Write;

use flate2::{Compression, write::GzEncoder};
use serde_json::{Value, json};
use testkit::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::helpers::*;

/// Writes a request whose body never ends, and gives the answer.
async fn unfinished(world: &World, token: &str, framing: &str, body: &str) -> String {
    let address = world.operator.intake_url().replace("http://", "");
    let mut stream = tokio::net::TcpStream::connect(&address).await.unwrap();
    let head = format!("POST /events HTTP/1.1\r\nHost: {address}\r\nAuthorization: Bearer {token}\r\n{framing}");
    stream.write_all(format!("{head}\r\nConnection: close\r\n\r\n{body}").as_bytes()).await.unwrap();
    let mut answer = Vec::new();
    // The connection may be reset once the answer is out.
    let _ = stream.read_to_end(&mut answer).await;
    String::from_utf8(answer).unwrap()
}

fn padded(event: Value, kib: usize) -> Value {
    with(event, json!({"customData": {"padding": "x".repeat(kib * 1024)}}))
}

#[tokio::test]
async fn each_limit_is_named_in_its_refusal() {
    let world = World::start("limits").await;
    let token = world.sender_token().await;
    let two_gates = GATE.replace("}]", "}, {name: deployed, trigger: {event: {type: dev.cdevents.service.deployed}}}]");
    apply(&world, "gates", &two_gates).await;
    let post = |event: Value| answer(intake(&world, &token).json(&event));

    let stalled = unfinished(&world, &token, "Content-Length: 100", "{");
    let others = async {
        let large = padded(published(), 256).to_string();
        assert_says(answer(intake(&world, &token).body(large.clone())).await, &["413 ", "256 KiB"]);
        let chunk = format!("{:x}\r\n{large}\r\n", large.len());
        assert_says(unfinished(&world, &token, "Transfer-Encoding: chunked", &chunk).await, &[" 413 ", "256 KiB"]);
        let mut packed = GzEncoder::new(Vec::new(), Compression::fast());
        packed.write_all(large.as_bytes()).unwrap();
        let packed = intake(&world, &token).header("content-encoding", "gzip").body(packed.finish().unwrap());
        assert_says(answer(packed).await, &["413 ", "unpacked", "256 KiB"]);

        let deep = (0..64).fold(json!(1), |inner, _| json!({"a": inner}));
        assert_says(post(with(published(), json!({"customData": deep}))).await, &["400 ", "64"]);
        assert_says(post(json!(vec![json!({}); 1001])).await, &["1000"]);
        assert!(world.list("FlowRun").await.is_empty());

        let early = |chain: &str| events::event("service.deployed", Some(chain), json!({}));
        let (many, heavy) = (events::new_chain_id(), events::new_chain_id());
        let batch = post((0..65).map(|_| early(&many)).collect()).await;
        assert_says(batch, &["413 64 of 65 events were accepted", "limit of 64 events"]);
        assert_eq!(post(padded(early(&heavy), 200)).await, "202 ");
        assert_says(post(padded(early(&heavy), 200)).await, &["413 ", "384 KiB"]);
    };
    assert_says(tokio::join!(stalled, others).0, &[" 408 ", "limit of 10s"]);
}

const ECHO: &str = "
stages:
  - name: deploy
    trigger: {event: {type: dev.cdevents.artifact.published}}
    run:
      pipelineRun:
        metadata: {labels: {team: '${{ event.customData.team }}'}}
        spec:
          pipelineRef: {name: deploy}
          params: [{name: note, value: '${{ event.customData.head }}${{ event.customData.tail }}'}]
    emit: [{type: dev.cdevents.build.finished, subjectId: '${{ event.customData.head }}'}]
";

#[tokio::test]
async fn an_events_text_stays_text() {
    let world = World::with_values("text", json!({"log": {"format": "text"}})).await;
    apply(&world, "echo", ECHO).await;
    let ends = async |team: &str, head: &str, tail: &str, phase: &str| {
        let id = format!("{}\nFORGED line", events::new_chain_id());
        let event =
            with(published(), json!({"context": {"id": id}, "customData": {"team": team, "head": head, "tail": tail}}));
        world.send(&event).await;
        world.exported(&flow_run(&world, "echo", chain(&event), phase).await).await
    };
    for (head, tail) in [("$(params.token)", ""), ("$(par", "ams.token)"), ("$", "(tasks.a.results.b)")] {
        let failed = ends("shop", head, tail, "Failed").await;
        assert_says(text(&stage(&failed, "deploy")["message"]), &["note", "Tekton variable"]);
    }
    let failed = ends("shop\nFORGED: true,flowtrace.dev/stage=prod", "a", "b", "Failed").await;
    assert_says(text(&stage(&failed, "deploy")["message"]), &["label"]);
    assert!(world.list("PipelineRun").await.is_empty());

    let head = "a\r\nx-forged: yes\r\nFORGED \"; $(id) `id` ${{ flow.name }}";
    ends("shop", head, "", "Succeeded").await;
    assert_eq!(param(&world.stage_run("deploy").await, "note"), head);
    assert_eq!(world.sink.event("build.finished").await["subject"]["id"], head);
    let requests = world.sink.requests();
    assert!(requests.iter().all(|request| request.header("x-forged").is_empty()));
    assert!(requests.iter().any(|request| request.header("ce-subject").starts_with("a%0D%0Ax-forged:%20yes")));

    let log = world.operator.log();
    assert!(log.contains("FORGED") && log.lines().all(|line| !line.starts_with("FORGED")), "{log}");
    assert!(!world.operator.metrics().await.contains("FORGED"));
}

#[tokio::test]
async fn an_event_that_cannot_be_stored_is_asked_for_again() {
    let world = World::start("unstored").await;
    apply(&world, "gate", GATE).await;
    allow_storing(&world, false).await;
    let event = published();
    let refusal = intake(&world, &world.sender_token().await).json(&event).send().await.unwrap();
    assert!(refusal.status() == 503 && refusal.headers().contains_key("retry-after"), "{refusal:?}");

    allow_storing(&world, true).await;
    world.send(&event).await;
    assert_eq!(takers(&world, &event).await, ["gate"]);
}
