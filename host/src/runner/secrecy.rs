//! Carries secrecy from step to step, along with outputs.

use super::Runner;
use super::scope::Earlier;
use crate::plan::expr::Root;
use crate::plan::{Plan, Step};
use crate::secrets::{Secrets, Trust};

pub fn register_steps(plan: &Plan, secrets: &Secrets) {
    for step in &plan.steps {
        let trust = match (step.has_outside_plugin(), step.steered_by) {
            (true, _) => Trust::External,
            (false, Some(_)) => Trust::BuiltInWithExternalInput,
            (false, None) => Trust::BuiltIn,
        };
        secrets.register_step(&step.name, trust);
    }
}

impl Runner {
    /// Makes the marked and the private values in the outputs that `step` refers to secret for it too.
    pub(super) fn inherit_secrets(&self, step: &Step, earlier: &Earlier) {
        let references = step.references().into_iter().filter(|(_, reference)| reference.root == Root::Steps);
        let mut outputs: Vec<_> = references.map(|(_, reference)| (&reference.name, &reference.field)).collect();
        outputs.sort_unstable();
        outputs.dedup();
        let secrets = self.secrets.for_step(&step.name);
        for (source_step, field) in outputs {
            let Some(result) = earlier.get(source_step) else { continue };
            let source = self.secrets.for_step(source_step);
            for (name, value) in &result.outputs {
                if field.as_ref().is_none_or(|field| field == name) {
                    secrets.inherit(&source, value);
                }
            }
        }
    }
}
