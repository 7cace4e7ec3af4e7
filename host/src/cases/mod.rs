//! Test cases: a plan, the simulated machine that it meets, and what must come of it.

mod expect;
#[cfg(test)]
mod fuzz;
#[cfg(test)]
mod saved_forms;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value as Json;

use self::expect::{Expect, Seen};
use crate::error::{Error, IoContext, Result};
use crate::events::{Event, Observer, Status};
use crate::machine::simulated::World;
use crate::machine::simulated::script::Script;
use crate::plan::{self, Globals, Node, Problem, Sources, Value, schema};
use crate::remote;
use crate::runner::{Options, Report, Runner};
use crate::runtime::Runtime;
use crate::state::State;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(deny_unknown_fields)]
struct Case {
    version: u8,
    /// Read from the document itself, where its errors can be located.
    #[expect(dead_code, reason = "only its schema is used")]
    plan: Json,
    /// Read from the document too, since the schema's reader drops a null.
    #[serde(default)]
    #[expect(dead_code, reason = "only its schema is used")]
    vars: BTreeMap<String, Json>,
    #[serde(skip)]
    overrides: Vec<(String, Value)>,
    #[serde(default)]
    env: BTreeMap<String, String>,
    #[serde(flatten)]
    script: Script,
    #[serde(default)]
    expect: Expect,
    /// The steps that may change something on the second run.
    #[serde(default)]
    may_repeat: Vec<String>,
}

static SCHEMA: LazyLock<Json> = LazyLock::new(|| schemars::schema_for!(Case).into());

/// One thing that is not as the case expects.
pub struct Mismatch {
    pub subject: String,
    pub expected: String,
    pub actual: String,
}

#[derive(Default)]
pub struct Outcome {
    pub mismatches: Vec<Mismatch>,
    /// What the first run logged.
    pub log: Vec<String>,
    /// How long the first run took on the machine's clock.
    pub virtual_time: Duration,
}

#[derive(Default)]
struct Log(Mutex<Vec<String>>);

impl Observer for Log {
    fn observe(&self, step: &str, event: Event<'_>) {
        self.0.lock().unwrap().push(match event {
            Event::Log(_, text) => format!("{step}: {text}"),
            Event::Ended { status, detail: Some(detail), .. } => format!("{step}: {}: {detail}", status.name()),
            Event::Ended { status, .. } => format!("{step}: {}", status.name()),
            _ => return,
        });
    }
}

/// An error means that the case itself is wrong.
pub fn run(path: &Path, runtime: &Arc<Runtime>, cache: &State) -> Result<Outcome> {
    // With the clock paused, time leaps to the next timer whenever nothing else can happen.
    let threads = tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build();
    threads.cannot("start a runtime")?.block_on(run_case(path, runtime, cache))
}

fn read(path: &Path) -> Result<(Case, Sources, Node)> {
    let (sources, document, mut problems) = plan::read_document(path);
    let json = document.as_ref().map(|document| schema::conform(document, &SCHEMA, "case", &mut problems));
    let errors =
        |problems: &[Problem]| problems.iter().map(|problem| sources.describe(problem)).collect::<Vec<_>>().join("\n");
    let (Some(document), Some(json), []) = (document, json, &problems[..]) else {
        return Err(Error::invalid(errors(&problems)));
    };
    let mut case: Case =
        serde_json::from_value(json).map_err(|cause| Error::invalid(format!("{}: {cause}", path.display())))?;
    if case.version != 1 {
        return Err(Error::invalid(errors(&[document.at.problem("this bootwright reads cases of version 1")])));
    }
    // The schema's reader drops a null, which would then check nothing.
    let files = document.get("expect").and_then(|expect| expect.get("files")?.map().ok()).unwrap_or_default();
    if let Some((key, _)) = files.iter().find(|(_, expected)| expected.is_null()) {
        let problem = key.at.problem("nothing is expected of this file: write `{absent: true}`, or `{}` for any file");
        return Err(Error::invalid(errors(&[problem])));
    }
    case.script.directory = sources.0[0].directory.clone();
    let vars = document.get("vars").and_then(|vars| vars.map().ok()).unwrap_or_default();
    case.overrides = vars.iter().map(|(key, node)| (key.name.clone(), node.value.clone())).collect();
    let plan = document.require("plan").map_err(|problem| Error::invalid(errors(&[problem])))?.clone();
    Ok((case, sources, plan))
}

async fn run_case(path: &Path, runtime: &Arc<Runtime>, cache: &State) -> Result<Outcome> {
    let (Case { overrides, env, script, expect, may_repeat, .. }, sources, plan) = read(path)?;
    let directory = script.directory.clone();
    let globals = Globals::new(env, script.facts());
    let (plan, mut problems) = match &plan.value {
        Value::Plain(name) | Value::Text(name) => plan::load(&path.with_file_name(name), globals, &overrides),
        _ => plan::load_inline(sources, plan, globals, &overrides),
    };
    let shown: Vec<&str> = plan.sources.0.iter().map(|source| &*source.directory).collect();
    let world = World::new(script, &shown)?;
    let packages = remote::at_hand(&plan, cache);
    let mut runner =
        Runner::new(plan, world.machine()?, State::in_memory(), runtime.clone(), &packages, &mut problems).await?;
    let mut preflight = runner.preflight().await;
    runner.order_mounts(&mut preflight);
    problems.extend(preflight.problems.into_iter().map(|(_, problem)| problem));
    let runner = Arc::new(runner);
    let errors: Vec<String> = problems.iter().map(|problem| runner.plan.sources.describe(problem)).collect();
    let log = Arc::new(Log::default());
    let run = || runner.run(Options::once(log.clone()), std::future::pending());
    let report = if errors.is_empty() { Some(run().await?) } else { None };
    let lines = std::mem::take(&mut *log.0.lock().unwrap());
    let seen = Seen {
        runner: &runner,
        world: &world,
        directory: &directory,
        errors: &errors,
        report: report.as_ref(),
        log: &lines,
    };
    let mut mismatches = expect.check(&seen)?;
    if let Some(first) = report.as_ref().filter(|_| mismatches.is_empty()) {
        mismatches = repeated_changes(&runner, first, &run().await?, &may_repeat);
        mismatches.extend(seen.unscripted());
    }
    Ok(Outcome { mismatches, log: lines, virtual_time: report.map(|report| report.took).unwrap_or_default() })
}

fn repeated_changes(runner: &Runner, first: &Report, second: &Report, may_repeat: &[String]) -> Vec<Mismatch> {
    let steps = runner.plan.steps.iter().zip(first.results.iter().zip(&second.results));
    // A step that failed has left its work undone, and one that heard of that has news.
    let all_went_well = first.results.iter().all(|result| result.status.is_ok());
    let settled = steps.filter(|(step, (first, _))| first.status.is_ok() && (all_went_well || step.after.is_empty()));
    let repeated = settled.filter(|(step, (_, second))| {
        !matches!(second.status, Status::Unchanged | Status::Skipped) && !may_repeat.contains(&step.name)
    });
    repeated
        .map(|(step, (_, second))| Mismatch {
            subject: format!("step {} on a second run", step.name),
            expected: "unchanged (or list it in `may-repeat`)".into(),
            actual: format!(
                "{}: {}",
                second.status.name(),
                second.error().map_or_else(|| second.changes.join("; "), Into::into)
            ),
        })
        .collect()
}
