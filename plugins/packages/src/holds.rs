//! Holds, and the record of those that the step placed.

use bootwright_sdk::prelude::*;

use crate::Manager;
use crate::package::Name;

/// The record of the package names, one on each line.
const HOLDS_RECORD: &str = "holds";

pub struct Holds<'a> {
    manager: &'a dyn Manager,
    placed_names: Vec<String>,
}

impl<'a> Holds<'a> {
    pub fn load(manager: &'a dyn Manager) -> Result<Self> {
        let record = String::from_utf8_lossy_owned(step::recall(HOLDS_RECORD)?.unwrap_or_default());
        Ok(Self { manager, placed_names: record.lines().map(Into::into).collect() })
    }

    /// Releases the holds that the step placed and that are not in `declared_names`.
    pub fn release_undeclared(&mut self, declared_names: &[Name]) -> Result<()> {
        let is_undeclared = |name: &mut String| !declared_names.iter().any(|declared| **declared == **name);
        let undeclared_names: Vec<String> = self.placed_names.extract_if(.., is_undeclared).collect();
        for name in &undeclared_names {
            if !self.manager.is_held(name)? {
                continue;
            }
            if step::is_dry_run() {
                step::changed(format!("would release the hold on {name}"));
            } else {
                self.manager.release_hold(name)?;
                step::changed(format!("released the hold on {name}"));
            }
        }
        if undeclared_names.is_empty() { Ok(()) } else { self.save() }
    }

    /// A hold that already exists does not become the step's.
    pub fn ensure_held(&mut self, name: &str) -> Result<()> {
        if self.manager.is_held(name)? {
            return Ok(());
        }
        if step::is_dry_run() {
            step::changed(format!("would hold {name}"));
            return Ok(());
        }
        if !self.placed_names.iter().any(|placed| placed == name) {
            self.placed_names.push(name.into());
            self.save()?;
        }
        self.manager.hold(name)?;
        step::changed(format!("held {name}"));
        Ok(())
    }

    fn save(&self) -> Result<()> {
        step::remember(HOLDS_RECORD, Some(self.placed_names.join("\n").as_bytes()))
    }
}
