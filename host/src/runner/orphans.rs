//! The resources of steps that have left the plan: which are removed, when, and how the rest is reported.

use std::collections::HashSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Asked, Options, Runner, StepResult};
use crate::access::{Access, Round, get_removal_order};
use crate::error::Result;
use crate::events::{Status, StepLog};
use crate::grants::Grants;
use crate::inventory::{Claim, Kind, Resource};
use crate::plan::{Node, Step, When};

/// A resource that is still on the machine, although no step declares it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Orphan {
    /// The step that created it.
    pub step: String,
    #[serde(flatten)]
    pub resource: Resource,
    /// Why it was kept, and the remedy.
    pub reason: String,
}

impl Orphan {
    pub fn describe(&self) -> String {
        format!("orphaned {} of step {}: {}", self.resource, self.step, self.reason)
    }
}

#[derive(Clone, Default)]
pub struct Cleanup {
    /// Each removal, with the step whose resource it was.
    pub changes: Vec<(String, String)>,
    pub orphans: Vec<Orphan>,
    /// A removal that was due has failed.
    pub has_failed: bool,
}

struct Candidate {
    step: String,
    /// The plugin that created the resource, if it is known.
    plugin: Option<String>,
    resource: Resource,
    claim: Claim,
}

impl Runner {
    fn list_orphan_candidates(&self) -> Vec<Candidate> {
        let inventory = &self.shared.inventory;
        let mut candidates = Vec::new();
        for step in inventory.list_removed_steps() {
            let plugin = inventory.get_plugin(&step);
            for (resource, claim) in inventory.list_claims(&step) {
                candidates.push(Candidate { step: step.clone(), plugin: plugin.clone(), resource, claim });
            }
        }
        candidates.sort_by_cached_key(|candidate| get_removal_order(&candidate.resource));
        candidates
    }

    /// Whether `step` could be the removed step under a new name.
    fn has_same_plugin(&self, step: &Step, candidate: &Candidate) -> bool {
        self.plugins_of(step).any(|(_, plugin)| candidate.plugin.as_ref().is_none_or(|name| *name == plugin.name))
    }

    /// Before any step starts, removes the orphans that no step can take over: they may hold a port or a mount point.
    pub(super) async fn remove_unclaimable_orphans(&self, options: &Options, cleanup: &mut Cleanup) {
        let mut candidates = self.list_orphan_candidates();
        candidates.retain(|candidate| options.prune || !candidate.resource.kind.requires_prune());
        if candidates.is_empty() || !options.only.is_empty() {
            return;
        }
        let (mut accesses, mut undecided) = (Vec::new(), Vec::new());
        for (step, asked) in self.plan.steps.iter().zip(self.preflight().await.asked) {
            let round = self.quiet_round(&step.name);
            accesses.extend(
                asked
                    .iter()
                    .filter_map(Asked::get_grants)
                    .map(|grants| Access::for_run(round.clone(), grants.clone(), None)),
            );
            if !asked.iter().all(|asked| matches!(asked, Asked::Exactly(_) | Asked::NotRun)) {
                undecided.push((step, self.evaluate_known(step)));
            }
        }
        let mut unclaimable = Vec::new();
        for candidate in candidates {
            let Candidate { resource, claim, .. } = &candidate;
            let mut is_claimable = undecided.iter().any(|(step, config)| {
                self.has_same_plugin(step, &candidate)
                    && (!claim.is_named_in_config || contains_text(config, &resource.name))
            });
            for access in &accesses {
                is_claimable = is_claimable || access.covers_resource(resource, claim).await.unwrap_or(true);
            }
            if !is_claimable {
                unclaimable.push(candidate);
            }
        }
        self.remove_orphans(unclaimable, options, cleanup).await;
    }

    /// Before any step starts, unmounts where a mount point passes from one step of the plan to another, since the
    /// second may run first.
    pub(super) async fn vacate_mount_points(&self, options: &Options, cleanup: &mut Cleanup) {
        let mut moved = Vec::new();
        for (index, step) in self.plan.steps.iter().enumerate().filter(|(_, step)| step.when == When::Always) {
            for (resource, claim) in self.shared.inventory.list_claims(&step.name) {
                if resource.kind == Kind::Mount && !contains_text(&self.evaluate_known(step), &resource.name) {
                    moved.push((index, Candidate { step: step.name.clone(), plugin: None, resource, claim }));
                }
            }
        }
        if moved.is_empty() || !options.only.is_empty() {
            return;
        }
        let asked = self.preflight().await.asked;
        let mut vacated = Vec::new();
        for (index, candidate) in moved {
            let Candidate { step, resource, claim, .. } = &candidate;
            let has_point = |grants: &&Grants| grants.mount.iter().any(|grant| grant.at == resource.name);
            let has_left =
                asked[index].iter().all(|asked| matches!(asked, Asked::Exactly(grants) if !has_point(&grants)));
            let Some(grants) = asked.iter().flatten().filter_map(Asked::get_grants).find(has_point) else { continue };
            let successor = Access::for_run(self.quiet_round(step), grants.clone(), None);
            if has_left && !successor.covers_resource(resource, claim).await.unwrap_or(true) {
                vacated.push(candidate);
            }
        }
        self.remove_orphans(vacated, options, cleanup).await;
    }

