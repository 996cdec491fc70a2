//! What a Flow's status says.

use std::collections::BTreeMap;

use super::matching::OTHER_TYPE;
use crate::{
    api::{self, FlowRun, FlowStatus, Graph, IgnoredEvent, LastSuccess, Phase, READY, RunOn, STALLED, Truth},
    model::{limits, time::Time},
};

/// `problems` are the messages of `validate`.
pub fn set_readiness(status: &mut FlowStatus, generation: i64, problems: &[String], suspended: bool, now: Time) {
    let conditions = &mut status.conditions;
    if problems.is_empty() {
        let (reason, message) = match suspended {
            true => ("Suspended", "Events and runs are stored, but no stage starts."),
            false => ("Valid", "The Flow is watching for its triggers."),
        };
        api::set_condition(conditions, READY, Truth::True, reason, message, now);
        conditions.retain(|condition| condition.kind != STALLED);
    } else {
        let message = problems.join("\n");
        api::set_condition(conditions, READY, Truth::False, "InvalidSpec", &message, now);
        api::set_condition(conditions, STALLED, Truth::True, "InvalidSpec", &message, now);
    }
    for condition in conditions {
        condition.observed_generation = Some(generation);
    }
    status.observed_generation = generation;
}

/// The stages that succeeded here, unless a rollback has taken that back or is about to.
pub fn successes(flow_run: &FlowRun) -> BTreeMap<String, LastSuccess> {
    let (flow, stages) = (&flow_run.spec.definition, flow_run.stages());
    let graph = Graph::of(flow);
    let rollbacks: Vec<usize> = (flow.stages.iter().zip(stages).enumerate())
        .filter(|(_, (stage, status))| {
            stage.run_on == RunOn::Failure && !matches!(status.phase, Phase::Pending | Phase::Skipped)
        })
        .map(|(index, _)| index)
        .collect();
    // A rollback takes back what was done in its own environment, or with none given, all before it.
    let is_taken_back = |index: usize| {
        let environment = |index: usize| flow.stages.get(index).and_then(|stage| stage.environment.as_ref());
        rollbacks.iter().any(|&rollback| {
            graph.is_ancestor(index, rollback)
                && environment(rollback).zip(environment(index)).is_none_or(|(one, other)| one == other)
        })
    };
    (stages.iter().enumerate())
        .filter(|(index, stage)| stage.phase == Phase::Succeeded && !stage.was_carried_over() && !is_taken_back(*index))
        .filter_map(|(_, stage)| {
            Some((
                stage.name.clone(),
                LastSuccess {
                    flow_run: flow_run.name().to_owned(),
                    chain_id: flow_run.spec.chain_id.clone(),
                    time: stage.completion_time?,
                    results: stage.results.clone(),
                    params: stage.params.clone(),
                    vcs: stage.vcs.clone(),
                },
            ))
        })
        .collect()
}

/// Keeps the later success of each stage. Tekton's times can tie, and then the newcomer wins.
pub fn merge_successes(known: &mut BTreeMap<String, LastSuccess>, more: BTreeMap<String, LastSuccess>) {
    for (stage, success) in more {
        if known.get(&stage).is_none_or(|known| known.time <= success.time) {
            known.insert(stage, success);
        }
    }
}

/// Adds a near miss, newest first. Of one kind only the newest few are kept, so that a flood of
/// one cannot push out the others.
pub fn add_ignored(ignored: &mut Vec<IgnoredEvent>, event: IgnoredEvent) {
    ignored.retain(|old| {
        (&old.id, &old.source, &old.event_type, &old.reason)
            != (&event.id, &event.source, &event.event_type, &event.reason)
    });
    let (reason, mut room) = (event.reason.clone(), if event.reason == OTHER_TYPE { 2 } else { 3 });
    ignored.insert(0, event);
    ignored.retain(|old| {
        room -= i32::from(old.reason == reason);
        old.reason != reason || room >= 0
    });
    ignored.truncate(limits::IGNORED_EVENTS);
}
