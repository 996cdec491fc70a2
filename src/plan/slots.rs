//! Concurrency groups: who gets a slot, who waits and who gives way.

use std::ops::ControlFlow::{Break, Continue};

use super::{
    FlowState, Prerequisite,
    gates::{Gate, Held, waits},
    pass::{Ending, Pass},
    scope::render_text,
};
use crate::{
    api::{Concurrency, FlowRun, FlowSlotSpec, Holder, Phase, Policy, Queueing, Seniority, WaitKind, slot_name},
    model::text,
};

/// Only the front of a queue is told who holds the slot, so that a handover costs few writes.
pub const FRONT_OF_QUEUE: usize = 20;

/// A concurrency group as it stands.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SlotView {
    pub claim: Option<FlowSlotSpec>,
    /// Whether the last claimant, or a run of its, is still going.
    pub is_held: bool,
    /// Those who wait, oldest first.
    pub waiting: Vec<Contender>,
}

impl SlotView {
    pub fn is_far_back(&self, flow_run: &str) -> bool {
        self.waiting.iter().skip(FRONT_OF_QUEUE + 1).any(|contender| contender.seniority.flow_run == flow_run)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Contender {
    pub seniority: Seniority,
    pub stage: Option<String>,
    pub policy: Policy,
}

pub fn seniority(flow_run: &FlowRun) -> Option<Seniority> {
    let opening = flow_run.spec.opening.as_ref()?;
    Some(Seniority { start_time: opening.start_time, opened_time: opening.time, flow_run: flow_run.name().to_owned() })
}

enum Turn {
    Mine,
    Wait(String),
    Lost(Ending),
}

impl<'a> Pass<'a> {
    /// Queues the whole flow run. Runs that others start are followed meanwhile.
    pub(super) fn queue_flow(&mut self) {
        let Some(concurrency) = &self.flow.concurrency else { return };
        if self.status.stopping.is_some() {
            return;
        }
        if self.status.concurrency.is_none() {
            let entry = self.flow_run.spec.opening.as_ref().map(|opening| &opening.stage);
            let entry = self.flow.stages.iter().position(|stage| Some(&stage.name) == entry).unwrap_or(0);
            match self.join(entry, concurrency, &self.flow_run.spec.flow) {
                Ok(queueing) => self.status.concurrency = Some(queueing),
                Err(ending) => return self.stop(ending),
            }
        }
        let Some(mut queueing) = self.status.concurrency.clone() else { return };
        if queueing.acquired_time.is_some() {
            if let Some(ending) = self.superseded_as_holder(&queueing, false) {
                self.stop(ending);
            }
        } else if self.snapshot.flow == FlowState::Active {
            match self.take_turn(&queueing, None) {
                Turn::Mine => queueing.acquired_time = Some(self.now),
                Turn::Wait(message) => self.queued = Some(message),
                Turn::Lost(ending) => self.stop(ending),
            }
            self.status.concurrency = Some(queueing);
        }
    }

    pub(super) fn await_slots(&mut self, index: usize) -> Gate {
        let turn = match self.queued.clone() {
            Some(message) => Turn::Wait(message),
            None => self.queue_stage(index),
        };
        match turn {
            Turn::Mine => {
                self.close_wait(index, WaitKind::Queue, self.now);
                Continue(())
            }
            Turn::Wait(message) => {
                self.open_wait(index, WaitKind::Queue);
                waits("Queued", message)
            }
            Turn::Lost(ending) => Break(Held::Ends(ending)),
        }
    }

    fn queue_stage(&mut self, index: usize) -> Turn {
        let stage = self.definition(index);
        let Some(concurrency) = &stage.concurrency else { return Turn::Mine };
        // Another service's newer delivery must not supersede this one, so only a named group is shared.
        let default_group =
            format!("{}/{}", self.flow_run.spec.flow, stage.environment.as_ref().unwrap_or(&stage.name));
        let joined =
            self.stage(index).concurrency.clone().map_or_else(|| self.join(index, concurrency, &default_group), Ok);
        let mut queueing = match joined {
            Ok(queueing) if queueing.acquired_time.is_some() => return Turn::Mine,
            Ok(queueing) => queueing,
            Err(ending) => return Turn::Lost(ending),
        };
        let turn = self.take_turn(&queueing, Some(&stage.name));
        queueing.acquired_time = matches!(turn, Turn::Mine).then_some(self.now);
        self.stage_mut(index).concurrency = Some(queueing);
        turn
    }

    fn join(&self, index: usize, concurrency: &Concurrency, default_group: &str) -> Result<Queueing, Ending> {
        let group = match &concurrency.group {
            Some(source) => render_text(source, &self.scope(Some(index)))
                .map_err(|problem| self.fault(index, "TemplateFailed", format!("concurrency.group: {problem}")))?,
            None => default_group.to_owned(),
        };
        Ok(Queueing { group: text::clip(&group, 253), policy: concurrency.policy, acquired_time: None })
    }

    fn view(&mut self, name: &str) -> Option<&'a SlotView> {
        let view = self.snapshot.slots.get(name);
        if view.is_none() {
            self.require(Prerequisite::ReadSlot(name.to_owned()));
        }
        view
    }

    fn take_turn(&mut self, queueing: &Queueing, stage: Option<&str>) -> Turn {
        let (group, name) = (text::quoted(&queueing.group), slot_name(&queueing.group, stage.is_some()));
        let (Some(view), Some(mine)) = (self.view(&name), seniority(self.flow_run)) else {
            return Turn::Wait(String::new());
        };
        let me = Holder {
            flow_run: mine.flow_run.clone(),
            uid: self.flow_run.uid().to_owned(),
            stage: stage.map(str::to_owned),
        };
        let claim = view.claim.as_ref();
        if claim.is_some_and(|claim| claim.holder == me) {
            return Turn::Mine;
        }
        let rerun_of = self.flow_run.spec.rerun_of.as_ref();
        if let Some(newer) = claim.map(|claim| &claim.newest).filter(|newest| rerun_of.is_none() && **newest > mine) {
            let message = format!(
                "The newer FlowRun {} has already passed group {group}. A rerun may still go over it.",
                newer.flow_run
            );
            return Turn::Lost(Ending::new(Phase::Superseded, "NewerRunPassed", message));
        }
        let others = || view.waiting.iter().filter(|other| other.seniority.flow_run != mine.flow_run);
        if let Some(newer) =
            others().next_back().filter(|other| queueing.policy != Policy::Queue && other.seniority > mine)
        {
            let message = format!("The newer FlowRun {} took its place in group {group}.", newer.seniority.flow_run);
            return Turn::Lost(Ending::new(Phase::Superseded, "NewerRunWaiting", message));
        }
        // Under the other policies those ahead give way, and nobody needs to wait for that.
        let mut ahead = others().filter(|other| other.seniority < mine && other.policy == Policy::Queue);
        if ahead.clone().count() >= FRONT_OF_QUEUE {
            return Turn::Wait(format!(
                "Queued in group {group} behind {FRONT_OF_QUEUE} or more flow runs. `kubectl get flowslots` shows the holder."
            ));
        }
        if let Some(claim) = claim.filter(|_| view.is_held) {
            return Turn::Wait(format!("Queued in group {group}, which FlowRun {} holds.", claim.holder.flow_run));
        }
        if let Some(next) = ahead.next() {
            return Turn::Wait(format!("Queued in group {group}, which FlowRun {} holds.", next.seniority.flow_run));
        }
        // A rerun delivers something old, which must not lock out the newer flow runs on their way.
        let age =
            Seniority { start_time: rerun_of.map_or(mine.start_time, |earlier| earlier.original_start_time), ..mine };
        let newest = claim.map_or(age.clone(), |claim| claim.newest.clone().max(age));
        let claim = FlowSlotSpec { group: queueing.group.clone(), holder: me, claim_time: self.now, newest };
        self.require(Prerequisite::ClaimSlot { name, claim });
        Turn::Wait(String::new())
    }

    /// Why a stage that holds its slot must give way.
    pub(super) fn displaced(&mut self, index: usize) -> Option<Ending> {
        let queueing = self.stage(index).concurrency.clone().filter(|queueing| queueing.acquired_time.is_some())?;
        self.superseded_as_holder(&queueing, true)
    }

    fn superseded_as_holder(&mut self, queueing: &Queueing, of_stages: bool) -> Option<Ending> {
        let (view, mine) = (self.view(&slot_name(&queueing.group, of_stages))?, seniority(self.flow_run)?);
        let newer = view.waiting.iter().rfind(|other| other.policy == Policy::Supersede && other.seniority > mine)?;
        let (name, group) = (&newer.seniority.flow_run, text::quoted(&queueing.group));
        Some(Ending::new(
            Phase::Superseded,
            "NewerRunWaiting",
            format!("The newer FlowRun {name} supersedes it in group {group}."),
        ))
    }
}
