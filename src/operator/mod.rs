//! Wires the operator together.
