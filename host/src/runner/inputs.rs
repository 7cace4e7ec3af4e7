//! The files beside a plan that its steps read, for a plan that is to run elsewhere.

use std::collections::BTreeSet;

use super::Runner;
use super::plugin::Task;
use crate::grants::Grants;
use crate::plan::expr::{Fault, Reference, Root, Scope};
use crate::plan::{Globals, Step, Value, schema};

/// Put before a step's directory, so that a path that was relative can be told from one that was not.
const BESIDE_THE_PLAN: &str = "/.beside-the-plan";

/// What stands for a value that only the other machine knows: nothing, so that a `??` default is
/// taken, and then each kind of text that a plugin may insist on.
const STAND_INS: [Option<&str>; 5] =
    [None, Some("https://unknown.invalid"), Some("/unknown"), Some("192.0.2.1"), Some("1")];

struct Guessing<'a>(&'a Globals, Option<&'a str>);

impl Scope for Guessing<'_> {
    fn lookup(&self, reference: &Reference) -> Result<Value, Fault> {
        match (reference.root, self.0.lookup(reference), self.1) {
            (Root::Vars | Root::Machine, Ok(known), _) if !matches!(known, Value::Unknown) => Ok(known),
            (.., Some(text)) => Ok(Value::Text(text.into())),
            (.., None) => Err(Fault::Undefined(String::new())),
        }
    }
}

impl Runner {
    /// Absolute paths, which need not exist. `None` if it cannot be told before the run.
    pub async fn inputs_of(&self, step: &Step) -> Option<BTreeSet<String>> {
        let round = self.quiet_round(&step.name);
        let directory = format!("{BESIDE_THE_PLAN}{}", step.directory);
        let mut inputs = BTreeSet::new();
        for (uses, plugin) in self.plugins_of(step) {
            let guessed =
                STAND_INS.map(|stand_in| step.with.evaluate(&Guessing(&self.plan.globals, stand_in), &mut Vec::new()));
            let configs: BTreeSet<String> =
                guessed.iter().map(|with| schema::conform_known(with, &plugin.config_schema).to_string()).collect();
            let mut answered = false;
            for config in configs {
                let task = Task { plugin, step, uses, directory: &directory, round: &round, successes: 0, config };
                let Ok(grants) = round.bounded(async { task.ask(&Grants::default()).await.0 }).await else { continue };
                let paths =
                    grants.read.iter().map(String::as_str).chain(grants.run.iter().map(|pattern| pattern.program()));
                inputs.extend(paths.filter_map(|path| path.strip_prefix(BESIDE_THE_PLAN)).map(String::from));
                answered = true;
            }
            answered.then_some(())?;
        }
        Some(inputs)
    }
}
