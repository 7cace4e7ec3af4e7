//! Records which step of which plan created each resource. A claim is stored before its resource is created and
//! dropped after the resource is removed, so an interrupted run leaves no resource without an owner.

mod registry;
mod released;
mod resource;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::{Mutex, MutexGuard};

use serde::{Deserialize, Serialize};

pub use self::registry::{Description, Match, Registry};
pub use self::released::Adoption;
pub use self::resource::{Claim, Kind, Resource, has_generated_name, is_fragment_path};
use crate::error::{Error, Result};
use crate::plan::{Plan, When};
use crate::state::State;

const MAX_CLAIMS_PER_STEP: usize = 100_000;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Owner {
    plan_id: String,
    step: String,
}

/// One step's record, stored as `inventory/PLAN.STEP`.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Entry {
    /// `None` for an adopted step that has not run since.
    plugin: Option<String>,
    /// The digest of the config under which the step declared all of `claims`.
    config_digest: Option<String>,
    /// Release 0.1.0 ran the step, so the lines that it declares next count as added by it.
    adopts_lines: bool,
    #[serde(with = "pairs")]
    claims: BTreeMap<Resource, Claim>,
    /// It differs from the stored record.
    #[serde(skip)]
    is_unsaved: bool,
}

/// JSON has no structured keys.
mod pairs {
    use serde::{Deserialize, Deserializer, Serializer};

    use super::{BTreeMap, Claim, Resource};

    pub fn serialize<S: Serializer>(claims: &BTreeMap<Resource, Claim>, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(claims)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<Resource, Claim>, D::Error> {
        Ok(Vec::deserialize(deserializer)?.into_iter().collect())
    }
}

/// The call of a plugin that a step is making.
#[derive(Default)]
pub struct Invocation {
    pub plugin: String,
    pub config_digest: String,
    /// The granted service names and mount points that appear in the config.
    pub names_in_config: HashSet<String>,
}

#[derive(Default)]
struct PlanStep {
    runs_always: bool,
    invocation: Invocation,
    /// The resources that it has declared during `invocation`.
    declared: HashSet<Resource>,
}

/// Another step's claim on a resource.
pub struct OtherClaim {
    pub claim: Claim,
    pub step: String,
    /// The name or path of its plan. `None` for the current plan.
    pub plan: Option<String>,
    /// Its plan no longer exists, so it keeps nothing from being replaced or removed.
    pub is_abandoned: bool,
    /// Both steps declare the resource in every run of the current plan.
    pub is_competing: bool,
}

#[derive(Default)]
struct Tables {
    /// `None` for a plan with no identity, whose claims are not stored.
    plan_id: Option<String>,
    is_first_plan: bool,
    /// Also of the steps that have left the plan.
    unique_names: BTreeMap<String, String>,
    steps: HashMap<String, PlanStep>,
    /// By id: the name or path, and whether the plan is abandoned.
    other_plans: HashMap<String, (String, bool)>,
    entries: BTreeMap<Owner, Entry>,
    owners: HashMap<Resource, BTreeSet<Owner>>,
}

impl Tables {
    fn get_owner(&self, step: &str) -> Owner {
        Owner { plan_id: self.plan_id.clone().unwrap_or_default(), step: step.into() }
    }

    fn get_entry(&self, step: &str) -> Option<&Entry> {
        self.entries.get(&self.get_owner(step))
    }
}

pub struct Inventory {
    records: State,
    tables: Mutex<Tables>,
}

impl Inventory {
    pub fn new(state: &State) -> Self {
        Self { records: state.part("inventory"), tables: Mutex::default() }
    }

    fn lock_tables(&self) -> MutexGuard<'_, Tables> {
        self.tables.lock().unwrap()
    }

    /// Makes `plan` the current plan. `index` is that of its record in `registry`, if it has one.
    pub fn select_plan(&self, plan: &Plan, registry: &Registry, index: Option<usize>) {
        let record = index.map(|index| &registry.plans[index]);
        let mut tables = Tables {
            plan_id: record.map(|record| record.id.clone()),
            is_first_plan: index == Some(0),
            unique_names: record.map(|record| record.unique_names.clone()).unwrap_or_default(),
            ..Tables::default()
        };
        for step in &plan.steps {
            let runs_always = step.when == When::Always;
            tables.steps.insert(step.name.clone(), PlanStep { runs_always, ..PlanStep::default() });
        }
        for other in registry.plans.iter().filter(|other| Some(&other.id) != tables.plan_id.as_ref()) {
            tables.other_plans.insert(other.id.clone(), (other.describe(), other.is_abandoned()));
        }
        *self.lock_tables() = tables;
    }

