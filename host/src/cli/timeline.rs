//! Draws a run's steps against time, for a terminal and as SVG.

use std::collections::HashSet;
use std::time::{Duration, UNIX_EPOCH};

use console::style;

use super::terminal::{self, xml};
use crate::events::Status;
use crate::runner::{Phase, RunRecord, StepRecord};

const BAR_COLUMNS: u64 = 40;

pub fn state_of(step: &StepRecord) -> &'static str {
    step.status.map_or(if step.started_ms.is_some() { "running" } else { "waiting" }, Status::name)
}

pub fn start_time(record: &RunRecord) -> String {
    // The formatter knows no year past 9999.
    let seconds = (record.started_at / 1000).min(253_402_300_799);
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(seconds)).to_string()
}

fn took(milliseconds: u64) -> String {
    terminal::duration(Duration::from_millis(milliseconds))
}

fn headline(record: &RunRecord) -> String {
    let verdict = match record.status {
        Phase::Running => "running for",
        Phase::Retrying => "failing, and trying again, for",
        Phase::Ok => "ok in",
        Phase::Failed => "failed after",
    };
    let plan = record.plan.as_ref().map(|plan| format!("{plan}, ")).unwrap_or_default();
    let boot = if record.is_of_this_boot() { "" } else { ", on an earlier boot" };
    format!("{verdict} {} ({plan}started {}{boot})", took(record.duration_ms), start_time(record))
}

/// In the order that they started, with the length of the time axis.
fn rows(record: &RunRecord) -> (Vec<(&str, &StepRecord)>, u64) {
    let mut rows: Vec<_> = record.steps.iter().map(|(name, step)| (name.as_str(), step)).collect();
    rows.sort_by_key(|(_, step)| step.started_ms.unwrap_or(u64::MAX));
    let end = rows.iter().filter_map(|(_, step)| Some(step.started_ms? + step.duration_ms)).max();
    (rows, end.unwrap_or(0).max(1))
}

/// What a step that did not succeed, or is still at work, has to say.
fn remarks(step: &StepRecord) -> impl Iterator<Item = String> {
    let last_time = if step.status.is_none() { "last time: " } else { "" };
    step.doing.iter().chain(&step.note).cloned().chain(step.error.as_ref().map(|error| format!("{last_time}{error}")))
}

pub fn text(record: &RunRecord) -> String {
    let (rows, span) = rows(record);
    let path = record.critical_path();
    let critical: HashSet<&str> = path.iter().copied().collect();
    let width = rows.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
    let mut lines = vec![style(terminal::harmless(&headline(record))).bold().to_string()];
    lines.extend(record.note.as_deref().map(terminal::indented));
    for (name, step) in &rows {
        let (time, bar) = step.started_ms.map_or_else(Default::default, |start| {
            let from = (start * BAR_COLUMNS / span).min(BAR_COLUMNS - 1);
            let length = ((start + step.duration_ms) * BAR_COLUMNS).div_ceil(span).saturating_sub(from).max(1);
            let block = if critical.contains(name) { "█" } else { "░" };
            (took(step.duration_ms), " ".repeat(from as usize) + &block.repeat(length as usize))
        });
        let state = style(format!("{:9}", state_of(step)));
        let state = if step.status.is_some_and(|status| !status.is_ok()) { state.red() } else { state };
        lines.push(format!("  {name:width$}  {state} {time:>8}  {bar}").trim_end().into());
    }
    lines.extend((!path.is_empty()).then(|| format!("critical path (█): {}", path.join(" → "))));
    for (name, step) in rows.iter().filter(|(_, step)| step.status != Some(Status::Blocked)) {
        lines.extend(remarks(step).map(|remark| format!("{name}: {}", terminal::indented(&remark))));
    }
    lines.extend(record.orphans.iter().map(|orphan| terminal::indented(&orphan.describe())));
    lines.join("\n")
}

