//! The namespace file and the admission controls: applied at start-up whatever their labels, and never pruned.

use bootwright_sdk::prelude::*;

use crate::api::Api;
use crate::config::{Config, Mode};
use crate::discovery::Discovery;
use crate::identity::Id;
use crate::inventory::{Owner, Set};
use crate::live::Snapshot;
use crate::manifest::Manifests;
use crate::plan::{Desired, Plan};
use crate::report::Report;
use crate::write::Writer;

const NAMESPACE: &str = "default";

pub struct Source<'a> {
    /// Its key in the config, and in the step's store.
    key: &'static str,
    path: &'a Path,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Attempt {
    /// Waits for nothing and reports no failure, so as not to hold up the addons.
    First,
    /// After the addons, which may have brought a namespace or a definition that was missing.
    Last,
}

impl<'a> Source<'a> {
    pub fn namespace_file(config: &'a Config) -> Option<Self> {
        config.namespace_file.as_ref().map(|path| Self { key: "namespace-file", path })
    }

    pub fn admission_controls(config: &'a Config) -> Option<Self> {
        config.admission_controls.as_ref().map(|path| Self { key: "admission-controls", path })
    }

    /// True if another attempt has nothing to add.
    pub fn apply(&self, api: &Api, config: &Config, report: &mut Report, attempt: Attempt) -> Result<bool> {
        let Some(manifests) = fs::optional(Manifests::read(self.path))? else {
            step::info(format!("{}: there is no {}", self.key, self.path));
            return Ok(true);
        };
        let ids: Vec<_> = manifests.objects.iter().map(|object| &object.id).collect();
        let mut discovery = Discovery::read(api, &ids);
        report.foreseen.add_kinds_to(&mut discovery);
        let desired = desired(&manifests, &discovery);
        let snapshot = Snapshot::read(api, &discovery, desired.wanted.keys());
        // Every master does this, leader or not, so the receipts are kept here and not in the cluster.
        let stored = step::recall(self.key)?.and_then(|bytes| serde_json::from_slice::<Set>(&bytes).ok());
        let mut entries = stored.as_ref().map(Set::entries).unwrap_or_default();
        entries.retain(|id, _| desired.wanted.contains_key(id));
        let plan = Plan::new(&desired, &snapshot, &entries);

        let mut writer = Writer { api, config, report, entries: &mut entries, inventory: None };
        let is_done = match attempt {
            Attempt::First => {
                let (others, interceptors) = plan.split_interceptors();
                writer.try_all(others) && interceptors.is_empty() && plan.failures.is_empty()
            }
            Attempt::Last => {
                let failures = [plan.failures.clone(), writer.write_all(&plan.writes)].concat();
                report.failures.extend(failures);
                true
            }
        };
        if is_done {
            desired.notices.iter().for_each(step::warn);
        }
        let owner = Owner { step: step::current().name, path: self.path.to_string(), namespace: NAMESPACE.into() };
        let set = Set::new(owner, &entries);
        if stored.as_ref() != Some(&set) {
            step::remember(self.key, Some(&serde_json::to_vec(&set).context(self.key)?))?;
        }
        Ok(is_done)
    }
}

fn desired<'a>(manifests: &'a Manifests, discovery: &Discovery) -> Desired<'a> {
    Desired::new(manifests, discovery, NAMESPACE, Mode::Reconcile)
}

/// The objects of both sources, which a pass must not prune though they were addons once.
pub fn declared(config: &Config, discovery: &Discovery) -> Result<Vec<Id>> {
    let mut ids = Vec::new();
    for path in config.namespace_file.iter().chain(&config.admission_controls) {
        let Some(manifests) = fs::optional(Manifests::read(path))? else { continue };
        if let Some(error) = manifests.errors.first() {
            return Err(Error::failed(error));
        }
        ids.extend(desired(&manifests, discovery).declared);
    }
    Ok(ids)
}
