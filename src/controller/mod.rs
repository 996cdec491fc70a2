//! Gather, plan, commit, act.
