use serde_json::{Value, json};

use super::*;
use crate::{
    api::{Phase, Sampling},
    model::span::{AttributeValue, SpanStatus},
};

const ROOT: &str = "00-2f8d7a4c3b1e9f6d2a8c5e7b3f1d9a4c-a7e3f2d8c1b5e9a2-01";
const ELSEWHERE: &str = "00-11111111111111111111111111111111-2222222222222222-01";

fn at(second: f64) -> String {
    format!("2026-03-10T09:00:{second:04.1}Z")
}

/// One stage that waited for an event and an approval, and succeeded on its second run.
fn flow_run() -> FlowRun {
    let attempt = |number: u32, start, end, result: &str| {
        let step = json!({"name": "apply", "start": at(start), "end": at(end), "result": result});
        let work = json!({"start": at(start), "end": at(end), "result": result, "steps": [step]});
        let task = json!({"name": "roll-out", "id": format!("t{number}"), "url": "https://ci.example.com/t", "attempts": [work]});
        json!({"number": number, "pipelineRun": format!("deploy-{number}"), "startTime": at(start), "executingTime": at(start),
            "completionTime": at(end), "result": result, "timeline": {"url": "https://ci.example.com/r", "tasks": [task]}})
    };
    let wait = |kind: &str, start, end| json!({"kind": kind, "startTime": at(start), "completionTime": at(end)});
    let event = json!({"context": {"id": "e1", "source": "/ci", "type": "dev.cdevents.artifact.published.0.3.0"}, "subject": {"id": "pkg:oci/a"}});
    let attributes = json!({"team": "shop", "image": "${{ results.image }}", "platform.flow": "forged"});
    let stage = json!({
        "name": "deploy", "phase": "Succeeded", "startTime": at(0.5), "completionTime": at(29.5), "event": "k",
        "waits": [wait("event", 0.5, 4.0), wait("approval", 4.0, 10.5)],
        "approvals": [{"user": "release-manager", "time": at(10.5), "attempt": 1, "comment": "Checked"}],
        "attempts": [attempt(1, 10.0, 20.0, "failure"), attempt(2, 20.0, 30.0, "success")],
        "notes": ["Results were dropped."], "attributes": {"image": "a:1"}, "vcs": {"tag": "v1", "repository": "https://github.com/org/a"},
    });
    let object: Value = json!({
        "metadata": {"name": "shop-1", "namespace": "ns", "uid": "u"},
        "spec": {
            "formatVersion": 1, "flow": "shop", "chainId": "c",
            "definition": {"stages": [{"name": "deploy", "environment": "prod"}], "tracing": {"name": "Release", "attributes": attributes}},
            "opening": {"stage": "deploy", "time": at(0.5), "startTime": at(0.5), "traceparent": ROOT},
            "events": [{"key": "k", "receivedTime": at(4.0), "sender": "s", "hopTraceparent": ELSEWHERE, "event": event}],
            "rerunOf": {"name": "shop-0", "traceparent": ELSEWHERE, "originalStartTime": at(0.0), "user": "release-manager"},
        },
        "status": {"phase": "Succeeded", "completionTime": at(29.6), "stages": [stage], "attributes": {"image": "a:2"}},
    });
    serde_json::from_value(object).unwrap()
}

fn sent(flow_run: &FlowRun) -> Vec<Span> {
    stage_spans(flow_run, &flow_run.stages()[0])
}

fn stage_mut(flow_run: &mut FlowRun) -> &mut StageStatus {
    &mut flow_run.status.as_mut().unwrap().stages[0]
}

#[track_caller]
fn assert_has(span: &Span, expected: &[(&str, &str)]) {
    for (key, value) in expected {
        assert_eq!(span.attribute(key), Some(&AttributeValue::from(*value)), "{key} of {}", span.name);
    }
}

#[test]
fn a_stage_has_its_waits_and_attempts_below_it() {
    let spans = sent(&flow_run());
    let parent =
        |span: &Span| spans.iter().find(|parent| Some(parent.span_id) == span.parent).map_or("", |parent| &parent.name);
    assert_eq!(
        spans.iter().map(|span| (parent(span), span.name.as_str())).collect::<Vec<_>>(),
        [
            ("", "stage:deploy"),
            ("stage:deploy", "wait:event"),
            ("stage:deploy", "wait:approval"),
            ("stage:deploy", "attempt:1"),
            ("attempt:1", "roll-out"),
            ("roll-out", "step:apply"),
            ("stage:deploy", "attempt:2"),
            ("attempt:2", "roll-out"),
            ("roll-out", "step:apply"),
        ]
    );
    assert_eq!([&spans[3].status, &spans[6].status], [&SpanStatus::Error("failure".into()), &SpanStatus::Ok]);
    assert_has(&spans[4], &[("cicd.pipeline.task.run.url.full", "https://ci.example.com/t")]);
    for span in &spans {
        assert_has(
            span,
            &[
                ("team", "shop"),
                ("platform.flow", "shop"),
                ("platform.stage", "deploy"),
                ("deployment.environment.name", "prod"),
            ],
        );
    }
    assert!(spans[1..].iter().all(|span| span.attribute("image").is_none()));
}

