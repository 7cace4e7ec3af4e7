//! The secrets in effect for one step: those of the run, its own marks, and those that reach it through outputs.

use std::collections::{BTreeSet, HashSet};
use std::sync::{Arc, Mutex};

use serde_json::Value as Json;

use super::matcher::Matcher;
use super::patterns::{Granularity, derive_file_patterns, derive_patterns};
use super::{contains_secret, mask_json, mask_text};

/// The prefix of a private file that is tracked.
pub const MAX_PRIVATE_FILE_BYTES: usize = 64 << 10;
/// Past this total, all of a step's data is treated as private.
const MAX_PRIVATE_BYTES: usize = 4 << 20;

/// Decides how far a step's marks apply.
#[derive(Clone, Copy, PartialEq)]
pub enum Trust {
    /// Its marks apply to the whole run.
    BuiltIn,
    /// A built-in that takes values from an external plugin. Its marks apply to its own data.
    BuiltInWithExternalInput,
    /// Its marks apply to its own data, and never to the host's report of its effects.
    External,
}

pub struct StepSecrets {
    pub trust: Trust,
    global: Arc<Matcher>,
    /// What the step marked, and marked values in the outputs that it uses.
    marks: Matcher,
    /// Data from files that other users cannot read. It restricts modes and diffs.
    private: Matcher,
    /// The part of `private` that came from other steps' outputs. It is masked in messages, but not in outputs.
    inherited_private: Matcher,
    private_files: Mutex<PrivateFiles>,
}

#[derive(Default)]
struct PrivateFiles {
    contents: HashSet<Arc<[u8]>>,
    /// Patterns are derived on first use, since most steps never need them.
    pending: Vec<Arc<[u8]>>,
    total_bytes: usize,
}

impl StepSecrets {
    pub(super) fn new(trust: Trust, global: Arc<Matcher>) -> Self {
        let (marks, private, inherited_private, private_files) = Default::default();
        Self { trust, global, marks, private, inherited_private, private_files }
    }

    pub fn add(&self, secret: &str) {
        self.add_patterns(derive_patterns(secret, Granularity::Lines));
    }

    /// For a document whose lines are not secret on their own.
    pub fn add_whole(&self, secret: &str) {
        self.add_patterns(derive_patterns(secret, Granularity::Whole));
    }

    fn add_patterns(&self, patterns: Vec<Vec<u8>>) {
        let matcher = if self.trust == Trust::BuiltIn { &*self.global } else { &self.marks };
        matcher.extend(patterns);
    }

    /// Records content that the step read from a file that other users cannot read.
    pub fn add_private_file(&self, content: &[u8]) {
        let content = Arc::<[u8]>::from(&content[..content.len().min(MAX_PRIVATE_FILE_BYTES)]);
        let mut files = self.private_files.lock().unwrap();
        if files.total_bytes <= MAX_PRIVATE_BYTES && files.contents.insert(content.clone()) {
            files.total_bytes += content.len();
            files.pending.push(content);
        }
    }

    /// Returns `None` if the step has read more than can be tracked.
    fn get_private_matcher(&self) -> Option<&Matcher> {
        let mut files = self.private_files.lock().unwrap();
        if files.total_bytes > MAX_PRIVATE_BYTES {
            return None;
        }
        for content in files.pending.drain(..) {
            self.private.extend(derive_file_patterns(&content));
        }
        Some(&self.private)
    }

    /// Takes over the marked and the private values that occur in `output`, an output of the step of `source`.
    pub fn inherit(&self, source: &Self, output: &Json) {
        for value in find_values(Some(&source.marks), output) {
            self.marks.extend(derive_patterns(&value, Granularity::Whole));
        }
        for value in source.find_private_values(output) {
            self.add_private_value(&value);
        }
    }

    /// Returns the parts of `output` that came from files that other users cannot read.
    pub fn find_private_values(&self, output: &Json) -> Vec<String> {
        find_values(self.get_private_matcher(), output).into_iter().collect()
    }

    /// Records a value of another step's output, or of a stored one, as private.
    pub fn add_private_value(&self, value: &str) {
        let patterns = derive_patterns(value, Granularity::Whole);
        self.private.extend(patterns.clone());
        self.inherited_private.extend(patterns);
    }

    pub fn appear_in(&self, bytes: &[u8]) -> bool {
        contains_secret(&self.global, bytes) || contains_secret(&self.marks, bytes)
    }

    /// Whether `bytes` contain a secret, or data from a file that other users cannot read.
    pub fn is_private(&self, bytes: &[u8]) -> bool {
        self.appear_in(bytes) || self.get_private_matcher().is_none_or(|private| contains_secret(private, bytes))
    }

    /// Whether `is_private` can be true for any input.
    pub fn has_patterns(&self) -> bool {
        !self.global.is_empty() || !self.marks.is_empty() || self.get_private_matcher().is_none_or(|it| !it.is_empty())
    }

    pub fn mask(&self, text: &str) -> String {
        mask_text(&[&self.global, &self.marks, &self.inherited_private], text)
    }

    pub fn mask_json(&self, value: &Json) -> Json {
        mask_json(&[&self.global, &self.marks], value)
    }

    /// Masks the host's description of an effect, which an external plugin must not be able to hide.
    pub fn mask_effect(&self, text: &str) -> String {
        match self.trust {
            Trust::External => mask_text(&[&self.global], text),
            _ => self.mask(text),
        }
    }
}

/// Returns the matches in the strings, numbers and keys of `output`. Without a matcher, each matches as a whole.
fn find_values(matcher: Option<&Matcher>, output: &Json) -> BTreeSet<String> {
    let find_in_text = |text: &str| -> BTreeSet<String> {
        let Some(matcher) = matcher else { return BTreeSet::from([text.to_owned()]) };
        let ranges = matcher.find_matches(text.as_bytes());
        ranges.into_iter().filter_map(|range| text.get(range)).map(String::from).collect()
    };
    match output {
        Json::String(text) => find_in_text(text),
        Json::Number(number) => find_in_text(&number.to_string()),
        Json::Array(items) => items.iter().flat_map(|item| find_values(matcher, item)).collect(),
        Json::Object(fields) => fields
            .iter()
            .flat_map(|(key, item)| find_in_text(key).into_iter().chain(find_values(matcher, item)))
            .collect(),
        Json::Null | Json::Bool(_) => BTreeSet::new(),
    }
}