/// One, two or five times a power of ten, for at most eight ticks.
fn tick_interval(span: u64) -> u64 {
    (0..19)
        .flat_map(|power| [1, 2, 5].map(|digit| digit * 10u64.pow(power)))
        .find(|tick| span / tick < 8)
        .unwrap_or(span)
}

pub fn svg(record: &RunRecord) -> String {
    const ROW: usize = 24;
    const TOP: usize = 76;
    const PLOT: f64 = 620.0;
    let (rows, span) = rows(record);
    let critical: HashSet<&str> = record.critical_path().into_iter().collect();
    let left = 32 + 8 * rows.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
    let x = |milliseconds: u64| left as f64 + PLOT * milliseconds as f64 / span as f64;
    let failures = rows.iter().filter(|(_, step)| step.status != Some(Status::Blocked));
    let failures = failures.flat_map(|(name, step)| remarks(step).map(move |remark| format!("{name}: {remark}")));
    let notes: Vec<String> = record.note.clone().into_iter().chain(failures).collect();
    let bottom = TOP + ROW * rows.len();
    let (width, height) = (left + PLOT as usize + 170, bottom + 44 + 20 * notes.len());
    let mut parts = vec![
        format!(
            r##"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-family="sans-serif" font-size="13" fill="#1f2328">"##
        ),
        r##"<rect width="100%" height="100%" fill="#fff"/>"##.into(),
        format!(r#"<text x="16" y="26" font-size="14" font-weight="bold">{}</text>"#, xml(&headline(record))),
    ];
    let legend = [("#0969da", "critical path"), ("#afb8c1", "other steps"), ("#cf222e", "failed")];
    for (index, (colour, meaning)) in legend.into_iter().enumerate() {
        let at = left + 130 * index;
        parts.push(format!(
            r#"<rect x="{at}" y="42" width="12" height="12" fill="{colour}"/><text x="{}" y="53">{meaning}</text>"#,
            at + 18
        ));
    }
    for tick in (0..=span).step_by(tick_interval(span) as usize) {
        let at = x(tick);
        parts.push(format!(r##"<path d="M{at:.1} {}V{bottom}" stroke="#e1e4e8"/>"##, TOP - 6));
        parts.push(format!(
            r##"<text x="{at:.1}" y="{}" text-anchor="middle" fill="#59636e">{}</text>"##,
            bottom + 16,
            took(tick)
        ));
    }
    for (index, (name, step)) in rows.iter().enumerate() {
        let (y, on_path) = (TOP + ROW * index, critical.contains(name));
        let weight = if on_path { "bold" } else { "normal" };
        parts.push(format!(
            r#"<text x="{}" y="{}" text-anchor="end" font-weight="{weight}">{}</text>"#,
            left - 10,
            y + 13,
            xml(name)
        ));
        let (mut end, mut label) = (x(0), state_of(step).to_owned());
        if let Some(start) = step.started_ms {
            let (colour, _) = legend[if step.status == Some(Status::Failed) { 2 } else { usize::from(!on_path) }];
            end = x(start + step.duration_ms).max(x(start) + 2.0);
            label = format!("{}, {label}", took(step.duration_ms));
            parts.push(format!(
                r#"<rect x="{:.1}" y="{y}" width="{:.1}" height="17" rx="2" fill="{colour}"/>"#,
                x(start),
                end - x(start)
            ));
        }
        parts.push(format!(r##"<text x="{:.1}" y="{}" fill="#59636e">{label}</text>"##, end + 6.0, y + 13));
    }
    for (index, note) in notes.iter().enumerate() {
        let line = console::truncate_str(note.lines().next().unwrap_or_default(), width / 7, "…");
        parts.push(format!(
            r#"<text x="16" y="{}">{}<title>{}</title></text>"#,
            bottom + 46 + 20 * index,
            xml(&line),
            xml(note)
        ));
    }
    parts.join("\n") + "\n</svg>\n"
}
