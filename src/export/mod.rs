//! Sends spans and events to the outside.
