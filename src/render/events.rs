//! The CDEvents of a flow run. They follow from stored facts alone, so a resend is identical.

use serde_json::Value;

use crate::{
    api::{EmittedEvent, FlowRun, Opening},
    model::event::Draft,
};

pub fn cdevent(run: &FlowRun, emitted: &EmittedEvent) -> Value {
    let opening = run.spec.opening.as_ref();
    Draft {
        version: run.spec.definition.events.spec_version,
        id: &emitted.id,
        source: &format!("/platform-cicd/{}/{}", run.namespace(), emitted.run),
        full_type: &emitted.event_type,
        time: emitted.time,
        chain_id: Some(&run.spec.chain_id),
        follows: &emitted.follows,
        ends_chain: emitted.last,
        subject_id: &emitted.subject_id,
        content: &emitted.content,
        custom_data: &emitted.custom_data,
        traceparent: opening.map(|opening| opening.traceparent.as_str()),
        flow_start_time: opening.map(Opening::start_time_text).as_deref(),
        hops: emitted.hops,
    }
    .to_json()
}

#[cfg(test)]
mod tests;
