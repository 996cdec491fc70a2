//! The statuses that Tekton writes when a run is cancelled.

use serde_json::{Value, json};

use super::clock::now;
use crate::{items, name, text};

pub(super) fn set_condition(status: &mut Value, value: &str, reason: &str, message: &str) {
    status["conditions"] = json!([{"type": "Succeeded", "status": value, "reason": reason, "message": message, "lastTransitionTime": now()}]);
}

pub(super) fn end(status: &mut Value, reason: &str, message: &str) {
    set_condition(status, "False", reason, message);
    if status["startTime"].is_null() {
        status["startTime"] = now().into();
    }
    status["completionTime"] = now().into();
}

pub(super) fn skip_unstarted_tasks(status: &mut Value) {
    let started =
        |task: &Value| items(&status["childReferences"]).iter().any(|child| child["pipelineTaskName"] == task["name"]);
    let skipped = items(&status["pipelineSpec"]["tasks"]).iter().filter(|task| !started(task));
    let skipped = skipped.map(|task| json!({"name": task["name"], "reason": "PipelineRun was gracefully cancelled"}));
    status["skippedTasks"] = skipped.collect();
}

pub(super) fn child(child: &mut Value) {
    let kind = text(&child["kind"]).to_owned();
    let cause = format!("{kind} cancelled as the PipelineRun it belongs to has been cancelled.");
    let message = format!("{kind} {:?} was cancelled", name(child));
    if kind == "PipelineRun" {
        child["spec"]["status"] = "Cancelled".into();
        return end(&mut child["status"], "Cancelled", &message);
    }
    child["spec"]["statusMessage"] = cause.as_str().into();
    if kind == "CustomRun" {
        // Its status is up to its own controller.
        child["spec"]["status"] = "RunCancelled".into();
        return;
    }
    child["spec"]["status"] = "TaskRunCancelled".into();
    let status = &mut child["status"];
    end(status, "TaskRunCancelled", &format!("{message}. {cause}"));
    if status["podName"].is_null() {
        // The schema requires the field.
        status["podName"] = "".into();
    }
    let (pod, task_start) = (text(&status["podName"]).to_owned(), status["startTime"].clone());
    let steps = status.get_mut("steps").and_then(Value::as_array_mut).into_iter().flatten();
    for step in steps.filter(|step| step["terminated"].is_null()) {
        // Tekton invents a start and an exit code, also for steps that never ran.
        step["terminated"] = json!({
            "exitCode": 1,
            "reason": "TaskRunCancelled",
            "message": format!("Step {} terminated as pod {pod} is terminated", text(&step["name"])),
            "startedAt": step["running"].get("startedAt").unwrap_or(&task_start),
            "finishedAt": now(),
        });
        step["terminationReason"] = "TaskRunCancelled".into();
        step.as_object_mut().unwrap().retain(|key, _| key != "running" && key != "waiting");
    }
}
