//! How steps and runs ended.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value as Json, json};

use super::plugin::Outputs;
use super::{Cleanup, Runner};
use crate::access::{Ensured, Round};
use crate::events::{self, Status};
use crate::inventory::Resource;
use crate::plan::Plan;
use crate::secrets::Secrets;

#[derive(Clone)]
pub struct StepResult {
    pub status: Status,
    /// Not masked: later steps need them.
    pub outputs: Outputs,
    /// Outputs that an earlier run could not store.
    pub withheld: Vec<String>,
    /// Why it failed, was blocked or was skipped.
    pub reason: Option<String>,
    /// What it changed, or in a dry run would.
    pub changes: Vec<String>,
    /// In a dry run: it, or a step before it, would have changed the machine.
    pub machine_differs: bool,
    /// Its failure may pass by itself.
    pub transient: bool,
    /// It failed because every one of its plugins skipped.
    pub nothing_applied: bool,
    /// From the start of the run.
    pub started: Duration,
    pub took: Duration,
    pub services: Vec<Ensured>,
    /// The round that ensured `services`. It rolls back one that exits before the run ends.
    pub round: Option<Arc<Round>>,
    /// The mounts that it no longer declares, and that were in use.
    pub busy_mounts: Vec<Resource>,
    /// What the report says of a step that succeeded.
    pub note: Option<String>,
    /// It failed, and a service was returned to its last working definition.
    pub is_rolled_back: bool,
}

impl StepResult {
    pub fn new(status: Status) -> Self {
        let (outputs, withheld, reason, changes, machine_differs, transient, nothing_applied, started, took, services) =
            Default::default();
        Self {
            status,
            outputs,
            withheld,
            reason,
            changes,
            machine_differs,
            transient,
            nothing_applied,
            started,
            took,
            services,
            busy_mounts: Vec::new(),
            round: None,
            note: None,
            is_rolled_back: false,
        }
    }

    pub fn because(status: Status, reason: String) -> Self {
        Self { reason: Some(reason), ..Self::new(status) }
    }

    pub fn error(&self) -> Option<&str> {
        self.reason.as_deref().filter(|_| !self.status.is_ok())
    }
}

pub struct Report {
    /// In the order of the plan's steps.
    pub results: Vec<Arc<StepResult>>,
    pub took: Duration,
    pub interrupted: bool,
    pub cleanup: Cleanup,
}

impl Report {
    /// Whether every required step finished, and every removal that was due succeeded.
    pub fn is_ok(&self, plan: &Plan) -> bool {
        !self.cleanup.has_failed
            && plan.steps.iter().zip(&self.results).all(|(step, result)| step.optional || result.status.is_ok())
    }

    /// The verdict, and the start of each failure.
    pub fn summary(&self, runner: &Runner) -> String {
        let counts = Status::ALL
            .map(|status| (self.results.iter().filter(|result| result.status == status).count(), status.name()));
        let counts: Vec<String> =
            counts.iter().filter(|(count, _)| *count > 0).map(|(count, name)| format!("{count} {name}")).collect();
        let counts = if counts.is_empty() { "no steps".into() } else { counts.join(", ") };
        let verdict = if self.is_ok(&runner.plan) { "ok" } else { "failed" };
        let verdict =
            if runner.is_dry_run() { format!("dry run {verdict}, and nothing was changed") } else { verdict.into() };
        let mut text = format!("{verdict}: {counts} in {}", events::duration(self.took));
        for (step, result) in
            runner.plan.steps.iter().zip(&self.results).filter(|(_, result)| result.status == Status::Failed)
        {
            let cause = runner.secrets.mask(result.error().unwrap_or_default());
            let optional = if step.optional { " (optional)" } else { "" };
            let mut lines = cause.lines();
            text += &format!("\n  {}{optional}: {}", step.name, lines.next().unwrap_or_default());
            // It introduces a log, whose last line says most.
            if text.ends_with(':') {
                text.extend(lines.last().map(|last| format!(" {}", last.trim())));
            }
        }
        for (step, result) in runner.plan.steps.iter().zip(&self.results) {
            text.extend(result.note.as_ref().map(|note| format!("\n  {}: {note}", step.name)));
        }
        text.extend(
            self.cleanup.orphans.iter().map(|orphan| format!("\n  {}", runner.secrets.mask(&orphan.describe()))),
        );
        text
    }

    pub fn to_json(&self, plan: &Plan, secrets: &Secrets) -> Json {
        let steps = plan.steps.iter().zip(&self.results).map(|(step, result)| {
            let entry = json!({
                "status": result.status,
                "outputs": secrets.for_step(&step.name).mask_json(&result.outputs.clone().into()),
                "error": result.error().map(|error| secrets.mask(error)),
                "note": result.note,
                "changes": result.changes.iter().map(|change| secrets.mask(change)).collect::<Json>(),
                "started_ms": result.started.as_millis() as u64,
                "duration_ms": result.took.as_millis() as u64,
            });
            (step.name.clone(), entry)
        });
        let status = if self.is_ok(plan) { "ok" } else { "failed" };
        let removals = self.cleanup.changes.iter().map(|(step, change)| json!({"step": step, "change": change}));
        json!({
            "status": status, "duration_ms": self.took.as_millis() as u64, "steps": steps.collect::<Outputs>(),
            "removals": removals.collect::<Json>(), "orphans": secrets.mask_json(&json!(self.cleanup.orphans)),
        })
    }
}
