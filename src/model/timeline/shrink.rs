//! Fits a timeline into the room that its FlowRun has left.

use std::collections::{HashMap, HashSet};

use super::{Task, Timeline};
use crate::model::{text::stored_size, time::Time};

/// Kept free for the note that says what went.
const NOTE_BYTES: usize = 160;

impl Timeline {
    /// Drops steps and then tasks, the least telling first, until the timeline takes at most
    /// `bytes` to store. The note that says so is kept even where it does not fit.
    pub fn shrink_to(&mut self, bytes: usize) {
        let size = stored_size(self);
        if size <= bytes {
            return;
        }
        let mut excess = size.saturating_add(NOTE_BYTES) - bytes;
        let (order, task_count, step_count) = (self.least_telling_first(), self.tasks.len(), self.step_count());
        for &index in &order {
            let Some(task) = self.tasks.get_mut(index).filter(|_| excess > 0) else { break };
            let before = stored_size(task);
            task.attempts.iter_mut().for_each(|attempt| attempt.steps = Vec::new());
            excess = excess.saturating_sub(before.saturating_sub(stored_size(task)));
        }
        for &index in &order {
            let Some(task) = self.tasks.get_mut(index).filter(|_| excess > 0) else { break };
            excess = excess.saturating_sub(stored_size(task));
            task.attempts.clear();
        }
        self.tasks.retain(|task| !task.attempts.is_empty());

        let dropped = [(step_count, self.step_count(), "steps"), (task_count, self.tasks.len(), "tasks")];
        let dropped: Vec<String> = (dropped.into_iter().filter(|(had, kept, _)| kept < had))
            .map(|(had, kept, what)| format!("{} of {had} {what}", had - kept))
            .collect();
        if !dropped.is_empty() {
            self.notes.push(format!("Dropped {} to keep the FlowRun within its size limit.", dropped.join(" and ")));
        }
    }

    fn step_count(&self) -> usize {
        self.tasks.iter().flat_map(|task| &task.attempts).map(|attempt| attempt.steps.len()).sum()
    }

    /// Short successes go first, then what others waited for, then failures. A nested pipeline
    /// outlasts its tasks.
    fn least_telling_first(&self) -> Vec<usize> {
        let end = |task: &Task| task.end_or(Time::default());
        let parents: HashSet<&str> = self.tasks.iter().filter_map(|task| task.parent.as_deref()).collect();
        let mut last_of_name = HashMap::new();
        for (index, task) in self.tasks.iter().enumerate() {
            let last = last_of_name.entry((&task.parent, &task.name)).or_insert((end(task), index));
            *last = (end(task), index).max(*last);
        }
        let awaited: HashSet<usize> = last_of_name.into_values().map(|(_, index)| index).collect();
        let mut ranked: Vec<_> = (self.tasks.iter().enumerate())
            .map(|(index, task)| {
                // A parent stands before its children, so the later of two parents goes first.
                let as_parent = parents.contains(task.id.as_str()).then_some(std::cmp::Reverse(index));
                let has_failed = task.attempts.iter().any(|attempt| attempt.work.has_failed());
                ((as_parent, has_failed, awaited.contains(&index), end(task).since(task.start())), index)
            })
            .collect();
        ranked.sort_unstable();
        ranked.into_iter().map(|(_, index)| index).collect()
    }
}
