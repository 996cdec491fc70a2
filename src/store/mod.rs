//! The Kubernetes API: caches and writes.
