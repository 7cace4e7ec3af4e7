//! Checks all that can be known before a run.

use super::Runner;
use super::plugin::Task;
use crate::grants::Grants;
use crate::plan::expr::{Fault, Reference, Root, Scope};
use crate::plan::{Globals, Node, Problem, Step, Value, did_you_mean, schema};
use crate::secrets::MASK;

/// What one plugin of a step asks for.
pub enum Asked {
    Exactly(Grants),
    /// These for a start: it then reads a file, or is given a secret, and may ask for more.
    AtLeast(Grants),
    /// Its config rests on what other steps give.
    Later,
    /// Its `if` is false.
    NotRun,
    /// The problems say why.
    Invalid,
}

impl Asked {
    /// The grants that are known before the run.
    pub fn get_grants(&self) -> Option<&Grants> {
        match self {
            Self::Exactly(grants) | Self::AtLeast(grants) => Some(grants),
            Self::Later | Self::NotRun | Self::Invalid => None,
        }
    }
}

pub struct Preflight {
    /// For each step, and each of its plugins.
    pub asked: Vec<Vec<Asked>>,
    /// Each with the step that it is about.
    pub problems: Vec<(usize, Problem)>,
}

#[derive(Clone, Copy)]
enum BeforeRun<'a> {
    /// For a step that will not run: its expressions may well have no value.
    Nothing,
    /// The step may not run, so an unset variable is no error yet.
    Doubtful(&'a Globals),
    Known(&'a Globals),
    /// Secrets have a stand-in, to learn the grants that do not rest on them.
    Masked(&'a Globals),
}

impl Scope for BeforeRun<'_> {
    fn lookup(&self, reference: &Reference) -> Result<Value, Fault> {
        match (self, reference.root) {
            (Self::Masked(_), Root::Secrets) => Ok(Value::Text(MASK.into())),
            (Self::Nothing, _) | (_, Root::Steps | Root::Secrets) => Err(Fault::Unknown),
            (Self::Doubtful(globals), _) => globals.lookup(reference).or(Err(Fault::Unknown)),
            (Self::Known(globals) | Self::Masked(globals), _) => globals.lookup(reference),
        }
    }
}

impl Runner {
    pub async fn preflight(&self) -> Preflight {
        let mut preflight = Preflight { asked: Vec::new(), problems: Vec::new() };
        for (index, step) in self.plan.steps.iter().enumerate() {
            let mut problems = Vec::new();
            self.check_output_names(step, &mut problems);
            preflight.asked.push(self.check_step(step, &mut problems).await);
            let subject = format!("step {}", step.name);
            preflight.problems.extend(problems.into_iter().map(|problem| (index, problem.about(&subject))));
        }
        preflight
    }

    fn check_output_names(&self, step: &Step, problems: &mut Vec<Problem>) {
        for (at, reference) in step.references() {
            let Some(field) = reference.field.as_deref().filter(|_| !reference.is_about_ending()) else { continue };
            let Some(source) =
                step.needs.iter().map(|index| &self.plan.steps[*index]).find(|s| s.name == reference.name)
            else {
                continue;
            };
            let names: Option<Vec<Vec<&str>>> =
                self.plugins_of(source).map(|(_, plugin)| plugin.output_names()).collect();
            let Some(names) = names.filter(|lists| lists.len() == source.uses.len() && !lists.is_empty()) else {
                continue;
            };
            let names = [&names.concat()[..], &["status", "error"]].concat();
            if !names.contains(&field) {
                problems.push(at.problem(format!(
                    "step {} has no output `{field}`. {}",
                    source.name,
                    did_you_mean(field, names)
                )));
            }
        }
    }

    async fn check_step(&self, step: &Step, problems: &mut Vec<Problem>) -> Vec<Asked> {
        let globals = &self.plan.globals;
        let condition =
            step.condition.as_ref().map(|condition| condition.evaluate(&BeforeRun::Known(globals), problems));
        let runs = match condition {
            None => Some(true),
            Some(known) if known.is_known() => {
                known.boolean().map_err(|problem| problems.push(problem.about("if"))).ok()
            }
            Some(_) => None,
        };
        let scope = match runs {
            Some(true) => BeforeRun::Known(globals),
            Some(false) => BeforeRun::Nothing,
            None => BeforeRun::Doubtful(globals),
        };
        let with = step.with.evaluate(&scope, problems);
        let round = self.quiet_round(&step.name);
        let mut asked = Vec::new();
        for (uses, plugin) in self.plugins_of(step) {
            let config = schema::conform(&with, &plugin.config_schema, "with", problems).to_string();
            let mut task = Task { plugin, step, uses, directory: &step.directory, round: &round, successes: 0, config };
            asked.push(match runs {
                _ if step.flawed || !problems.is_empty() => Asked::Invalid,
                Some(false) => Asked::NotRun,
                _ if with.is_known() => check_grants(&task, &with, problems).await,
                _ => {
                    let mut doubts = Vec::new();
                    let masked = step.with.evaluate(&BeforeRun::Masked(globals), &mut doubts);
                    task.config = schema::conform(&masked, &plugin.config_schema, "with", &mut doubts).to_string();
                    if masked.is_known() && doubts.is_empty() {
                        check_masked(&task, problems).await
                    } else {
                        Asked::Later
                    }
                }
            });
        }
        asked
    }
}

async fn ask(task: &Task<'_>) -> (crate::error::Result<Grants>, bool) {
    let asking = task.round.bounded(async { Ok(task.ask(&Grants::default()).await) });
    asking.await.unwrap_or_else(|late| (Err(late), false))
}

async fn check_grants(task: &Task<'_>, with: &Node, problems: &mut Vec<Problem>) -> Asked {
    match ask(task).await {
        (Ok(grants), true) => check_partial_grants(task, grants, problems),
        (Ok(grants), false) => {
            problems.extend(task.check_allowed(&grants).err().map(|error| task.step.at.problem(error.message)));
            Asked::Exactly(grants)
        }
        (Err(error), false) if error.kind == crate::error::ErrorKind::Invalid => {
            problems.push(with.at.problem(task.round.log.secrets.mask(&error.message)));
            Asked::Invalid
        }
        // A crash, or a file that it cannot read yet, is the step's own affair when its turn comes.
        (Err(_), _) => Asked::Later,
    }
}

fn check_partial_grants(task: &Task<'_>, grants: Grants, problems: &mut Vec<Problem>) -> Asked {
    // Paths and commands may change once the plugin has read its files, but its need to be unconfined does not.
    let unconfined = Grants { unconfined: grants.unconfined, ..Grants::default() };
    let result = task.check_allowed(&unconfined).and_then(|()| task.check_executed_paths(&grants));
    problems.extend(result.err().map(|error| task.step.at.problem(error.message)));
    Asked::AtLeast(grants)
}

/// The stand-in may be what the plugin objects to, so only grants that are free of it count.
async fn check_masked(task: &Task<'_>, problems: &mut Vec<Problem>) -> Asked {
    match ask(task).await {
        (Ok(grants), false) if !grants.lines().iter().any(|line| line.contains(MASK)) => {
            problems.extend(task.check_allowed(&grants).err().map(|error| task.step.at.problem(error.message)));
            Asked::Exactly(grants)
        }
        (Ok(grants), _) => check_partial_grants(task, grants, problems),
        (Err(_), _) => Asked::Later,
    }
}
