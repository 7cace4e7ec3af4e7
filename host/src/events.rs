//! What a run tells its watchers, and the log through which one step tells it.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::secrets::{Secrets, StepSecrets, Trust};
pub use crate::wit::step::Level;

/// The most that a step may log in one round. The host's report of its effects has a separate allowance of this size.
const MAX_LOG_BYTES: usize = 1 << 20;
const MAX_MARKED_BYTES: usize = 4 << 20;
const MAX_MESSAGE_BYTES: usize = 16 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Changed,
    Unchanged,
    Skipped,
    Failed,
    Blocked,
    /// In a dry run: it needs the result of something that was not done.
    Unknown,
}

impl Status {
    pub const ALL: [Self; 6] =
        [Self::Changed, Self::Unchanged, Self::Skipped, Self::Unknown, Self::Failed, Self::Blocked];

    /// Whether the steps that need this one may run.
    pub fn is_ok(self) -> bool {
        !matches!(self, Self::Failed | Self::Blocked)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Changed => "changed",
            Self::Unchanged => "unchanged",
            Self::Skipped => "skipped",
            Self::Failed => "failed",
            Self::Blocked => "blocked",
            Self::Unknown => "unknown",
        }
    }
}

/// How far a download has got.
#[derive(Clone, Copy)]
pub struct Flow {
    pub received: u64,
    pub total: Option<u64>,
    /// In bytes a second.
    pub rate: u64,
}

/// For people.
pub fn duration(took: Duration) -> String {
    match took.as_millis() {
        milliseconds @ ..1000 => format!("{milliseconds} ms"),
        _ => format!("{:.1} s", took.as_secs_f64()),
    }
}

/// All text is masked already. `again` marks a later round under `--watch`.
pub enum Event<'a> {
    Started {
        again: bool,
    },
    Log(Level, &'a str),
    Progress(&'a str),
    /// `None` when no bytes are on their way any more.
    Transfer(Option<Flow>),
    Ended {
        status: Status,
        detail: Option<&'a str>,
        took: Duration,
        again: bool,
    },
}

pub trait Observer: Send + Sync {
    fn observe(&self, step: &str, event: Event<'_>);

    /// The verdict of a run that goes on after it.
    fn conclude(&self, _verdict: &str) {}
}

/// For calls whose logs are of no interest.
pub struct Silence;

impl Observer for Silence {
    fn observe(&self, _: &str, _: Event<'_>) {}
}

/// One round of one step, as its watchers see it.
pub struct StepLog {
    pub step: String,
    pub secrets: Arc<StepSecrets>,
    observer: Arc<dyn Observer>,
    /// As many as the log has room for.
    changes: Mutex<Vec<String>>,
    logged_bytes: AtomicUsize,
    effect_bytes: AtomicUsize,
    marked_bytes: AtomicUsize,
    progress: Mutex<String>,
}

impl StepLog {
    pub fn new(step: &str, secrets: Arc<Secrets>, observer: Arc<dyn Observer>) -> Self {
        let (changes, logged_bytes, effect_bytes, marked_bytes, progress) = Default::default();
        let secrets = secrets.for_step(step);
        Self { step: step.into(), secrets, observer, changes, logged_bytes, effect_bytes, marked_bytes, progress }
    }

    pub fn emit(&self, event: Event<'_>) {
        self.observer.observe(&self.step, event);
    }

    pub fn log(&self, level: Level, text: &str) {
        if self.logged_bytes.load(Relaxed) < MAX_LOG_BYTES {
            self.emit_line(level, &self.presentable(text), &self.logged_bytes);
        }
    }

    fn emit_line(&self, level: Level, text: &str, used_bytes: &AtomicUsize) {
        self.emit(Event::Log(level, text));
        // A line costs something even when it is empty.
        let cost = text.len() + 16;
        if used_bytes.fetch_add(cost, Relaxed) + cost >= MAX_LOG_BYTES {
            self.emit(Event::Log(Level::Warning, "the step has logged 1 MiB, the limit: the rest is dropped"));
        }
    }

    pub fn mark_secret(&self, text: &str) {
        if self.may_mark(text) {
            self.secrets.add(text);
        }
    }

    pub fn mark_secret_whole(&self, text: &str) {
        if self.may_mark(text) {
            self.secrets.add_whole(text);
        }
    }

    /// Bounded, so that a plugin cannot fill the host's memory with secrets.
    fn may_mark(&self, text: &str) -> bool {
        self.marked_bytes.fetch_add(text.len().max(1024), Relaxed) < MAX_MARKED_BYTES
    }

    /// Whether it marked more than could be masked. Then nothing more that it says is shown.
    pub fn marked_too_much(&self) -> bool {
        self.marked_bytes.load(Relaxed) >= MAX_MARKED_BYTES
    }

    pub fn warn(&self, text: &str) {
        self.log(Level::Warning, text);
    }

    /// Logs a change that the host made for the step, which makes the step `changed`. An external plugin can hide it
    /// neither by marking secrets nor by filling its log.
    pub fn changed(&self, text: &str) {
        self.changed_at(Level::Info, text);
    }

    pub fn changed_at(&self, level: Level, text: &str) {
        if let Some(text) = self.log_effect(level, text) {
            self.changes.lock().unwrap().push(text);
        }
    }

    /// Logs the host's description of an effect. Returns it as logged, or `None` past the limit.
    pub fn log_effect(&self, level: Level, text: &str) -> Option<String> {
        if self.effect_bytes.load(Relaxed) >= MAX_LOG_BYTES {
            return None;
        }
        let text = match self.marked_too_much() && self.secrets.trust != Trust::External {
            true => self.presentable(text),
            false => truncate_message(self.secrets.mask_effect(text)),
        };
        self.emit_line(level, &text, &self.effect_bytes);
        Some(text)
    }

    /// Logs a change that the plugin itself reports, which makes the step `changed`.
    pub fn log_plugin_change(&self, level: Level, text: &str) {
        let mut changes = self.changes.lock().unwrap();
        if changes.is_empty() || self.logged_bytes.load(Relaxed) < MAX_LOG_BYTES {
            changes.push(self.presentable(text));
        }
        self.log(level, text);
    }

    pub fn has_changed(&self) -> bool {
        !self.changes.lock().unwrap().is_empty()
    }

    pub fn changes(&self) -> Vec<String> {
        self.changes.lock().unwrap().clone()
    }

    pub fn progress(&self, text: &str) {
        let text = self.presentable(text);
        // A repeat counts too: it is how a plain log comes to show a long wait.
        self.emit(Event::Progress(&text));
        *self.progress.lock().unwrap() = text;
    }

    pub fn transfer(&self, flow: Option<Flow>) {
        self.emit(Event::Transfer(flow));
    }

    pub fn latest_progress(&self) -> String {
        self.progress.lock().unwrap().clone()
    }

    /// Masks first: a secret that was cut in two would not be found.
    pub fn presentable(&self, text: &str) -> String {
        if self.marked_too_much() {
            return "[hidden: the step has marked more than 4 MiB as secret, the limit]".into();
        }
        truncate_message(self.secrets.mask(text))
    }
}

fn truncate_message(mut text: String) -> String {
    if text.len() > MAX_MESSAGE_BYTES {
        text.truncate(text.floor_char_boundary(MAX_MESSAGE_BYTES));
        text.push_str(" [cut]");
    }
    text
}