    /// Reads the claims of all plans.
    pub fn load_claims(&self) -> Result<()> {
        let tables = &mut *self.lock_tables();
        for (key, _) in self.records.sizes() {
            // A temporary file starts with the dot.
            let Some((plan_id, step)) = key.split_once('.').filter(|(plan_id, _)| !plan_id.is_empty()) else {
                continue;
            };
            let owner = Owner { plan_id: plan_id.into(), step: step.into() };
            let entry: Entry = self.records.load(&key)?.unwrap_or_default();
            for resource in entry.claims.keys() {
                tables.owners.entry(resource.clone()).or_default().insert(owner.clone());
            }
            tables.entries.insert(owner, entry);
        }
        Ok(())
    }

    fn save_entry(&self, tables: &mut Tables, owner: &Owner) -> Result<()> {
        if tables.entries.get(owner).is_some_and(|entry| entry.claims.is_empty() && !entry.adopts_lines) {
            tables.entries.remove(owner);
        }
        if tables.plan_id.is_none() {
            return Ok(());
        }
        let key = format!("{}.{}", owner.plan_id, owner.step);
        let Some(entry) = tables.entries.get_mut(owner) else { return self.records.remove(&key) };
        self.records.save(&key, entry)?;
        entry.is_unsaved = false;
        Ok(())
    }

    pub fn get_unique_name(&self, step: &str) -> String {
        self.lock_tables().unique_names.get(step).map_or(step, String::as_str).into()
    }

    /// The key of a record that each plan has one of. The first plan uses the plain key, as release 0.1.0 did.
    pub fn get_plan_key(&self, key: &str) -> String {
        let tables = self.lock_tables();
        match &tables.plan_id {
            Some(id) if !tables.is_first_plan => format!("{key}-{id}"),
            _ => key.into(),
        }
    }

    pub fn has_step(&self, step: &str) -> bool {
        self.lock_tables().steps.contains_key(step)
    }

    pub fn has_owner(&self, resource: &Resource) -> bool {
        self.lock_tables().owners.get(resource).is_some_and(|owners| !owners.is_empty())
    }

    /// The steps that have left the current plan and still have a record.
    pub fn list_removed_steps(&self) -> Vec<String> {
        let tables = self.lock_tables();
        let own = tables.entries.keys().filter(|owner| Some(&owner.plan_id) == tables.plan_id.as_ref());
        own.filter(|owner| !tables.steps.contains_key(&owner.step)).map(|owner| owner.step.clone()).collect()
    }

    /// The plugin that made the step's claims.
    pub fn get_plugin(&self, step: &str) -> Option<String> {
        self.lock_tables().get_entry(step)?.plugin.clone()
    }

    pub fn adopts_lines(&self, step: &str) -> bool {
        self.lock_tables().get_entry(step).is_some_and(|entry| entry.adopts_lines)
    }

    pub fn get_claim(&self, step: &str, resource: &Resource) -> Option<Claim> {
        self.lock_tables().get_entry(step)?.claims.get(resource).cloned()
    }

    pub fn list_claims(&self, step: &str) -> BTreeMap<Resource, Claim> {
        self.lock_tables().get_entry(step).map(|entry| entry.claims.clone()).unwrap_or_default()
    }

    pub fn list_other_claims(&self, step: &str, resource: &Resource) -> Vec<OtherClaim> {
        let tables = self.lock_tables();
        let own = tables.get_owner(step);
        let runs_always = tables.steps.get(step).is_some_and(|step| step.runs_always);
        let mut claims = Vec::new();
        for owner in tables.owners.get(resource).into_iter().flatten().filter(|owner| **owner != own) {
            let (claim, step) = (tables.entries[owner].claims[resource].clone(), owner.step.clone());
            claims.push(if owner.plan_id == own.plan_id {
                let other = tables.steps.get(&step);
                let is_competing =
                    runs_always && other.is_some_and(|other| other.runs_always && other.declared.contains(resource));
                OtherClaim { claim, step, plan: None, is_abandoned: false, is_competing }
            } else {
                let (plan, is_abandoned) =
                    tables.other_plans.get(&owner.plan_id).cloned().unwrap_or((owner.plan_id.clone(), true));
                OtherClaim { claim, step, plan: Some(plan), is_abandoned, is_competing: false }
            });
        }
        claims
    }

    pub fn begin_invocation(&self, step: &str, invocation: Invocation) {
        if let Some(step) = self.lock_tables().steps.get_mut(step) {
            step.invocation = invocation;
            step.declared.clear();
        }
    }

    /// Keeps a claim that the step has, although the step does not change the resource.
    pub fn mark_declared(&self, step: &str, resource: Resource) {
        let tables = &mut *self.lock_tables();
        let is_claimed = tables.get_entry(step).is_some_and(|entry| entry.claims.contains_key(&resource));
        if let Some(step) = tables.steps.get_mut(step).filter(|_| is_claimed) {
            step.declared.insert(resource);
        }
    }

