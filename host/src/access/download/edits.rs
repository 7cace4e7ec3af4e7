//! The changes that other steps have made to what a download installed. Unlike damage, they are not repaired.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde::{Deserialize, Serialize};

use crate::access::write::Wanted;
use crate::paths;

/// What becomes of an edit when the source has a new version of the entry.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Persistence {
    /// It is overwritten, and its step, which runs every time, makes it again.
    #[default]
    Repeated,
    /// It is overwritten with a warning: a program derived it from the old version, and does not run again.
    Derived,
    /// It is kept: a step that does not run again declared it, whatever the entry held.
    Declared,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum ContentChange {
    Modified,
    Removed,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Edit {
    /// The steps that could write the path and were running when it changed.
    pub steps: BTreeSet<String>,
    pub persistence: Persistence,
    pub content: Option<ContentChange>,
    pub has_mode: bool,
    pub has_owner: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Edits {
    /// Of the download that they were made to.
    pub recipe: String,
    pub by_path: BTreeMap<String, Edit>,
}

impl Edits {
    /// Whether a step has modified or removed `path` or a directory above it.
    pub fn covers(&self, path: &str) -> bool {
        !self.by_path.is_empty()
            && paths::ancestors(path).any(|above| self.by_path.get(above).is_some_and(|edit| edit.content.is_some()))
    }

    /// `attributes`, less those that a step has set.
    pub fn mask_attributes(&self, path: &str, attributes: Wanted) -> Wanted {
        let Some(edit) = self.by_path.get(path) else { return attributes };
        Wanted { mode: attributes.mode.filter(|_| !edit.has_mode), owner: attributes.owner.filter(|_| !edit.has_owner) }
    }

    /// Drops the content edits that a new version of the source supersedes, and returns the warnings to log.
    /// `updated_paths` are the entries that differ from the installed version, and the directories above them.
    pub fn drop_superseded(&mut self, updated_paths: &HashSet<&str>) -> Vec<String> {
        let mut warnings = Vec::new();
        for (path, edit) in &mut self.by_path {
            let is_superseded = match edit.content {
                None => false,
                Some(ContentChange::Modified) => updated_paths.contains(path.as_str()),
                // The step that consumed it may run again for the new version.
                Some(ContentChange::Removed) => !updated_paths.is_empty(),
            };
            if !is_superseded {
                continue;
            }
            let steps = Vec::from_iter(edit.steps.iter().map(String::as_str)).join(" or ");
            match (edit.persistence, edit.content) {
                (Persistence::Declared, _) => continue,
                (Persistence::Derived, Some(ContentChange::Modified)) => warnings.push(format!(
                    "replaced {path} with a new version, which lacks the edit by step {steps}; rerun that step"
                )),
                _ => {}
            }
            edit.content = None;
        }
        self.drop_empty();
        warnings
    }

    pub fn drop_empty(&mut self) {
        self.by_path.retain(|_, edit| edit.content.is_some() || edit.has_mode || edit.has_owner);
    }
}
