//! The variables that an expression sees.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use cel::{
    common::value::{CowVal, Val},
    context::VariableResolver,
};
use serde_json::Value;

use super::value;

/// Clones share their values.
#[derive(Clone, Debug, Default)]
pub struct Scope(BTreeMap<String, Arc<Variable>>);

#[derive(Debug)]
struct Variable {
    json: Value,
    /// Made on first use: most expressions read one variable.
    cel: OnceLock<Box<dyn Val>>,
}

impl Scope {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn set(&mut self, name: &str, value: Value) {
        self.0.insert(name.to_owned(), Arc::new(Variable { json: value, cel: OnceLock::new() }));
    }

    pub(super) fn get(&self, name: &str) -> Option<&Value> {
        self.0.get(name).map(|variable| &variable.json)
    }

    pub(super) fn names(&self) -> impl ExactSizeIterator<Item = &String> {
        self.0.keys()
    }
}

impl VariableResolver for Scope {
    fn resolve<'b>(&'b self, name: &str) -> Option<CowVal<'b, 'b>> {
        let variable = self.0.get(name)?;
        Some(CowVal::Borrowed(variable.cel.get_or_init(|| value::from_json(&variable.json)).as_ref()))
    }
}
