//! Takes events from the outside.
