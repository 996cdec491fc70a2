//! A flow run for a terminal: what failed, the waterfall, and the critical path.

mod bars;
mod path;
mod screen;
mod tree;

use std::collections::HashSet;

pub use screen::{Screen, neutralise};

use self::{
    bars::Chart,
    screen::{Ink, short},
    tree::{Row, lineage, text},
};
use crate::{
    analysis::critical_path,
    api::{FlowRun, Phase},
    model::{
        span::{AttributeValue, Span},
        time::Time,
    },
    render::spans::{self, keys},
};

/// How many failures stand above the waterfall.
const FAILURES: usize = 5;

pub fn draw(flow_run: &FlowRun, now: Time, screen: Screen) -> Vec<String> {
    let spans = spans::all_spans(flow_run, now);
    let (rows, path) = (tree::rows(&spans), critical_path::of_flow_run(flow_run, now));
    let mut chart_lines = Vec::new();
    if let Some(chart) = Chart::new(flow_run, &rows, &path, screen) {
        chart_lines.push(chart.axis());
        chart_lines.extend(rows.iter().enumerate().map(|(index, row)| chart.line(&rows, index, row)));
    }
    let notes = notes(&spans).iter().flat_map(|note| screen.paragraph(Ink::Yellow, 0, note)).collect();
    let sections =
        [heading(flow_run, &rows, screen), failures(&rows, screen), notes, chart_lines, path::table(&path, screen)];
    sections.into_iter().filter(|lines| !lines.is_empty()).collect::<Vec<_>>().join(&String::new())
}

/// The waterfall in at most `height` lines. The inside of what has ended gives way first.
pub fn draw_live(flow_run: &FlowRun, now: Time, screen: Screen, height: usize) -> Vec<String> {
    let spans = spans::all_spans(flow_run, now);
    let rows = tree::rows(&spans);
    let mut lines = heading(flow_run, &rows, screen);
    if let Some(chart) = Chart::new(flow_run, &rows, &critical_path::of_flow_run(flow_run, now), screen) {
        lines.extend([String::new(), chart.axis()]);
        let all_fit = lines.len() + rows.len() <= height;
        let is_current = |row: &Row| row.parent.and_then(|parent| rows.get(parent)).is_none_or(Row::is_going);
        let shown = rows.iter().enumerate().filter(|(_, row)| all_fit || is_current(row));
        lines.extend(shown.map(|(index, row)| chart.line(&rows, index, row)));
    }
    lines.truncate(height.max(1));
    lines
}

/// What the stages say is missing or was dropped.
pub fn notes(spans: &[Span]) -> Vec<String> {
    let noted = spans.iter().filter_map(|span| Some((&span.name, text(span, keys::NOTES)?)));
    noted.flat_map(|(name, notes)| notes.lines().map(move |note| format!("Note on {name}: {note}"))).collect()
}

fn heading(flow_run: &FlowRun, rows: &[Row], screen: Screen) -> Vec<String> {
    let unplanned = Default::default();
    let status = flow_run.status.as_ref().unwrap_or(&unplanned);
    let Some(root) = rows.first() else {
        let message =
            format!("{} is {}: its chain has not started.\n{}", flow_run.name(), status.phase, status.waiting_for);
        return screen.paragraph(Ink::Plain, 0, &message);
    };
    let verb = match status.phase {
        Phase::Succeeded => "succeeded in",
        Phase::Failed => "failed after",
        Phase::TimedOut => "timed out after",
        Phase::Cancelled | Phase::Skipped => "was cancelled after",
        Phase::Superseded => "was superseded after",
        Phase::Waiting => "is waiting, after",
        Phase::Pending | Phase::Running => "is still running, after",
    };
    let title = neutralise(&format!("{} {verb} {}", flow_run.name(), short(root.span.end.since(root.span.start))));
    let mut lines = screen.paragraph(Ink::Bold, 0, &title);

    let vcs = &status.vcs;
    let commit = vcs.revision.as_ref().map(|revision| revision.chars().take(7).collect());
    let pull_request = vcs.pull_request.as_ref().map(|number| format!("#{number}"));
    let change = [vcs.tag.clone().or(vcs.branch.clone()), commit, pull_request, vcs.title.clone()];
    lines.extend(screen.paragraph(
        Ink::Plain,
        0,
        &neutralise(&change.into_iter().flatten().collect::<Vec<_>>().join(" · ")),
    ));
    let started = root.span.start.0.strftime("%Y-%m-%d %H:%M:%S UTC");
    let facts = format!("started {started} · trace {}", root.span.trace_id);
    let facts = if facts.chars().count() > screen.width() { facts.replace(" · ", "\n") } else { facts };
    lines.extend(screen.paragraph(Ink::Dim, 0, &facts));
    lines.extend(screen.paragraph(Ink::Yellow, 0, text(root.span, keys::MESSAGE).unwrap_or(&status.waiting_for)));
    lines
}

/// The innermost spans whose failure counted: not ignored, and not made good by a retry.
fn failures(rows: &[Row], screen: Screen) -> Vec<String> {
    let superseded: HashSet<usize> = {
        let mut retried = HashSet::new();
        let attempts = rows.iter().enumerate().rev().filter(|(_, row)| row.span.name.starts_with("attempt:"));
        attempts.filter(|(_, row)| !retried.insert(row.parent)).map(|(index, _)| index).collect()
    };
    let mut counted = HashSet::from([0]);
    for (index, row) in rows.iter().enumerate() {
        let is_reached = row.parent.is_some_and(|parent| counted.contains(&parent));
        if is_reached && (row.error().is_some() || row.is_going()) && !row.is_ignored() && !superseded.contains(&index)
        {
            counted.insert(index);
        }
    }
    let failed = || rows.iter().enumerate().filter(|(index, row)| counted.contains(index) && row.error().is_some());
    let explained: HashSet<usize> = failed().filter_map(|(_, row)| row.parent).collect();
    let innermost: Vec<_> = failed().filter(|(index, _)| !explained.contains(index)).collect();

    let mut lines = Vec::new();
    for (index, row) in innermost.iter().take(FAILURES) {
        let mut names: Vec<String> =
            lineage(rows, *index).filter(|row| *index == 0 || row.parent.is_some()).map(Row::label).collect();
        names.reverse();
        let verb = match (row.result(), row.span.attribute(keys::EXIT_CODE)) {
            (Some("timeout"), _) => "timed out".to_owned(),
            (_, Some(AttributeValue::Int(code))) => format!("failed with exit code {code}"),
            _ => "failed".to_owned(),
        };
        lines.extend(screen.paragraph(Ink::Red, 0, &format!("✗ {} {verb}", names.join(" › "))));
        lines.extend(screen.paragraph(Ink::Plain, 2, row.error().unwrap_or_default()));
        let url = lineage(rows, *index).find_map(|row| text(row.span, "cicd.pipeline.task.run.url.full"));
        lines.extend(screen.paragraph(Ink::Dim, 2, url.unwrap_or_default()));
    }
    if innermost.len() > FAILURES {
        lines.extend(screen.paragraph(Ink::Red, 0, &format!("✗ and {} more", innermost.len() - FAILURES)));
    }
    lines
}
