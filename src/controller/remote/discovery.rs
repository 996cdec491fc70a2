//! Covers lost webhooks: asks the server of each trigger that has a token for its recent pipelines.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;

use super::reports::Fate;
use crate::{
    api::{self, Access},
    controller::{leader::Leader, rows::FlowRow},
    model::{limits, time::Time},
    plan::matching::Miss,
    providers::remote::RemoteError,
    store::{self, Key},
};

/// How many pipelines that no Flow has taken yet, and that have not ended, are looked at again.
const UNDECIDED: usize = 100;

/// The triggers that are being polled, each by a task of its own.
#[derive(Default)]
pub struct Scouts(Mutex<HashMap<Key, Vec<Access>>>);

fn polled(flow: &FlowRow) -> Vec<Access> {
    let observed = flow.flow.spec.stages.iter().filter(|stage| stage.is_observed() && flow.is_ready());
    observed.filter_map(|stage| stage.access()).collect()
}

impl Leader {
    pub(in crate::controller) fn send_scouts(self: &Arc<Self>, flow: &Key) {
        for access in self.shared.flows.get(flow).as_deref().map(polled).unwrap_or_default() {
            let mut scouts = self.scouts.0.lock();
            let sent = scouts.entry(flow.clone()).or_default();
            if !sent.contains(&access) {
                sent.push(access.clone());
                let scout =
                    Scout { leader: self.clone(), flow: flow.clone(), access, since: None, undecided: BTreeSet::new() };
                self.spawn_side_task(futures::FutureExt::map(
                    self.outbox.closing.clone().run_until_cancelled_owned(scout.run()),
                    drop,
                ));
            }
        }
    }
}

struct Scout {
    leader: Arc<Leader>,
    flow: Key,
    access: Access,
    /// When the last complete look began.
    since: Option<Time>,
    undecided: BTreeSet<String>,
}

impl Scout {
    async fn run(mut self) {
        while let Some(flow) = self.flow_or_resign() {
            let mut pause = self.leader.shared.config.poll_interval;
            if let Err(error) = Box::pin(self.look(flow)).await {
                if let RemoteError::Retry { after: Some(after), .. } = &error {
                    pause = pause.max(after.0.min(Duration::from_secs(3600)));
                }
                let miss = Miss::new(
                    "PollFailed",
                    format!("Lost webhooks of {} are not covered: {error}", self.access.project),
                );
                self.leader.shared.ignored.note_trouble(&self.flow, self.access.vendor.as_str(), miss);
            }
            tokio::time::sleep(pause).await;
        }
    }

    fn flow_or_resign(&self) -> Option<Arc<FlowRow>> {
        let mut scouts = self.leader.scouts.0.lock();
        let flow = self.leader.shared.flows.get(&self.flow).filter(|flow| polled(flow).contains(&self.access));
        if flow.is_none() {
            scouts.entry(self.flow.clone()).or_default().retain(|access| *access != self.access);
            scouts.retain(|_, sent| !sent.is_empty());
        }
        flow
    }

    async fn look(&mut self, flow: Arc<FlowRow>) -> Result<(), RemoteError> {
        let (shared, namespace, began) = (&self.leader.shared, &self.flow.namespace, store::now());
        let (project, turns) = (&self.access.project, self.leader.followers.turns(namespace));
        let _turn = turns.acquire().await;
        let client = shared.remote_client(namespace, &self.access).await?;
        let oldest = api::created(&flow.flow.metadata).max(began - limits::OPENER_AGE);
        let recent = client.recent(project, self.since.map_or(oldest, |since| since.max(oldest))).await?;
        let earlier: Vec<String> = self.undecided.iter().filter(|id| !recent.contains(id)).cloned().collect();
        for id in earlier.into_iter().chain(recent) {
            // The first look reaches back a day, most of which is known.
            let holder = shared.holder_of(namespace, &self.access.vendor.chain_of_pipeline(&self.access.url, &id));
            self.undecided.remove(&id);
            if holder.is_some() && self.since.is_none() {
                continue;
            }
            let report = match client.read(project, &id).await {
                Err(RemoteError::NotFound(_)) => continue,
                read => read?,
            };
            let fate = shared.take_report(&self.leader.cluster, namespace, std::slice::from_ref(&flow), &report).await;
            let fate = fate.map_err(|_| RemoteError::Retry {
                cause: "the API server cannot store a pipeline now".to_owned(),
                after: None,
            })?;
            let may_change = matches!(fate, Fate::Busy(_)) || fate == Fate::Passed && report.ending(true).is_none();
            if may_change && report.created >= Some(began - limits::OPENER_AGE) && self.undecided.len() < UNDECIDED {
                self.undecided.insert(id);
            }
        }
        self.since = Some(began);
        Ok(())
    }
}
