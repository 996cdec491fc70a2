//! Ids, trace context, events and the timeline.