    /// Durably records `claims`, in place of the step's earlier claims on the same resources.
    pub fn add_claims(&self, step: &str, claims: Vec<(Resource, Claim)>) -> Result<()> {
        let tables = &mut *self.lock_tables();
        let owner = tables.get_owner(step);
        let Some(PlanStep { invocation, declared, .. }) = tables.steps.get_mut(step).filter(|_| !claims.is_empty())
        else {
            return Ok(());
        };
        let config_digest = Some(invocation.config_digest.clone());
        let new_entry = || Entry { config_digest: config_digest.clone(), ..Entry::default() };
        let entry = tables.entries.entry(owner.clone()).or_insert_with(new_entry);
        for (resource, mut claim) in claims {
            if entry.claims.len() >= MAX_CLAIMS_PER_STEP && !entry.claims.contains_key(&resource) {
                return Err(Error::failed(format!(
                    "a step can own at most {MAX_CLAIMS_PER_STEP} resources: split the step"
                )));
            }
            claim.is_named_in_config = invocation.names_in_config.contains(&resource.name);
            declared.insert(resource.clone());
            tables.owners.entry(resource.clone()).or_default().insert(owner.clone());
            entry.is_unsaved |= entry.claims.insert(resource, claim.clone()) != Some(claim);
        }
        if !entry.is_unsaved {
            return Ok(());
        }
        entry.plugin = Some(invocation.plugin.clone());
        if entry.config_digest != config_digest {
            // The claims now stem from two configs, and the plan may return to the first.
            entry.config_digest = None;
        }
        self.save_entry(tables, &owner)
    }

    fn adopt(&self, step: &str, claims: Vec<(Resource, Claim)>, adopts_lines: bool) -> Result<()> {
        let tables = &mut *self.lock_tables();
        let owner = tables.get_owner(step);
        let adopts_lines = adopts_lines && tables.steps.contains_key(step);
        if claims.is_empty() && !adopts_lines {
            return Ok(());
        }
        let entry = tables.entries.entry(owner.clone()).or_default();
        entry.adopts_lines = adopts_lines;
        for (resource, claim) in claims {
            tables.owners.entry(resource.clone()).or_default().insert(owner.clone());
            entry.claims.entry(resource).or_insert(claim);
        }
        self.save_entry(tables, &owner)
    }

    /// Whether another step needs the same resource. Two mounts at one mount point may be of different filesystems.
    pub fn is_shared(&self, step: &str, resource: &Resource) -> bool {
        let uuid = self.get_claim(step, resource).and_then(|claim| claim.uuid);
        self.list_other_claims(step, resource).iter().any(|other| !other.is_abandoned && other.claim.uuid == uuid)
    }

    /// Forgets a claim. [`Self::save_claims`] stores that, since removing a resource twice is safe.
    pub fn drop_claim(&self, step: &str, resource: &Resource) -> Result<()> {
        let tables = &mut *self.lock_tables();
        let owner = tables.get_owner(step);
        let Some(entry) = tables.entries.get_mut(&owner) else { return Ok(()) };
        let Some(dropped) = entry.claims.remove(resource) else { return Ok(()) };
        entry.is_unsaved = true;
        let owners = tables.owners.entry(resource.clone()).or_default();
        owners.remove(&owner);
        if resource.kind != Kind::Fragment {
            return Ok(());
        }
        // The remaining owners must recognize the content that this step wrote.
        for other in owners.clone() {
            if let Some(claim) = tables.entries.get_mut(&other).and_then(|entry| entry.claims.get_mut(resource))
                && !claim.digests.is_superset(&dropped.digests)
            {
                claim.digests.extend(dropped.digests.iter().cloned());
                self.save_entry(tables, &other)?;
            }
        }
        Ok(())
    }

    pub fn save_claims(&self, step: &str) -> Result<()> {
        let tables = &mut *self.lock_tables();
        let owner = tables.get_owner(step);
        match tables.entries.get(&owner) {
            Some(entry) if entry.is_unsaved => self.save_entry(tables, &owner),
            _ => Ok(()),
        }
    }

    /// The resources that the step owned under an earlier config, and did not declare in this invocation.
    pub fn list_undeclared(&self, step: &str) -> Vec<Resource> {
        let tables = self.lock_tables();
        let Some((entry, step)) = tables.get_entry(step).zip(tables.steps.get(step)) else { return Vec::new() };
        if entry.config_digest.as_ref() == Some(&step.invocation.config_digest) {
            return Vec::new();
        }
        entry.claims.keys().filter(|resource| !step.declared.contains(resource)).cloned().collect()
    }

    /// Records that the step's claims are exactly those of its current config.
    pub fn finish_invocation(&self, step: &str) -> Result<()> {
        let tables = &mut *self.lock_tables();
        let owner = tables.get_owner(step);
        let Some((entry, known)) = tables.entries.get_mut(&owner).zip(tables.steps.get(step)) else { return Ok(()) };
        let Invocation { plugin, config_digest, .. } = &known.invocation;
        if entry.config_digest.as_ref() == Some(config_digest) {
            return Ok(());
        }
        (entry.plugin, entry.config_digest) = (Some(plugin.clone()), Some(config_digest.clone()));
        entry.adopts_lines = false;
        self.save_entry(tables, &owner)
    }
}
