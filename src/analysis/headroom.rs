//! How much sooner a whole could end if one of its parts took no time. Beyond that, something that
//! runs beside the part sets the length, so speeding the part up further gains nothing.

use std::collections::HashMap;

use super::period::Period;
use crate::{
    api::{FlowRun, Graph, Phase},
    model::{time::Time, timeline::Task},
};

pub struct Schedule<'a> {
    /// In order of time, which puts each after those that it waited for.
    parts: Vec<Part<'a>>,
}

struct Part<'a> {
    name: &'a str,
    period: Period,
    after: Vec<&'a str>,
    has_run: bool,
}

impl<'a> Schedule<'a> {
    pub fn of_stages(flow_run: &'a FlowRun, now: Time) -> Self {
        let stages = &flow_run.spec.definition.stages;
        let graph = Graph::of(&flow_run.spec.definition);
        let parts = flow_run.stages().iter().filter(|stage| !stage.was_carried_over()).filter_map(|stage| {
            let ancestors = graph.ancestors(stages.iter().position(|defined| defined.name == stage.name)?);
            Some(Part {
                name: &stage.name,
                period: Period::of_stage(stage, now).filter(|_| stage.phase != Phase::Skipped)?,
                after: ancestors.filter_map(|index| Some(stages.get(index)?.name.as_str())).collect(),
                has_run: true,
            })
        });
        Self::new(parts.collect())
    }

    /// The tasks of one pipeline. The instances of a matrix are one part.
    pub fn of_tasks(tasks: &[&'a Task], now: Time) -> Self {
        let mut parts: HashMap<&str, Part> = HashMap::new();
        for task in tasks {
            let period = Period::new(task.start(), task.end_or(now));
            let after = || match task.finally {
                true => tasks.iter().filter(|other| !other.finally).map(|other| other.name.as_str()).collect(),
                false => task.after.iter().map(String::as_str).collect(),
            };
            (parts.entry(&task.name).and_modify(|part| part.period = part.period.covering(period)))
                .or_insert_with(|| Part { name: &task.name, period, after: after(), has_run: !task.is_skipped() });
        }
        Self::new(parts.into_values().collect())
    }

    fn new(mut parts: Vec<Part<'a>>) -> Self {
        parts.sort_by_key(|part| (part.period.start, part.period.end, part.name));
        Self { parts }
    }

    /// In seconds. The schedule is played again, with each gap between parts as it was.
    pub fn headroom(&self, name: &str) -> f64 {
        let Some(origin) = self.parts.first().map(|part| part.period.start) else { return 0.0 };
        let offset = |time: Time| time.since(origin).0.as_secs_f64();
        let later = |a: (f64, f64), b: (f64, f64)| (a.0.max(b.0), a.1.max(b.1));
        // When each part ended, and when it would have.
        let mut ends: HashMap<&str, (f64, f64)> = HashMap::new();
        let mut last = (0.0, 0.0);
        for part in &self.parts {
            let ready = part.after.iter().filter_map(|name| ends.get(name).copied()).fold((0.0, 0.0), later);
            let (start, end) = (offset(part.period.start), offset(part.period.end));
            let own = (end, if part.name == name { start } else { end } - (ready.0 - ready.1));
            let own = if part.has_run { own } else { ready };
            ends.insert(part.name, own);
            last = later(last, own);
        }
        last.0 - last.1
    }
}