    /// After every step has a result, removes the remaining orphans or lists them.
    pub(super) async fn settle_orphans(
        &self,
        options: &Options,
        results: &[Arc<StepResult>],
        cleanup: &mut Cleanup,
    ) -> Result<()> {
        // What could not be removed before is tried again.
        (cleanup.orphans, cleanup.has_failed) = (Vec::new(), false);
        let inventory = &self.shared.inventory;
        let steps = || self.plan.steps.iter().zip(results);
        let is_unfinished = |result: &StepResult| !result.status.is_ok() || result.status == Status::Unknown;
        let unfinished: Vec<&Step> =
            steps().filter(|(_, result)| is_unfinished(result)).map(|(step, _)| step).collect();
        let mut removable = Vec::new();
        for candidate in self.list_orphan_candidates() {
            let Candidate { step, resource, .. } = &candidate;
            let reason = if resource.kind != Kind::Lines && inventory.is_shared(step, resource) {
                // A renamed step has taken it over.
                self.forget_removed_step(step)?;
                inventory.drop_claim(step, resource)?;
                continue;
            } else if !options.only.is_empty() {
                "a run with --only removes no orphan".into()
            } else if let Some(successor) = unfinished.iter().find(|other| self.has_same_plugin(other, &candidate)) {
                format!("step {} may take it over, and has not finished", successor.name)
            } else if resource.kind.requires_prune() && !options.prune {
                "`bootwright run --prune` removes it".into()
            } else {
                removable.push(candidate);
                continue;
            };
            cleanup.orphans.push(Orphan { step: candidate.step, resource: candidate.resource, reason });
        }
        // A dependent service may have released a step's old mount by now.
        for (step, result) in steps() {
            for resource in result.busy_mounts.iter().cloned() {
                removable.push(Candidate { step: step.name.clone(), plugin: None, resource, claim: Claim::default() });
            }
        }
        self.remove_orphans(removable, options, cleanup).await;
        inventory.list_removed_steps().iter().try_for_each(|step| inventory.save_claims(step))
    }

    async fn remove_orphans(&self, candidates: Vec<Candidate>, options: &Options, cleanup: &mut Cleanup) {
        let mut kept_mount_points = HashSet::new();
        // A step's files share one update of the inventory.
        let is_same_batch = |one: &Candidate, other: &Candidate| {
            one.step == other.step && one.resource.kind == other.resource.kind && !one.resource.kind.requires_prune()
        };
        for batch in candidates.chunk_by(is_same_batch) {
            let Candidate { step, resource, .. } = &batch[0];
            if resource.kind == Kind::FstabLine && kept_mount_points.contains(&resource.name) {
                continue;
            }
            let log = StepLog::new(step, self.secrets.clone(), options.observer.clone());
            let round = Round::start(self.shared.clone(), log, None);
            let resources: Vec<Resource> = batch.iter().map(|candidate| candidate.resource.clone()).collect();
            let removal = async {
                self.forget_removed_step(step)?;
                round.release_resources(resources.clone()).await
            };
            let (kept, reason) = match round.bounded(removal).await {
                Ok(busy_mounts) => {
                    cleanup.has_failed |= options.prune && !busy_mounts.is_empty();
                    (busy_mounts, "it is in use. Stop what uses it, and run again".into())
                }
                Err(error) => {
                    cleanup.has_failed = true;
                    (resources, round.log.presentable(&error.message))
                }
            };
            cleanup.changes.extend(round.log.changes().into_iter().map(|change| (step.clone(), change)));
            for resource in
                kept.into_iter().filter(|resource| self.shared.inventory.get_claim(step, resource).is_some())
            {
                kept_mount_points.insert(resource.name.clone());
                cleanup.orphans.push(Orphan { step: step.clone(), resource, reason: reason.clone() });
            }
        }
    }
}

fn contains_text(node: &Node, part: &str) -> bool {
    node.value.scalar().is_some_and(|text| text.contains(part))
        || node.value.children().any(|child| contains_text(child, part))
}
