//! One round of one step.

use std::sync::Arc;
use std::time::Duration;

use super::plugin::{Ending, Task};
use super::scope::Earlier;
use super::{Runner, StepResult};
use crate::access::Round;
use crate::backoff::Backoff;
use crate::error::{ErrorKind, Result};
use crate::events::Status;
use crate::plan::{Step, schema};

pub const ALL_SKIPPED: &str = "every one of its plugins skipped";
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);

impl Runner {
    pub(super) async fn run_step(
        &self,
        step: &Step,
        earlier: &Earlier,
        round: &Arc<Round>,
        successes: u64,
    ) -> StepResult {
        self.inherit_secrets(step, earlier);
        let attempts = async {
            let mut retries_left = step.retries;
            let mut backoff = Backoff::new(FIRST_BACKOFF, LONGEST_BACKOFF).for_machine(self.machine());
            loop {
                match self.attempt(step, earlier, round, successes).await {
                    Err(error) if retries_left > 0 && !matches!(error.kind, ErrorKind::Denied | ErrorKind::Invalid) => {
                        let delay = backoff.next_delay(round.get_retry_after());
                        round.log.warn(&format!(
                            "{}; trying again in {}",
                            error.message,
                            humantime::format_duration(delay)
                        ));
                        round.log.progress(&format!("retrying after: {}", error.message));
                        round.pause(delay).await;
                    }
                    result => return result,
                }
                retries_left -= 1;
            }
        };
        let mut result = round.bounded(attempts).await;
        let is_rolled_back = match &mut result {
            Err(error) => round.roll_back(error).await,
            Ok(_) => false,
        };
        let denied = result.as_ref().is_err_and(|error| error.kind == ErrorKind::Denied);
        let result = result.unwrap_or_else(|error| StepResult {
            transient: error.kind == ErrorKind::Transient,
            ..StepResult::because(Status::Failed, round.log.presentable(&error.message))
        });
        let result = StepResult { changes: round.log.changes(), is_rolled_back, ..result };
        if self.is_dry_run() && !denied { previewed(result, earlier, round) } else { result }
    }

    async fn attempt(&self, step: &Step, earlier: &Earlier, round: &Arc<Round>, successes: u64) -> Result<StepResult> {
        if let Some(condition) = &step.condition {
            let verdict = self.evaluate(condition, earlier).await?.boolean();
            if !verdict.or_else(|problem| self.refuse(&[problem.about("if")]).map(|()| false))? {
                return Ok(StepResult::because(Status::Skipped, "its `if` is false".into()));
            }
        }
        let instance = self.instance_for(step, earlier, &round.log).await?;
        if let Some(done) = self.done_before(step, instance.as_ref())? {
            let note = self.describe_edit(step, &done)?;
            note.iter().for_each(|note| round.log.warn(note));
            return Ok(StepResult {
                note,
                outputs: done.outputs,
                withheld: done.withheld,
                ..StepResult::new(Status::Unchanged)
            });
        }
        let with = self.evaluate(&step.with, earlier).await?;
        let mut reasons = Vec::new();
        self.check_mount_order(step, &with, earlier).await?;
        for (uses, plugin) in self.plugins_of(step) {
            let mut problems = Vec::new();
            let config = schema::conform(&with, &plugin.config_schema, "with", &mut problems);
            let config = crate::plan::serialize_in_plan_order(&config, &with);
            self.refuse(&problems)?;
            match (Task { plugin, step, uses, directory: &step.directory, round, successes, config }).run().await? {
                Ending::Skipped(reason) if step.uses.len() == 1 => {
                    return Ok(StepResult::because(Status::Skipped, round.log.presentable(&reason)));
                }
                Ending::Skipped(reason) => reasons.push(format!("{}: {reason}", uses.written)),
                Ending::Done(outputs) => {
                    round.release_undeclared().await?;
                    let services: Vec<_> = round.services.lock().unwrap().values().cloned().collect();
                    for service in &services {
                        service.check(&self.shared).await?;
                    }
                    round.save_working_definitions()?;
                    self.record_done(step, round.clone(), instance, &outputs).await?;
                    let status = if round.log.has_changed() { Status::Changed } else { Status::Unchanged };
                    let busy_mounts = std::mem::take(&mut *round.busy_mounts.lock().unwrap());
                    let round = (!services.is_empty()).then(|| round.clone());
                    return Ok(StepResult { outputs, services, busy_mounts, round, ..StepResult::new(status) });
                }
            }
        }
        let reason = round.log.presentable(&format!("{ALL_SKIPPED}. {}", reasons.join("; ")));
        Ok(StepResult { nothing_applied: true, ..StepResult::because(Status::Failed, reason) })
    }
}

/// A failure on a machine that is not as the real run would find it says nothing of that run.
fn previewed(result: StepResult, earlier: &Earlier, round: &Round) -> StepResult {
    let differed = round.has_withheld() || earlier.values().any(|before| before.machine_differs);
    let machine_differs = differed || round.log.has_changed();
    // The remedy is left out, as an earlier step may be just that.
    let cause = result.error().filter(|_| differed).and_then(|error| error.split(". ").next());
    let failure = cause.map(|cause| format!("without the changes before it, {cause}"));
    match round.doubted().map(|reason| round.log.presentable(&reason)).or(failure) {
        Some(reason) => StepResult {
            changes: result.changes,
            machine_differs: true,
            ..StepResult::because(Status::Unknown, reason)
        },
        None => StepResult { machine_differs, ..result },
    }
}
