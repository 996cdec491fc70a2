//! Spans as the rows of a tree.

use std::collections::HashMap;

use super::screen::neutralise;
use crate::{
    model::{
        span::{AttributeValue, Span, SpanStatus},
        trace::SpanId,
    },
    render::spans::keys,
};

pub struct Row<'a> {
    pub span: &'a Span,
    /// The lines that lead to it.
    pub branch: String,
    /// The index of its parent's row.
    pub parent: Option<usize>,
}

/// Depth first from the first span, with siblings in order of time.
pub fn rows(spans: &[Span]) -> Vec<Row<'_>> {
    let mut children: HashMap<Option<SpanId>, Vec<&Span>> = HashMap::new();
    spans.iter().skip(1).for_each(|span| children.entry(span.parent).or_default().push(span));
    let mut rows = Vec::new();
    let root = spans.first().map(|span| (Row { span, branch: String::new(), parent: None }, String::new()));
    let mut open = Vec::from_iter(root);
    while let Some((row, trunk)) = open.pop() {
        let mut below = children.remove(&Some(row.span.span_id)).unwrap_or_default();
        // Stages stay in the Flow's order.
        if row.parent.is_some() {
            below.sort_by_key(|span| span.start);
        }
        for (from_last, span) in below.into_iter().rev().enumerate() {
            let (twig, bough) = if from_last == 0 { ("└ ", "  ") } else { ("├ ", "│ ") };
            open.push((
                Row { span, branch: format!("{trunk}{twig}"), parent: Some(rows.len()) },
                format!("{trunk}{bough}"),
            ));
        }
        rows.push(row);
    }
    rows
}

pub fn text<'a>(span: &'a Span, key: &str) -> Option<&'a str> {
    match span.attribute(key)? {
        AttributeValue::String(text) => Some(text),
        _ => None,
    }
}

impl Row<'_> {
    pub fn label(&self) -> String {
        let instance = text(self.span, keys::INSTANCE).map(|instance| format!(" [{instance}]")).unwrap_or_default();
        neutralise(&format!("{}{instance}", self.span.name))
    }

    pub fn result(&self) -> Option<&str> {
        text(self.span, keys::RESULT).or(text(self.span, keys::TASK_RESULT))
    }

    pub fn is_wait(&self) -> bool {
        self.span.name.starts_with("wait:") && self.span.attribute(keys::CRITICAL_PATH).is_none()
    }

    pub fn is_going(&self) -> bool {
        self.span.attribute(keys::STATE).is_some()
    }

    pub fn is_ignored(&self) -> bool {
        self.span.attribute(keys::FAILURE_IGNORED).is_some()
    }

    pub fn error(&self) -> Option<&str> {
        match &self.span.status {
            SpanStatus::Error(message) => Some(message),
            _ => None,
        }
    }
}

/// The row at `index`, then its ancestors.
pub fn lineage<'a, 's>(rows: &'a [Row<'s>], index: usize) -> impl Iterator<Item = &'a Row<'s>> {
    std::iter::successors(rows.get(index), |row| rows.get(row.parent?))
}
