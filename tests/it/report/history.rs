//! A fortnight of a Flow, small enough to work out on paper. Times are in seconds.
//!
//! | Stage | Holds | Takes |
//! |---|---|---|
//! | build | fetch 10; then compile 5 + C beside lint 55; then package 10 | C + 25 |
//! | test | unit 35, after a failed attempt of 25 if it is retried | 35 or 60 |
//! | prod | approval A, queue 10, deploy 20 | A + 30 |
//! | rollback | deploy 20, if prod failed | 20 |
//!
//! The first 5 seconds of each attempt of a task are the wait for its pod.

use serde_json::{Value, json};

#[derive(Clone, Copy, PartialEq)]
pub enum Story {
    Passes,
    Retried,
    TestFails,
    RolledBack,
}
use Story::*;

/// C, A and what happens, for each day. Days 4 and 5 deliver the same commit.
const DAYS: [(i64, i64, Story); 14] = [
    (60, 100, Passes),
    (62, 200, Retried),
    (58, 100, Passes),
    (61, 300, Passes),
    (60, 0, TestFails),
    (59, 100, Passes),
    (60, 400, Retried),
    (100, 100, RolledBack),
    (100, 200, Passes),
    (104, 100, Retried),
    (98, 100, Passes),
    (102, 600, Passes),
    (100, 100, Passes),
    (96, 100, Passes),
];

pub const DAY: i64 = 86_400;

/// Seconds after 2026-03-01T09:00:00Z.
pub fn at(seconds: i64) -> String {
    jiff::Timestamp::from_second(1_772_355_600 + seconds).unwrap().to_string()
}

pub fn fortnight() -> Vec<Value> {
    (0..).zip(DAYS).map(|(day, (compile, approval, story))| flow_run(day, compile, approval, story)).collect()
}

pub fn flow_spec() -> Value {
    let run = json!({"pipelineRun": {"spec": {"pipelineRef": {"name": "deploy"}}}});
    json!({"stages": [
        {"name": "build", "trigger": {"pipelineRun": {"selector": {"matchLabels": {"app": "shop"}}}}},
        {"name": "test", "run": run},
        {"name": "prod", "environment": "prod", "run": run},
        {"name": "rollback", "environment": "prod", "runOn": "Failure", "run": run},
    ]})
}

/// A task whose attempts, each with its length and result, follow each other from `start`.
pub fn task(name: &str, after: &[&str], mut start: i64, attempts: &[(i64, &str)]) -> Value {
    let id = format!("{name}-{start}");
    let attempt = |&(length, result): &(i64, &str)| {
        let (code, message) = if result == "failure" { (1, "2 of 14 checks failed") } else { (0, "") };
        let (ready, end) = (at(start + 5), at(start + length));
        let step =
            json!({"name": "run", "start": ready, "end": end, "result": result, "exitCode": code, "message": message});
        let attempt = json!({"start": at(start), "end": end, "result": result, "wait": {"kind": "pod", "end": ready}, "steps": [step]});
        start += length;
        attempt
    };
    json!({"name": name, "id": id, "after": after, "attempts": attempts.iter().map(attempt).collect::<Vec<_>>()})
}

/// A stage that is ready at `start`, and whose run lasts from `run_start` to `end`.
pub fn stage(name: &str, [start, run_start, end]: [i64; 3], result: &str, tasks: Vec<Value>) -> Value {
    let attempt = json!({
        "number": 1, "pipelineRun": format!("{name}-{start}"), "result": result,
        "startTime": at(run_start), "completionTime": at(end), "timeline": {"tasks": tasks},
    });
    let phase = if result == "success" { "Succeeded" } else { "Failed" };
    json!({"name": name, "phase": phase, "startTime": at(start), "completionTime": at(end), "attempts": [attempt]})
}

pub fn flow_run(day: i64, compile: i64, approval: i64, story: Story) -> Value {
    let start = day * DAY;
    let built = start + compile + 25;
    let build = vec![
        task("fetch", &[], start, &[(10, "success")]),
        task("compile", &["fetch"], start + 10, &[(5 + compile, "success")]),
        task("lint", &["fetch"], start + 10, &[(55, "success")]),
        task("package", &["compile", "lint"], built - 10, &[(10, "success")]),
    ];
    let (unit, test_result): (&[_], _) = match story {
        Retried => (&[(25, "failure"), (35, "success")], "success"),
        TestFails => (&[(25, "failure")], "failure"),
        _ => (&[(35, "success")], "success"),
    };
    let mut end = built + unit.iter().map(|(length, _)| length).sum::<i64>();
    let mut stages = vec![
        stage("build", [start, start, built], "success", build),
        stage("test", [built, built, end], test_result, vec![task("unit", &[], built, unit)]),
    ];
    if story != TestFails {
        let (approved, result) = (end + approval, if story == RolledBack { "failure" } else { "success" });
        let deploy = task("deploy", &[], approved + 10, &[(20, result)]);
        let mut prod = stage("prod", [end, approved + 10, approved + 30], result, vec![deploy]);
        prod["waits"] = json!([
            {"kind": "approval", "startTime": at(end), "completionTime": at(approved)},
            {"kind": "queue", "startTime": at(approved), "completionTime": at(approved + 10)},
        ]);
        stages.push(prod);
        end = approved + 30;
    }
    if story == RolledBack {
        stages.push(stage(
            "rollback",
            [end, end, end + 20],
            "success",
            vec![task("deploy", &[], end, &[(20, "success")])],
        ));
        end += 20;
    }
    for name in ["prod", "rollback"].iter().skip(stages.len() - 2) {
        stages.push(json!({"name": name, "phase": "Skipped", "completionTime": at(end)}));
    }

    let commit = if story == TestFails { day + 1 } else { day };
    let (trace, name) = (format!("{:032x}", 0xf10e_0000 + day), format!("shop-{day:02}"));
    let opening = json!({"stage": "build", "time": at(start), "startTime": at(start), "traceparent": format!("00-{trace}-a7e3f2d8c1b5e9a2-01")});
    json!({
        "apiVersion": "flowtrace.dev/v1alpha1",
        "kind": "FlowRun",
        "metadata": {"name": name, "labels": {"flowtrace.dev/flow": "shop"}},
        "spec": {"formatVersion": 1, "flow": "shop", "chainId": format!("chain-{day}"), "definition": flow_spec(), "opening": opening},
        "status": {
            "phase": if matches!(story, Passes | Retried) { "Succeeded" } else { "Failed" },
            "traceId": trace, "startTime": at(start), "completionTime": at(end), "stages": stages,
            "vcs": {"revision": format!("c0ffe{commit:02}a9b"), "branch": "main", "title": format!("Change number {commit}")},
        },
    })
}

/// Stores flow runs as an operator would have.
pub async fn store(namespace: &testkit::Namespace, flow_runs: &[Value]) {
    for flow_run in flow_runs {
        namespace.create(flow_run).await;
        let status = format!("{}/status", testkit::name(flow_run));
        namespace.patch("FlowRun", &status, &json!({"status": flow_run["status"]})).await;
    }
}
