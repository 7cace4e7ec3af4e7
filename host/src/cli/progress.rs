//! Shows a run on stderr: live bars on a terminal, and timestamped lines elsewhere.

use std::collections::HashMap;
use std::io::IsTerminal;
use std::sync::Mutex;
use std::time::{Duration, Instant, SystemTime};

use console::{StyledObject, style};
use indicatif::{DecimalBytes, MultiProgress, ProgressBar, ProgressDrawTarget, ProgressStyle};

use super::bar_terminal::BarTerminal;
use super::{output, terminal};
use crate::events::{Event, Flow, Level, Observer, Status};

/// Without a terminal, a step that is still at work says so this often.
const PLAIN_PROGRESS_INTERVAL: Duration = Duration::from_secs(5);
/// More would scroll off the screen.
const MAX_BARS: usize = 20;
const MAX_FRAMES_PER_SECOND: u8 = 20;
const SPINNER_INTERVAL: Duration = Duration::from_millis(100);

pub struct Progress {
    /// `None` without a terminal.
    bars: Option<MultiProgress>,
    verbose: bool,
    name_width: usize,
    steps: Mutex<Steps>,
}

#[derive(Default)]
struct Steps {
    bars: HashMap<String, ProgressBar>,
    last_line: HashMap<String, Instant>,
    last_status: HashMap<String, Status>,
}

impl Progress {
    pub fn new<'a>(names: impl Iterator<Item = &'a str>, verbose: bool) -> Self {
        let live = std::io::stderr().is_terminal() && std::env::var_os("TERM").is_some_and(|term| term != "dumb");
        let name_width = names.map(str::len).max().unwrap_or(0);
        let target = || ProgressDrawTarget::term_like_with_hz(Box::new(BarTerminal::default()), MAX_FRAMES_PER_SECOND);
        Self {
            bars: live.then(|| MultiProgress::with_draw_target(target())),
            verbose,
            name_width,
            steps: Mutex::default(),
        }
    }

    fn line(&self, mark: StyledObject<&str>, step: &str, text: &str) {
        let text = terminal::indented(text);
        match &self.bars {
            Some(bars) => {
                let name = style(format!("{step:0$}", self.name_width)).for_stderr().bold();
                bars.suspend(|| terminal::note(&format!("{} {name}  {text}", mark.for_stderr())));
            }
            None => terminal::note(&format!("{} {step}: {text}", humantime::format_rfc3339_millis(SystemTime::now()))),
        }
    }

    fn start(&self, steps: &mut Steps, step: &str, again: bool) {
        steps.last_line.insert(step.into(), Instant::now());
        match &self.bars {
            Some(bars) if steps.bars.len() < MAX_BARS => {
                let bar = ProgressBar::new_spinner().with_style(look(""));
                let bar = bars.add(bar.with_prefix(format!("{step:0$}", self.name_width)));
                tokio::spawn(animate_spinner(bar.clone()));
                steps.bars.insert(step.into(), bar);
            }
            None if !again || self.verbose => self.line(style(""), step, "started"),
            _ => {}
        }
    }

    fn transfer(&self, steps: &mut Steps, step: &str, flow: Option<Flow>) {
        match (steps.bars.get(step), flow) {
            (Some(bar), Some(flow)) => {
                let gauge = if flow.total.is_some() { "{bar:16.cyan/dim} " } else { "" };
                bar.set_style(look(&format!("{gauge}{}  ", figures(flow))));
                bar.update(|state| {
                    state.set_len(flow.total.unwrap_or_default());
                    state.set_pos(flow.received);
                });
            }
            (Some(bar), None) => bar.set_style(look("")),
            (None, Some(flow)) => self.progress(steps, step, &format!("downloaded {}", figures(flow))),
            (None, None) => {}
        }
    }

    fn progress(&self, steps: &mut Steps, step: &str, text: &str) {
        if let Some(bar) = steps.bars.get(step) {
            bar.set_message(terminal::harmless(text.lines().next().unwrap_or_default()));
        } else if let Some(last) =
            steps.last_line.get_mut(step).filter(|last| last.elapsed() >= PLAIN_PROGRESS_INTERVAL)
        {
            *last = Instant::now();
            self.line(style(" "), step, text);
        }
    }
}

async fn animate_spinner(bar: ProgressBar) {
    while !bar.is_finished() {
        // Frames would fill the queue while the terminal is paused.
        if !output::is_stderr_busy() {
            bar.tick();
        }
        tokio::time::sleep(SPINNER_INTERVAL).await;
    }
}

/// `transfer` stands between the time and the step's own words.
fn look(transfer: &str) -> ProgressStyle {
    let template = format!("{{spinner:.cyan}} {{prefix:.bold}}  {{elapsed:.dim}} {transfer}{{wide_msg}}");
    ProgressStyle::with_template(&template).expect("the template is valid").progress_chars("━╸─")
}

fn figures(Flow { received, total, rate }: Flow) -> String {
    let of = total.map(|total| format!(" of {}", DecimalBytes(total))).unwrap_or_default();
    let seconds = total.and_then(|total| total.saturating_sub(received).checked_div(rate));
    let left =
        seconds.map(|seconds| format!(", {} left", humantime::format_duration(Duration::from_secs(seconds + 1))));
    format!("{}{of}, {}/s{}", DecimalBytes(received), DecimalBytes(rate), left.unwrap_or_default())
}

impl Observer for Progress {
    fn conclude(&self, verdict: &str) {
        terminal::note(&terminal::harmless(verdict));
    }

    fn observe(&self, step: &str, event: Event<'_>) {
        let steps = &mut *self.steps.lock().unwrap();
        match event {
            Event::Started { again } => self.start(steps, step, again),
            Event::Progress(text) => self.progress(steps, step, text),
            Event::Transfer(flow) => self.transfer(steps, step, flow),
            Event::Log(Level::Debug, _) if !self.verbose => {}
            Event::Log(Level::Warning, text) => self.line(style("!").yellow(), step, &format!("warning: {text}")),
            Event::Log(_, text) => self.line(style(" "), step, text),
            Event::Ended { status, detail, took, again } => {
                if let Some((bar, bars)) = steps.bars.remove(step).zip(self.bars.as_ref()) {
                    bar.finish_and_clear();
                    bars.remove(&bar);
                }
                // A loop's changes have had their lines. It says more only on failing, and on recovering.
                let was_ok = steps.last_status.insert(step.into(), status).is_some_and(Status::is_ok);
                if again && was_ok && status.is_ok() && !self.verbose {
                    return;
                }
                let mark = match status {
                    Status::Changed => style("✓").green(),
                    Status::Unchanged => style("✓").dim(),
                    Status::Skipped => style("-").dim(),
                    Status::Unknown => style("?").cyan(),
                    Status::Failed => style("✗").red(),
                    Status::Blocked => style("✗").yellow(),
                };
                let text = match detail {
                    Some(detail) => format!("{}: {detail}", status.name()),
                    None => format!("{} in {}", status.name(), terminal::duration(took)),
                };
                self.line(mark, step, &text);
            }
        }
    }
}
