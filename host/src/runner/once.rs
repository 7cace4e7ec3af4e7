//! The record that keeps a `once` or `per-instance` step from running again.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::Runner;
use super::plugin::Outputs;
use super::scope::Earlier;
use crate::access::Round;
use crate::error::{Error, Result};
use crate::events::StepLog;
use crate::plan::{Step, When};

const DONE: &str = "done";
const INSTANCE: &str = "instance";

#[derive(Clone, Serialize, Deserialize)]
pub struct Done {
    /// A digest of the instance that it ran on, which may derive from a secret.
    instance: Option<String>,
    /// The digest of the step's definition when it ran. Release 0.1.0 stored none.
    definition: Option<String>,
    pub outputs: Outputs,
    /// Outputs that held a secret, and were not stored.
    pub withheld: Vec<String>,
    /// The parts of `outputs` that came from files that other users cannot read.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    private_values: Vec<String>,
}

impl Runner {
    /// The instance that a step's record must be of; `None` for any.
    pub(super) async fn instance_for(&self, step: &Step, earlier: &Earlier, log: &StepLog) -> Result<Option<String>> {
        let Some(expression) = self.plan.instance.as_ref().filter(|_| step.when == When::PerInstance) else {
            return Ok(None);
        };
        let evaluated = self.evaluate(expression, earlier).await.and_then(|node| match node.value.scalar() {
            Some(id) if !id.is_empty() => Ok(hex::encode(Sha256::digest(id))),
            _ => Err(Error::invalid(format!("it is {}", node.value.shown()))),
        });
        let _held = self.shared.lock(INSTANCE.into()).await;
        // Each plan has its own expression, so another plan's last value says nothing of this one's.
        let key = self.shared.inventory.get_plan_key(INSTANCE);
        match evaluated {
            Ok(id) => self.shared.state.save(&key, &id).map(|()| Some(id)),
            Err(error) => {
                let error = error.about("the plan's `instance` cannot be had");
                let last = self.shared.state.load(&key)?.ok_or_else(|| error.clone())?;
                log.warn(&format!("{}. The last one stands", error.message));
                Ok(Some(last))
            }
        }
    }

    pub(super) fn done_before(&self, step: &Step, instance: Option<&String>) -> Result<Option<Done>> {
        if step.when == When::Always {
            return Ok(None);
        }
        let done: Option<Done> = self.shared.get_step_records(&step.name).load(DONE)?;
        let secrets = self.secrets.for_step(&step.name);
        done.iter().flat_map(|done| &done.private_values).for_each(|value| secrets.add_private_value(value));
        Ok(done.filter(|done| instance.is_none() || done.instance.as_ref() == instance))
    }

    /// What to report of a done step that has been edited since it ran.
    pub(super) fn describe_edit(&self, step: &Step, done: &Done) -> Result<Option<String>> {
        let (records, definition) =
            (self.shared.get_step_records(&step.name), step.digest_definition(&self.plan.globals));
        let Some(recorded) = &done.definition else {
            // Later edits are compared with this definition.
            return records.save(DONE, &Done { definition: Some(definition), ..done.clone() }).map(|()| None);
        };
        Ok((*recorded != definition).then(|| {
            let path = records.path(DONE);
            format!(
                "it is done, but its configuration differs from the one that ran. To rerun it, remove {}",
                path.display()
            )
        }))
    }

    pub(super) async fn record_done(
        &self,
        step: &Step,
        round: Arc<Round>,
        instance: Option<String>,
        outputs: &Outputs,
    ) -> Result<()> {
        if step.when == When::Always {
            return Ok(());
        }
        tokio::task::spawn_blocking(move || round.flush_programs()).await.map_err(Error::failed)?;
        let (public, secret): (Outputs, Outputs) = outputs
            .clone()
            .into_iter()
            .partition(|(_, value)| self.secrets.for_step(&step.name).mask_json(value) == *value);
        let private_values = self.secrets.for_step(&step.name).find_private_values(&public.clone().into());
        let withheld = secret.into_iter().map(|(name, _)| name).collect();
        let definition = Some(step.digest_definition(&self.plan.globals));
        let done = Done { instance, definition, outputs: public, withheld, private_values };
        self.shared.get_step_records(&step.name).save(DONE, &done)
    }

    /// Precedes the loss of a removed step's resource. If the step returns to the plan, it must create that again.
    pub(super) fn forget_removed_step(&self, step: &str) -> Result<()> {
        if self.shared.inventory.has_step(step) { Ok(()) } else { self.shared.get_step_records(step).remove(DONE) }
    }

    pub(super) fn forget_done(&self, step: &Step) -> Result<()> {
        if step.when == When::Always { Ok(()) } else { self.shared.get_step_records(&step.name).remove(DONE) }
    }
}
