//! A dry run. Each effect asks here, once it has been judged, whether it is to be withheld.

use std::collections::{BTreeSet, HashMap};
use std::io::Read;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use super::resolve::Place;
use super::{Access, Round};
use crate::error::{Error, Result};
use crate::events::Level;
use crate::machine::{FileKind, Filesystem};
use crate::paths;

/// A step may pause this long in all, as between two tries of a request, before it counts as waiting.
const PATIENCE: Duration = Duration::from_secs(1);
const MAX_DIFFED_BYTES: u64 = 256 << 10;

/// What the run would have changed so far.
#[derive(Default)]
pub struct Preview {
    paths: Mutex<BTreeSet<String>>,
    /// By device number.
    pub(super) formatted: Mutex<HashMap<u64, Filesystem>>,
}

/// Why one step's result cannot be known.
#[derive(Default)]
pub struct Doubt {
    reason: Mutex<Option<String>>,
    paused: Mutex<Duration>,
    withheld: AtomicBool,
    pub(super) gave_up: tokio::sync::Notify,
}

impl Round {
    /// The first reason stands.
    pub fn doubt(&self, reason: impl Into<String>) {
        self.doubt.reason.lock().unwrap().get_or_insert_with(|| reason.into());
    }

    pub fn doubted(&self) -> Option<String> {
        self.doubt.reason.lock().unwrap().clone()
    }

    /// Whether the plugin may count on an effect that did not happen. One that it only announced is no such.
    pub fn has_withheld(&self) -> bool {
        self.doubt.withheld.load(Relaxed)
    }

    /// In a dry run, what is waited for will not come: this ends the step, and never returns.
    pub async fn pause(&self, length: Duration) {
        if self.shared.preview.is_some() {
            let paused = {
                let mut paused = self.doubt.paused.lock().unwrap();
                *paused = paused.saturating_add(length.max(Duration::from_millis(1)));
                *paused
            };
            if paused > PATIENCE || self.doubted().is_some() || self.has_withheld() {
                let doing = self.log.latest_progress();
                self.doubt(if doing.is_empty() { "it would wait".into() } else { format!("it would be {doing}") });
                self.doubt.gave_up.notify_one();
                return std::future::pending().await;
            }
        }
        tokio::time::sleep(length).await;
    }
}

impl Access {
    pub fn is_dry_run(&self) -> bool {
        self.shared().preview.is_some()
    }

    /// True in a dry run, and then the effect is reported in place of being done.
    pub(super) fn withholds(&self, effect: impl std::fmt::Display) -> bool {
        if self.is_dry_run() {
            self.round.doubt.withheld.store(true, Relaxed);
            // The report lists them all at the end.
            self.log().changed_at(Level::Debug, &format!("would {effect}"));
        }
        self.is_dry_run()
    }

    /// For an effect on a path, which later reads then cannot be sure of.
    pub(super) fn withholds_at(&self, place: &Place, effect: impl std::fmt::Display) -> bool {
        if let Some(preview) = &self.shared().preview {
            preview.paths.lock().unwrap().insert(place.path.clone());
        }
        self.withholds(effect)
    }

    /// For an effect whose result the plugin would be given.
    pub(super) fn withhold_result(&self, effect: impl std::fmt::Display) -> Result<()> {
        if !self.withholds(&effect) {
            return Ok(());
        }
        let reason = format!("a dry run does not {effect}");
        self.round.doubt(&reason);
        Err(Error::failed(reason))
    }

    pub(super) fn note_reading(&self, place: &Place) {
        let Some(preview) = &self.shared().preview else { return };
        let changed = preview.paths.lock().unwrap();
        let below = format!("{}/", place.path.trim_end_matches('/'));
        let above = paths::ancestors(&place.path).any(|tree| changed.contains(tree));
        if above || changed.range(below.clone()..).next().is_some_and(|path| path.starts_with(&below)) {
            self.round.doubt(format!("it reads {}, which this run would change", place.path));
        }
    }

    /// What would change in a file, on lines of its own. `mode` is the new content's.
    pub(super) fn difference(&self, place: &Place, new: &mut dyn Read, mode: u32) -> String {
        let old = place.stat().ok().flatten().filter(|stat| stat.kind == FileKind::File);
        if mode & 0o004 == 0 || old.is_some_and(|old| old.mode & 0o004 == 0 || !self.is_in_public_view(place)) {
            return "\n(not shown: it is not world-readable)".into();
        }
        let text = |source: &mut dyn Read| {
            let mut text = String::new();
            let length = source.take(MAX_DIFFED_BYTES + 1).read_to_string(&mut text).ok()?;
            // Masked first, since the marks of a diff would split a secret of several lines.
            (length as u64 <= MAX_DIFFED_BYTES && !text.contains('\0')).then(|| self.log().secrets.mask_effect(&text))
        };
        let before =
            if old.is_some() { place.open().ok().and_then(|mut file| text(&mut file)) } else { Some(String::new()) };
        let is_private = |text: &str| self.log().secrets.is_private(text.as_bytes());
        match before.zip(text(new)) {
            // The step's own marks are not masked in a diff, which could then be made to look empty.
            Some((before, after)) if is_private(&before) || is_private(&after) => {
                "\n(not shown: it contains a secret)".into()
            }
            Some((before, after)) => {
                let diff = similar::TextDiff::configure().timeout(Duration::from_secs(1)).diff_lines(&before, &after);
                format!("\n{}", diff.unified_diff()).trim_end().into()
            }
            None => "\n(not shown: it is large, or not text)".into(),
        }
    }

    /// Whether anyone can pass through the directories above it.
    fn is_in_public_view(&self, place: &Place) -> bool {
        paths::ancestors(&place.path).skip(1).all(|directory| {
            let found = super::locate(self.machine(), directory, super::Follow::All).and_then(|place| place.stat());
            found.is_ok_and(|stat| stat.is_some_and(|stat| stat.mode & 0o001 != 0))
        })
    }
}
