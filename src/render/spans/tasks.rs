//! A timeline's tasks, their attempts and their steps as spans.

use std::collections::{HashMap, HashSet};

use super::{
    Scope,
    attributes::{keys, set_some, set_work},
};
use crate::{
    analysis::{critical_path, period::Period},
    api::Attempt,
    model::{
        ids,
        span::Span,
        time::Time,
        timeline::{NESTING, Task, TaskAttempt},
        trace::SpanId,
    },
};

/// Adds the spans of a run's tasks under `parent`.
pub(super) fn append(scope: &Scope, parent: SpanId, attempt: &Attempt, now: Time, spans: &mut Vec<Span>) {
    let now = attempt.completion_time.unwrap_or(now);
    let critical = critical_path::task_ids(attempt, now);
    Tasks { scope, pipelines: attempt.timeline.by_parent(), critical, now, spans }.pipeline(None, parent, 0);
}

struct Tasks<'a> {
    scope: &'a Scope<'a>,
    pipelines: HashMap<Option<&'a str>, Vec<&'a Task>>,
    critical: HashSet<&'a str>,
    now: Time,
    spans: &'a mut Vec<Span>,
}

impl<'a> Tasks<'a> {
    fn pipeline(&mut self, id: Option<&'a str>, parent: SpanId, depth: usize) {
        for task in self.pipelines.remove(&id).unwrap_or_default() {
            let span = self.task_span(task, parent);
            self.with_children(span, |tasks, id| {
                tasks.attempts(task, id);
                if depth < NESTING {
                    tasks.pipeline(Some(&task.id), id, depth + 1);
                }
            });
        }
    }

    /// Adds `span` and then its children, and widens it to cover them.
    fn with_children(&mut self, span: Span, children: impl FnOnce(&mut Self, SpanId)) {
        let (index, id) = (self.spans.len(), span.span_id);
        self.spans.push(span);
        children(self, id);
        if let Some([own, below @ ..]) = self.spans.get_mut(index..) {
            for child in below {
                (own.start, own.end) = (own.start.min(child.start), own.end.max(child.end));
            }
        }
    }

    fn task_span(&self, task: &Task, parent: SpanId) -> Span {
        let period = Period::new(task.start(), task.end_or(self.now));
        let mut span = self.scope.span(ids::task_span_id(&task.id), Some(parent), &task.name, period, &task.attributes);
        set_task(&mut span, task);
        set_some(&mut span, "cicd.pipeline.task.run.url.full", task.url.as_deref());
        set_some(&mut span, "platform.run.name", task.run.as_deref());
        set_some(&mut span, keys::INSTANCE, task.instance.as_deref());
        if task.finally {
            span.set("platform.task.finally", true);
        }
        span.set(keys::CRITICAL_PATH, self.critical.contains(task.id.as_str()));
        if let Some(last) = task.attempts.last() {
            set_worker(&mut span, last);
            set_work(&mut span, &last.work);
        }
        span
    }

    fn attempts(&mut self, task: &Task, parent: SpanId) {
        if let [only] = task.attempts.as_slice() {
            return self.steps(task, only, parent);
        }
        for (attempt, number) in task.attempts.iter().zip(1..) {
            let name = format!("attempt:{number}");
            let mut span =
                self.scope.child(parent, &name, &name, Period::new(attempt.work.start, attempt.work.end_or(self.now)));
            set_task(&mut span, task);
            set_worker(&mut span, attempt);
            set_work(&mut span, &attempt.work);
            self.with_children(span, |tasks, id| tasks.steps(task, attempt, id));
        }
    }

    fn steps(&mut self, task: &Task, attempt: &TaskAttempt, parent: SpanId) {
        let ready = attempt.ready_time(self.now).filter(|ready| *ready > attempt.work.start);
        if let Some((wait, ready)) = attempt.wait.as_ref().zip(ready) {
            let mut span = self.scope.child(
                parent,
                "wait",
                &format!("wait:{}", wait.kind),
                Period::new(attempt.work.start, ready),
            );
            set_task(&mut span, task);
            set_worker(&mut span, attempt);
            if wait.end.is_none() && attempt.work.end.is_none() {
                span.set(keys::STATE, "pending");
            }
            self.spans.push(span);
        }
        for (index, step) in attempt.steps.iter().enumerate() {
            let period = Period::new(step.work.start, step.work.end_or(self.now));
            let mut span = self.scope.child(parent, &format!("step/{index}"), &format!("step:{}", step.name), period);
            set_task(&mut span, task);
            set_worker(&mut span, attempt);
            set_work(&mut span, &step.work);
            self.spans.push(span);
        }
    }
}

fn set_task(span: &mut Span, task: &Task) {
    span.set("cicd.pipeline.task.name", &task.name);
    span.set("cicd.pipeline.task.run.id", &task.id);
}

fn set_worker(span: &mut Span, attempt: &TaskAttempt) {
    attempt.attributes.iter().for_each(|(key, value)| span.set(key, value));
}
