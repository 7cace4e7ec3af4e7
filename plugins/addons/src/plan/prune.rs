//! Decides what becomes of objects that were applied and are no longer in the files.

use super::{Desired, Failure};
use crate::config::Config;
use crate::discovery::Discovery;
use crate::identity::{Id, member_path};
use crate::inventory::{Claim, Entry};
use crate::live::Snapshot;
use crate::manifest::Manifests;

pub struct Deletion {
    pub id: Id,
    pub path: String,
    /// The precondition.
    pub uid: String,
    /// The file that held it.
    pub file: String,
}

#[derive(Default)]
pub struct Pruning {
    pub deletions: Vec<Deletion>,
    /// These stay in the cluster and in the inventory, for the reason given.
    pub kept: Vec<(Id, String)>,
    /// These leave the inventory untouched: they are gone, or no longer ours.
    pub forgotten: Vec<Id>,
    pub notices: Vec<String>,
}

impl Pruning {
    pub fn new(
        config: &Config,
        manifests: &Manifests,
        desired: &Desired,
        claim: &Claim,
        discovery: &Discovery,
        snapshot: &Snapshot,
    ) -> Self {
        let mut pruning = Self::default();
        for (id, entry) in &claim.entries {
            if desired.declared.contains(id) {
                pruning.forgotten.extend(desired.released.get(id).cloned());
                continue;
            }
            let (collection, live) = match (discovery.collection(id), snapshot.get(id)) {
                (Err(error), _) | (_, Err(error)) => {
                    pruning.kept.push((id.clone(), error.message));
                    continue;
                }
                // The kind may be back, as when the server has only just started.
                (Ok(None), _) => continue,
                (Ok(Some(collection)), Ok(live)) => (collection, live),
            };
            let Some(live) = live.filter(|live| !live.terminating) else {
                pruning.forgotten.push(id.clone());
                continue;
            };
            // One object can be served by two groups.
            let is_namesake = |other: &&Id| other.name == id.name && other.kind == id.kind;
            let namesakes = || desired.declared.iter().filter(is_namesake).filter(|o| o.namespace == id.namespace);
            let is_alias = |other: &Id| match snapshot.get(other) {
                Ok(Some(other)) => other.uid == live.uid,
                // One that is ignored is not read.
                _ => desired.released.contains(other) && !desired.wanted.contains_key(other),
            };
            if namesakes().any(is_alias) {
                pruning.forgotten.push(id.clone());
            } else if let Some(error) = namesakes().find_map(|other| snapshot.get(other).err()) {
                pruning.kept.push((id.clone(), error.message));
            } else if !entry.covers(live) {
                pruning.disown(id, "it is not the object that was applied");
            } else if claim.others.contains(id) {
                pruning.disown(id, "it was applied from another directory too");
            } else if let Some(reason) = reason_to_keep(id, entry, config, manifests, desired, claim) {
                pruning.kept.push((id.clone(), reason));
            } else {
                let path = member_path(&collection, id);
                pruning.deletions.push(Deletion {
                    id: id.clone(),
                    path,
                    uid: live.uid.clone(),
                    file: entry.file.clone(),
                });
            }
        }
        pruning
    }

    fn disown(&mut self, id: &Id, reason: &str) {
        self.forgotten.push(id.clone());
        self.notices.push(format!("{id} is not in the files, and is left alone from now on: {reason}"));
    }

    /// After a failure the files are no guide: what did not apply may be the replacement of what
    /// would be pruned. A webhook that caused every failure may still go, or nothing ever could.
    pub fn hold_after(&mut self, failures: &[Failure]) {
        let is_blocked_by_webhook = |failure: &Failure| {
            failure.id.as_ref().is_some_and(|id| !id.intercepts())
                && failure.error.message.contains("failed calling webhook")
        };
        let only_webhooks = failures.iter().all(is_blocked_by_webhook);
        let may_go = |id: &Id| failures.is_empty() || (only_webhooks && id.kind.ends_with("WebhookConfiguration"));
        for held in self.deletions.extract_if(.., |deletion| !may_go(&deletion.id)) {
            self.kept.push((held.id, "nothing is pruned until every manifest applies".into()));
        }
    }
}

fn reason_to_keep(
    id: &Id,
    entry: &Entry,
    config: &Config,
    manifests: &Manifests,
    desired: &Desired,
    claim: &Claim,
) -> Option<String> {
    let hollow_of = |entry: &Entry| {
        let is_whole_name = |rest: &str| rest.is_empty() || rest.starts_with('/');
        manifests.hollow.iter().find(|hollow| entry.file.strip_prefix(*hollow).is_some_and(is_whole_name))
    };
    // A definition is named PLURAL.GROUP. Where the plural of an object is not known, its group decides.
    let depends = |other: &&Id| match id {
        _ if id.is_namespace() => other.namespace == id.name,
        _ => id.name.split_once('.').is_some_and(|(plural, group)| match desired.wanted.get(*other) {
            Some(wanted) => other.group_kind().0 == group && wanted.collection.rsplit('/').next() == Some(plural),
            None => other.group_kind().0 == group,
        }),
    };
    if manifests.objects.is_empty() && !config.prune_when_empty {
        Some(format!("{} holds no object at all; `prune-when-empty: true` prunes even so", config.path))
    } else if let Some(hollow) = hollow_of(entry) {
        Some(format!(
            "{hollow} is now a blank file, a hidden non-manifest or a link to a directory; remove it to prune"
        ))
    } else if !config.may_prune(id) {
        let why = if id.holds_data() { "deleting it destroys data" } else { "`prune-only` does not list its kind" };
        Some(format!("{why}; delete it yourself, or add {} to `prune-also`", id.kind))
    } else if id.is_namespace() || id.is_definition() {
        let in_hollow = claim.entries.iter().filter(|(_, entry)| hollow_of(entry).is_some()).map(|(id, _)| id);
        let staying = desired.declared.iter().chain(&claim.others);
        staying.chain(in_hollow).find(depends).map(|other| format!("{other} would go with it"))
    } else {
        None
    }
}
