//! What a step's expressions see during a run.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Runner, StepResult};
use crate::access::find_program;
use crate::error::{Error, ErrorKind, Result};
use crate::events::Status;
use crate::machine::{Program, STANDARD_PATH};
use crate::plan::expr::{Fault, Reference, Root, Scope};
use crate::plan::{Location, Node, Problem, SecretSource, Value, did_you_mean};

/// The annotation in a plugin's outputs schema that makes a reference to a null output an error, with the reason.
const ERROR_IF_NULL: &str = "x-error-if-null";

/// A cell for each of the plan's secrets: none is read twice, and a slow one holds up no other.
pub type SecretValues = HashMap<String, tokio::sync::OnceCell<String>>;

/// The results of the steps before one, by name.
pub type Earlier = HashMap<String, Arc<StepResult>>;

struct DuringRun<'a> {
    runner: &'a Runner,
    earlier: &'a Earlier,
    secrets: HashMap<&'a str, Result<String>>,
}

impl Scope for DuringRun<'_> {
    fn lookup(&self, reference: &Reference) -> Result<Value, Fault> {
        let name = &reference.name;
        match (reference.root, self.secrets.get(name.as_str()), self.earlier.get(name)) {
            (Root::Secrets, Some(Ok(secret)), _) => Ok(Value::Text(secret.clone())),
            (Root::Secrets, Some(Err(error)), _) => {
                let fault = if error.kind == ErrorKind::NotFound { Fault::Undefined } else { Fault::Wrong };
                Err(fault(format!("secret {name}: {}", error.message)))
            }
            (Root::Steps, _, Some(result)) => {
                self.runner.check_output_available(reference, result)?;
                step_value(name, result, reference.field.as_deref())
            }
            _ => self.runner.plan.globals.lookup(reference),
        }
    }
}

fn step_value(step: &str, result: &StepResult, field: Option<&str>) -> Result<Value, Fault> {
    let value = |json| Value::from_json(json, Location::default());
    match field {
        _ if result.status == Status::Unknown => Err(Fault::Wrong(format!("what step {step} gives is unknown"))),
        Some("status") => Ok(Value::Text(result.status.name().into())),
        Some("error") => Ok(Value::Text(result.error().unwrap_or_default().into())),
        _ if !result.withheld.is_empty()
            && field.is_none_or(|field| result.withheld.iter().any(|name| name == field)) =>
        {
            Err(Fault::Wrong(format!(
                "step {step} ran in an earlier run, and its secret outputs ({}) were not stored. Remove its `when`",
                result.withheld.join(", ")
            )))
        }
        None => Ok(value(&result.outputs.clone().into())),
        Some(field) => result.outputs.get(field).map(value).ok_or_else(|| {
            Fault::Undefined(match result.outputs.is_empty() {
                true => format!(
                    "step {step} is {}, with no output `{field}`: give a default with `??`",
                    result.status.name()
                ),
                false => format!(
                    "step {step} gave no `{field}`. {}",
                    did_you_mean(field, result.outputs.keys().map(|k| &**k))
                ),
            })
        }),
    }
}

impl Runner {
    /// Refuses an output that exists but could not be passed intact. As null, it would count as absent.
    fn check_output_available(&self, reference: &Reference, result: &StepResult) -> Result<(), Fault> {
        let is_referenced = |name: &String| reference.field.as_ref().is_none_or(|field| field == name);
        for (name, _) in result.outputs.iter().filter(|(name, value)| value.is_null() && is_referenced(name)) {
            let producer = self.plan.steps.iter().find(|step| step.name == reference.name);
            for (_, plugin) in producer.into_iter().flat_map(|step| self.plugins_of(step)) {
                if let Some(reason) = plugin.outputs_schema["properties"][name][ERROR_IF_NULL].as_str() {
                    return Err(Fault::Wrong(format!("steps.{}.{name} is unavailable: {reason}", reference.name)));
                }
            }
        }
        Ok(())
    }

    pub(super) async fn evaluate(&self, node: &Node, earlier: &Earlier) -> Result<Node> {
        let mut secrets = HashMap::new();
        for (_, reference) in node.references().into_iter().filter(|(_, reference)| reference.root == Root::Secrets) {
            if !secrets.contains_key(reference.name.as_str()) {
                secrets.insert(reference.name.as_str(), self.secret(&reference.name).await);
            }
        }
        let mut problems = Vec::new();
        let value = node.evaluate(&DuringRun { runner: self, earlier, secrets }, &mut problems);
        self.refuse(&problems).map(|()| value)
    }

    /// Problems that only showed during the run, as a step's error.
    pub(super) fn refuse(&self, problems: &[Problem]) -> Result<()> {
        let lines: Vec<String> = problems.iter().map(|problem| self.plan.sources.describe(problem)).collect();
        if lines.is_empty() { Ok(()) } else { Err(Error::invalid(lines.join("\n"))) }
    }

    async fn secret(&self, name: &str) -> Result<String> {
        self.secret_values[name].get_or_try_init(|| self.learn_secret(&self.plan.secrets[name])).await.cloned()
    }

    async fn learn_secret(&self, source: &SecretSource) -> Result<String> {
        let bytes = self.read_secret(source).await?;
        // UTF-16 with no mark would pass for UTF-8, but for its NULs.
        let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
        let text = text.ok_or_else(|| Error::failed("it is not UTF-8 text: save it as that, or store it in base64"))?;
        // An editor or `echo` ends a one-line secret with a line break that is no part of it.
        let text = text.trim_start_matches('\u{feff}');
        let line = text.trim_end_matches(['\r', '\n']);
        let secret = if line.contains('\n') { text } else { line };
        self.secrets.add(secret);
        Ok(secret.into())
    }

    async fn read_secret(&self, source: &SecretSource) -> Result<Vec<u8>> {
        let (machine, env) = (&self.shared.machine, &self.plan.globals.env);
        match source {
            SecretSource::Unknown { .. } => Err(Error::invalid("its source is not known")),
            SecretSource::File(path) => {
                machine.read_file(path)?.ok_or_else(|| Error::not_found(format!("{path} does not exist")))
            }
            SecretSource::Env(name) if self.plan.globals.non_utf8_env.contains(name) => {
                Err(Error::failed(format!("the value of {name} is not UTF-8: encode it, such as in base64")))
            }
            SecretSource::Env(name) => env
                .get(name)
                .map(|value| value.clone().into())
                .ok_or_else(|| Error::not_found(format!("{name} is not set"))),
            // The plan's author wrote it, and such tools find their own credentials in the environment.
            SecretSource::Command(argv) => {
                let mut env = env.clone();
                env.entry("PATH".into()).or_insert(STANDARD_PATH.into());
                let path = find_program(machine, &argv[0]).map_err(|error| Error::failed(error.message))?;
                let env = env.into_iter().collect();
                let program = Program { path, argv: argv.clone(), env, cwd: "/".into(), user: None, confinement: None };
                match machine.programs.run(&program, &[], &|_| ()).await? {
                    output if output.status == 0 && !output.truncated => Ok(output.stdout),
                    output if output.status == 0 => Err(Error::failed(format!("{} printed more than 1 MiB", argv[0]))),
                    // Its output is not quoted: it may hold the secret, which could not be masked.
                    output => Err(Error::failed(format!(
                        "{} exited with status {}: run it by hand to see why",
                        argv[0], output.status
                    ))),
                }
            }
        }
    }
}
