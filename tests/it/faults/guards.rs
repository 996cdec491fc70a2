//! The suite can fail: with a guard switched off from outside, the checker finds the harm.

use serde_json::json;
use testkit::*;

use super::crashes::{Point, crash_at};
use super::scene::{Fate, Scene, rivals};

#[track_caller]
fn assert_finds(findings: &[String], start: &str) {
    assert!(findings.iter().any(|finding| finding.starts_with(start)), "no {start:?} in {findings:#?}");
}

#[tokio::test]
async fn without_the_finalizer_a_crash_and_the_pruner_start_a_run_twice() {
    let (scene, mut replicas) = Scene::start(Namespace::new("unheld").await, json!({"holdRuns": false}), 1).await;
    let point = Point { kind: "create pipelineruns".into(), nth: 1, is_after: true };
    let (deliveries, _) = crash_at(&point, &scene, &mut replicas[0]).await;
    assert_finds(&scene.findings(&deliveries, &scene.received()), "5: stage build got 2 runs");
}

#[tokio::test]
async fn the_checker_finds_an_overlap_a_finalizer_and_what_a_destination_lacks() {
    let (scene, replicas) = Scene::start(Namespace::new("unguarded").await, json!({}), 1).await;
    // The two get a slot each, and are judged as one group. No deploy run can be released.
    let mut deliveries = rivals(&[Fate::Deployed; 2]);
    let group = std::mem::replace(&mut deliveries[1].group, "elsewhere".into());
    replicas[0].proxy.rule(|call| {
        if call.is("patch", "pipelineruns") && call.name.starts_with("deploy-") {
            return Fault::Refuse(500);
        }
        Fault::None
    });
    scene.deliver(&deliveries).await.unwrap();
    deliveries[1].group = group;
    let findings = scene.findings(&deliveries, &scene.received());
    assert_finds(&findings, "queue:");
    assert_finds(&findings, "finalizer: left on deploy-");

    replicas[0].proxy.rule(|_| Fault::None);
    let deliveries = &deliveries[..1];
    scene.assert_sound(deliveries, "once the finalizer can be removed").await;
    let mut received = scene.received();
    let (spans, events) = (received.spans.as_mut().unwrap(), received.sink.as_mut().unwrap());
    spans.retain(|span| span.name != "release");
    spans.extend(spans.clone().into_iter().map(|span| Span { status: "ERROR", ..span }));
    for event in events {
        event["context"]["id"] = format!("{}0", text(&event["context"]["id"])).into();
        event["customData"]["platform"]["traceparent"] = "another".into();
    }
    let findings = scene.findings(deliveries, &received);
    for guarantee in ["1:", "2:", "3:", "4:", "6:"] {
        assert_finds(&findings, guarantee);
    }
}
