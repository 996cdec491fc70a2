//! The critical path as a table, with work apart from waiting.

use std::time::Duration as StdDuration;

use unicode_width::UnicodeWidthStr;

use super::screen::{Ink, Screen, fit, neutralise, short};
use crate::{
    analysis::critical_path::{Activity, Segment},
    model::time::Duration,
};

/// The indent before a name, and the time and share after it.
const MARGINS: usize = 2 + 13;

#[derive(Default)]
struct Line<'a> {
    label: String,
    /// In order of first appearance.
    parts: Vec<(Activity<'a>, StdDuration)>,
}

impl<'a> Line<'a> {
    fn add(&mut self, activity: Activity<'a>, time: StdDuration) {
        match self.parts.iter_mut().find(|(known, _)| *known == activity) {
            Some((_, sum)) => *sum = sum.saturating_add(time),
            None => self.parts.push((activity, time)),
        }
    }

    fn sum(&self, counts: impl Fn(Activity) -> bool) -> StdDuration {
        let counted = self.parts.iter().filter(|(activity, _)| counts(*activity));
        counted.fold(StdDuration::ZERO, |sum, (_, time)| sum.saturating_add(*time))
    }

    fn detail(&self) -> String {
        let part = |(activity, time): &(Activity, StdDuration)| match activity {
            Activity::Work => format!("{} work", short(Duration(*time))),
            Activity::Wait(kind) => format!("{} {} wait", short(Duration(*time)), neutralise(kind)),
            Activity::Handover => format!("{} handover", short(Duration(*time))),
        };
        self.parts.iter().filter(|(_, time)| !time.is_zero()).map(part).collect::<Vec<_>>().join(", ")
    }
}

pub fn table(path: &[Segment], screen: Screen) -> Vec<String> {
    let (mut lines, mut whole) = (Vec::<Line>::new(), Line::default());
    let mut handover = Line { label: "between them".to_owned(), ..Line::default() };
    for segment in path {
        let time = segment.period.duration().0;
        whole.add(segment.activity, time);
        if segment.activity == Activity::Handover {
            handover.add(segment.activity, time);
            continue;
        }
        let label = label(segment);
        if lines.last().is_none_or(|line| line.label != label) {
            lines.push(Line { label, ..Line::default() });
        }
        lines.last_mut().into_iter().for_each(|line| line.add(segment.activity, time));
    }
    lines.extend(Some(handover).filter(|handover| !handover.parts.is_empty()));
    let total = whole.sum(|_| true);
    if total.is_zero() {
        return Vec::new();
    }

    let work = whole.sum(|activity| activity == Activity::Work);
    let [total_text, work, waiting] = [total, work, total.saturating_sub(work)].map(|time| short(Duration(time)));
    let mut table = screen.paragraph(
        Ink::Bold,
        0,
        &format!("◆ Critical path: {total_text}, of which {work} work and {waiting} waiting"),
    );
    let room = screen.columns.map_or(usize::MAX, |columns| columns.saturating_sub(MARGINS));
    let name_columns = lines.iter().map(|line| line.label.width()).max().unwrap_or_default().min(room);
    for line in lines {
        let time = line.sum(|_| true);
        let share = time.div_duration_f64(total) * 100.0;
        let detail = format!("  {}", line.detail());
        let detail = if detail.width() <= room - name_columns { detail.trim_end() } else { "" };
        let name = fit(&line.label, name_columns);
        table.push(format!("  {name} {:>7} {share:>3.0}%{}", short(Duration(time)), screen.paint(Ink::Dim, detail)));
    }
    table
}

fn label(segment: &Segment) -> String {
    let stage = segment.stage.map_or("", |stage| &stage.name);
    neutralise(&match segment.task {
        Some(task) => {
            let instance = task.instance.as_ref().map(|instance| format!(" [{instance}]")).unwrap_or_default();
            format!("{stage} › {}{instance}", task.name)
        }
        None => stage.to_owned(),
    })
}
