//! Keeps the pages' index current with one watch for each kind, however many tabs are open.

use std::{convert::Infallible, time::Duration};

use anyhow::{Context, anyhow};
use futures::{StreamExt, stream::BoxStream};
use kube::{
    api::DynamicObject,
    runtime::watcher::{self, Event},
};
use serde_json::Value;

use crate::{
    api::created,
    cli::{
        cluster::explain,
        trace::live::{Cluster, Kind, NO_ANSWER, PAGE, REQUEST_TIMEOUT, show_count},
    },
    model::time::Time,
    web::{Index, Mirror, Site},
};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);

type Changes = BoxStream<'static, watcher::Result<Event<DynamicObject>>>;

pub struct Follower<'a, T> {
    pub cluster: &'a Cluster,
    pub kind: Kind,
    pub site: &'a Site,
    pub mirror: fn(&mut Index) -> &mut Mirror<T>,
    pub read: fn(&Value) -> anyhow::Result<T>,
}

impl<T> Follower<'_, T> {
    /// Reads every object, page by page, and gives the changes that follow.
    pub async fn load(&self) -> anyhow::Result<Changes> {
        let config = watcher::Config::default().page_size(PAGE);
        let mut changes = watcher::watcher(self.cluster.api(self.kind).0, config).boxed();
        let (mut loaded, mut count) = (Mirror::default(), 0);
        let result = loop {
            match tokio::time::timeout(REQUEST_TIMEOUT, changes.next()).await.ok().flatten().context(NO_ANSWER) {
                Ok(Ok(Event::InitApply(object))) => {
                    loaded.put(key(&object), self.reduce(&object));
                    count += 1;
                    if count % PAGE as usize == 0 {
                        show_count(Some(count));
                    }
                }
                Ok(Ok(Event::InitDone)) => break Ok(changes),
                Ok(Ok(_)) => {}
                Ok(Err(error)) => break Err(self.explain(error)),
                Err(late) => break Err(late),
            }
        };
        show_count(None);
        result.inspect(|_| self.edit(|mirror| *mirror = loaded))
    }

    /// After an error it loads anew, since a watch that has recovered does not say so.
    pub async fn follow(&self, mut changes: Changes) -> Infallible {
        loop {
            while let Some(Ok(event)) = changes.next().await {
                match event {
                    Event::Apply(object) => self.edit(|mirror| mirror.put(key(&object), self.reduce(&object))),
                    Event::Delete(object) => self.edit(|mirror| mirror.remove(&key(&object))),
                    _ => break,
                }
            }
            let mut pause = FIRST_PAUSE;
            changes = loop {
                tokio::time::sleep(pause).await;
                match self.load().await {
                    Ok(changes) => break changes,
                    Err(error) => self.edit(|mirror| mirror.problem = Some(format!("{error:#}"))),
                }
                pause = (pause * 2).min(LONGEST_PAUSE);
            };
        }
    }

    fn edit(&self, change: impl FnOnce(&mut Mirror<T>)) {
        change((self.mirror)(&mut self.site.index.write()));
    }

    fn reduce(&self, object: &DynamicObject) -> Result<T, String> {
        let object = serde_json::to_value(object).map_err(|error| error.to_string())?;
        (self.read)(&object).map_err(|error| error.to_string())
    }

    fn explain(&self, error: watcher::Error) -> anyhow::Error {
        match error {
            watcher::Error::InitialListFailed(error) => explain(error, &self.cluster.api(self.kind).1),
            other => anyhow!(other),
        }
    }
}

fn key(object: &DynamicObject) -> (Time, String) {
    (created(&object.metadata), object.metadata.name.clone().unwrap_or_default())
}
