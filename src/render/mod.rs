//! A FlowRun as spans and events.