#[test]
fn a_stage_span_tells_what_started_and_allowed_it() {
    let stage = &sent(&flow_run())[0];
    assert_has(
        stage,
        &[
            ("cloudevents.event_id", "e1"),
            ("cloudevents.event_subject", "pkg:oci/a"),
            ("platform.approved_by", "release-manager"),
            ("platform.approval.0.time", "2026-03-10T09:00:10.5Z"),
            ("platform.approval.0.comment", "Checked"),
            ("platform.notes", "Results were dropped."),
            ("cicd.pipeline.run.url.full", "https://ci.example.com/r"),
            ("vcs.ref.head.type", "tag"),
            ("vcs.provider.name", "github"),
            ("image", "a:1"),
        ],
    );
    assert_eq!(stage.links, [TraceParent::parse(ELSEWHERE).unwrap()]);
}

#[test]
fn the_root_covers_its_stages_and_links_to_the_run_it_repeats() {
    let root = root_span(&flow_run()).unwrap();
    assert_eq!((root.name.as_str(), root.end.to_string()), ("Release", "2026-03-10T09:00:30Z".to_owned()));
    assert_eq!(sent(&flow_run())[0].parent, Some(root.span_id));
    assert_eq!(root.links, [TraceParent::parse(ELSEWHERE).unwrap()]);
    assert_has(&root, &[("image", "a:2"), ("cicd.pipeline.result", "success")]);
}

#[test]
fn a_foreign_root_is_sent_only_on_request() {
    let mut run = flow_run();
    run.spec.opening.as_mut().unwrap().foreign_root = true;
    assert_eq!(root_span(&run), None);
    run.spec.definition.tracing.send_root = true;
    assert!(root_span(&run).is_some());
}

#[test]
fn nothing_is_sent_before_it_ends_and_nothing_later_changes_it() {
    let (ended, mut run) = (flow_run(), flow_run());
    run.status = Some(Default::default());
    run.spec.events.push(Default::default());
    assert_eq!(root_span(&run), None);
    assert_eq!(stage_spans(&run, &ended.stages()[0]), sent(&ended));
    assert_eq!(stage_spans(&run, &StageStatus { phase: Phase::Running, ..ended.stages()[0].clone() }), []);
}

#[test]
fn a_skipped_stage_has_no_length_and_no_status() {
    let mut run = flow_run();
    *stage_mut(&mut run) =
        StageStatus { name: "deploy".into(), phase: Phase::Skipped, reason: "WhenFalse".into(), ..Default::default() };
    let [span] = &sent(&run)[..] else { panic!("expected one span") };
    assert_eq!((span.start, &span.status), (span.end, &SpanStatus::Unset));
    assert_has(span, &[("cicd.pipeline.result", "skip"), ("platform.reason", "WhenFalse")]);
}

#[test]
fn sampling_spares_failed_and_slow_stages() {
    for (ratio, slower_than, phase, count) in [
        (0.0, None, Phase::Succeeded, 1),
        (1.0, None, Phase::Succeeded, 9),
        (0.0, None, Phase::TimedOut, 9),
        (0.0, Some("29s"), Phase::Succeeded, 9),
        (0.0, Some("30s"), Phase::Succeeded, 1),
    ] {
        let mut run = flow_run();
        run.spec.definition.tracing.sampling =
            Some(Sampling { ratio, slower_than: slower_than.map(|text| text.parse().unwrap()) });
        stage_mut(&mut run).phase = phase;
        assert_eq!(sent(&run).len(), count, "{ratio} {slower_than:?} {phase}");
        assert_eq!(all_spans(&run, Time::default()).len(), 10);
    }
}

#[test]
fn the_ratio_holds_for_trace_ids_that_are_uuids() {
    let traces = (0..4_000).map(|n| ids::trace_of_chain(&ids::derived_chain_id(&[&n.to_string()])));
    assert!((900..1_100).contains(&traces.filter(|trace| is_sampled(*trace, 0.25)).count()));
}
