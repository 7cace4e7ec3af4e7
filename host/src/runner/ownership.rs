//! Identifies the plan, and opens its inventory.

use std::collections::BTreeSet;

use super::{Asked, Runner};
use crate::error::Result;
use crate::grants::Use;
use crate::inventory::{Adoption, Description, Match, Registry};
use crate::paths;
use crate::plan::{Node, Step, Value};

impl Runner {
    /// Gives steps their unique names for the checks before a run. It changes nothing.
    pub(super) fn identify_plan(&self) {
        // A run reports a state directory that cannot be read.
        let mut registry = Registry::load(&self.shared.state).unwrap_or_default();
        let index = self.description.as_ref().map(|description| {
            let index = match registry.find_plan(description) {
                Match::Same(index) | Match::Copy(index) => index,
                Match::New => registry.add_plan(description),
            };
            registry.update_plan(index, description);
            index
        });
        self.shared.inventory.select_plan(&self.plan, &registry, index);
    }

    /// Identifies the plan again, now under the state directory's lock, and records it.
    pub(super) async fn open_inventory(&self) -> Result<()> {
        let (state, inventory) = (&self.shared.state, &self.shared.inventory);
        let mut registry = Registry::load(state)?;
        let Some(description) = &self.description else {
            inventory.select_plan(&self.plan, &registry, None);
            return registry.save(state);
        };
        let known_index = match registry.find_plan(description) {
            Match::Same(index) => Some(index),
            Match::Copy(index) if !self.depends_on_directory().await => Some(index),
            Match::Copy(_) | Match::New => None,
        };
        let index = known_index.unwrap_or_else(|| registry.add_plan(description));
        registry.update_plan(index, description);
        inventory.select_plan(&self.plan, &registry, Some(index));
        inventory.load_claims()?;
        if known_index.is_none() {
            self.adopt_released_state(&registry, description).await?;
            registry.has_released_plan |= registry.is_released_plan(description);
        }
        registry.save(state)
    }

    async fn adopt_released_state(&self, registry: &Registry, description: &Description) -> Result<()> {
        let Some(run) = &registry.released else { return Ok(()) };
        let inventory = &self.shared.inventory;
        let adoption = Adoption { run, inventory, state: &self.shared.state, machine: self.machine() };
        for (step, asked) in self.plan.steps.iter().zip(self.preflight().await.asked) {
            if inventory.get_unique_name(&step.name) == step.name {
                let services: BTreeSet<String> =
                    asked.iter().filter_map(Asked::get_grants).flat_map(|grants| grants.service.clone()).collect();
                adoption.adopt_step(&step.name, &services)?;
            }
        }
        if registry.is_released_plan(description) { adoption.adopt_remainder() } else { Ok(()) }
    }

    /// The step's config, in which whatever depends on other steps or on secrets is unknown.
    pub(super) fn evaluate_known(&self, step: &Step) -> Node {
        step.with.evaluate(&self.plan.globals, &mut Vec::new())
    }

    /// Whether the same text in another directory would act on other files.
    async fn depends_on_directory(&self) -> bool {
        for (step, asked) in self.plan.steps.iter().zip(self.preflight().await.asked) {
            let is_local = |path: &str| step.directory != "/" && paths::within(path, &step.directory);
            for grants in asked.iter().filter_map(Asked::get_grants) {
                let programs = grants.run.iter().map(|pattern| pattern.program());
                if grants.paths(Use::Read).map(String::as_str).chain(programs).any(is_local) {
                    return true;
                }
            }
            if has_relative_path(&self.evaluate_known(step)) {
                return true;
            }
        }
        false
    }
}

/// Finds the relative paths that no grant shows, such as the `cwd` of an unconfined program.
fn has_relative_path(node: &Node) -> bool {
    match &node.value {
        Value::Plain(text) | Value::Text(text) => matches!(text.split('/').next(), Some("." | "..")),
        value => {
            let cwd = node.get("cwd").and_then(|cwd| cwd.value.scalar());
            cwd.is_some_and(|cwd| !cwd.starts_with('/')) || value.children().any(has_relative_path)
        }
    }
}
