//! Recorded runs of real Tekton, replayed through the operator.

use futures::{StreamExt, future::join_all};
use serde_json::{Value, json};
use testkit::*;

use crate::events::helpers::*;

/// Named as `trace -f` names a run of the pipeline `any`, so that even the spans' ids must agree.
const ANY: &str =
    "stages: [{name: any, trigger: {pipelineRun: {selector: {matchLabels: {tekton.dev/pipeline: any}}}}}]";

fn run_of_any(case: &str) -> Value {
    json!({
        "apiVersion": "tekton.dev/v1",
        "kind": "PipelineRun",
        "metadata": {"name": case, "labels": {"case": case}},
        "spec": {"pipelineRef": {"name": "any"}},
    })
}

/// The name and result of each task, attempt and step, from the table that was checked against the recordings.
fn expected_work(recording: &str) -> Vec<String> {
    let table = read("src/cli/trace/tests/recordings.txt");
    let lines = table.lines().skip_while(|line| *line != format!("== {recording}")).skip(2);
    let rows = lines.take_while(|line| !line.is_empty()).map(|line| line.split_whitespace().collect::<Vec<_>>());
    let mut work: Vec<_> =
        rows.filter(|row| !row[0].starts_with("wait:")).map(|row| format!("{} {}", row[0], row[3])).collect();
    work.sort();
    work
}

/// All that a span says. A live root also covers the operator's own delay, and is named after its FlowRun.
fn facts(span: &Span) -> Value {
    let detail = (!span.parent_id.is_empty()).then(|| json!([span.end.to_string(), span.message, span.attributes]));
    json!([span.name, span.span_id, span.parent_id, span.start.to_string(), span.status, detail])
}

#[tokio::test]
async fn every_recording_gives_the_same_spans_live_as_from_a_file() {
    let world = World::start("recordings").await;
    apply(&world, "any", ANY).await;
    // Any faster, and a first step would start in the same second as its task, as only one that never ran does.
    world.tekton.rule(|run| Some(Play::recording(name(run)).speed(Speed::Times(2.5))));
    let runs = join_all(recordings().iter().map(async |case| world.create(&run_of_any(case)).await)).await;
    let is_exported = |run: &Value| condition(run, "Exported")["status"] == "True";
    world.wait_all("FlowRun", |all| all.len() == 25 && all.iter().all(is_exported)).await;

    let objects =
        [world.list("PipelineRun").await, world.list("TaskRun").await, world.list("CustomRun").await].concat();
    let (scratch, mut differences) = (Scratch::default(), Vec::new());
    for run in &runs {
        let case = name(run);
        let family: Vec<_> = objects.iter().filter(|object| object["metadata"]["labels"]["case"] == case).collect();
        let file = scratch.write(case, json!(family).to_string()).display().to_string();
        let printed = world.flowtrace(&["trace", "-f", &file, "-o", "otlp"]).await.ok();
        let saved = Span::all_of(serde_json::from_str(&printed).unwrap());
        let live = world.collector.trace(&text(&run["metadata"]["uid"]).replace('-', ""));
        for (side, spans, others) in [("live", &live.0, &saved), ("file", &saved, &live.0)] {
            let alone = spans.iter().map(facts).filter(|span| others.iter().all(|other| facts(other) != *span));
            differences.extend(alone.map(|span| format!("{case}, {side}: {span}")));
        }
        let result =
            |span: &Span| Some(format!("{} {}", span.name, span.attributes["cicd.pipeline.task.run.result"].as_str()?));
        let mut work: Vec<_> = live.iter().filter_map(result).collect();
        work.sort();
        assert_eq!(work, expected_work(case), "{case}");
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[tokio::test]
async fn a_run_of_a_thousand_tasks_fits_and_says_what_was_dropped() {
    const TASKS: usize = 1000;
    let world = World::start("thousand").await;
    apply(&world, "any", ANY).await;
    world.tekton.on("any", Play::nothing());
    let run =
        world.create(&with(run_of_any("large"), json!({"metadata": {"labels": {"tekton.dev/pipeline": "any"}}}))).await;
    let (uid, began) = (&run["metadata"]["uid"], &run["metadata"]["creationTimestamp"]);
    let ended = json!({"exitCode": 0, "reason": "Completed", "startedAt": began, "finishedAt": began});
    let steps: Value = (0..6).map(|number| json!({"name": format!("step-{number}"), "terminated": ended})).collect();
    let finished_task = async |number| {
        let (task, task_run) = (format!("shard-{number}"), format!("large-shard-{number}"));
        let labels = json!({"tekton.dev/pipelineRun": "large", "tekton.dev/pipelineRunUID": uid, "tekton.dev/pipelineTask": task});
        let owner = json!({"apiVersion": "tekton.dev/v1", "kind": "PipelineRun", "name": "large", "uid": uid, "controller": true});
        let metadata = json!({"name": task_run, "labels": labels, "ownerReferences": [owner]});
        let created = world
            .create(&json!({"apiVersion": "tekton.dev/v1", "kind": "TaskRun", "metadata": metadata, "spec": {}}))
            .await;
        succeed(&world, &created, json!({"podName": format!("{task_run}-pod"), "steps": steps})).await;
        json!({"apiVersion": "tekton.dev/v1", "kind": "TaskRun", "name": task_run, "pipelineTaskName": task})
    };
    let children: Vec<Value> = futures::stream::iter(0..TASKS).map(finished_task).buffered(8).collect().await;
    succeed(&world, &run, json!({"childReferences": children})).await;

    let flow_run = world.exported(&world.flow_run_in("Succeeded").await).await;
    assert!(flow_run.to_string().len() <= 768 * 1024);
    let trace = world.collector.trace(text(&flow_run["status"]["traceId"]));
    let count = |prefix| trace.iter().filter(|span| span.name.starts_with(prefix)).count();
    let note = format!("Dropped {} of {} steps", 6 * TASKS - count("step:"), 6 * TASKS);
    assert_says(text(&trace.span("stage:any").attributes["platform.notes"]), &[&note]);
    assert_says(flow_run["status"].to_string(), &[&note]);
    assert_eq!(count("shard-"), TASKS);
    assert!(world.collector.requests().iter().all(|request| request.body.len() <= 1024 * 1024));
}
