//! CEL expressions and templates.
