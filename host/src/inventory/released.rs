//! Infers owners for what release 0.1.0 created. That release recorded neither plans nor resources.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};
use std::time::UNIX_EPOCH;

use serde::{Deserialize, Serialize};

use super::{Claim, Inventory, Kind, Resource};
use crate::access::fstab;
use crate::digest::Digest;
use crate::error::Result;
use crate::events::Status;
use crate::machine::Machine;
use crate::state::State;

/// Owns the services of the plan whose step is unknown. No step can have this name.
const UNKNOWN_STEP: &str = "release-0.1.0";
/// File times come from a coarser clock than the run's own.
const CLOCK_TOLERANCE_MS: u64 = 50;

/// The relevant fields of `last-run.json`.
#[derive(Serialize, Deserialize)]
pub struct ReleasedRun {
    /// As it was typed, so it may be relative.
    plan: PathBuf,
    started_at: u64,
    duration_ms: u64,
    pub steps: BTreeMap<String, ReleasedStep>,
    /// Only later releases write this field.
    #[serde(skip_serializing)]
    orphans: Option<serde::de::IgnoredAny>,
}

#[derive(Serialize, Deserialize)]
pub struct ReleasedStep {
    status: Option<Status>,
}

impl ReleasedRun {
    /// A damaged record is no evidence, and the run that follows replaces it.
    pub(super) fn load(state: &State) -> Option<Self> {
        state.load::<Self>("last-run.json").ok()?.filter(|run| run.orphans.is_none())
    }

    /// Whether `path` can be the one that was typed. The working directory of the run was not recorded.
    pub(super) fn matches_path(&self, path: &str) -> bool {
        let suffix: PathBuf = self.plan.components().filter(|part| matches!(part, Component::Normal(_))).collect();
        if self.plan.is_absolute() { self.plan == Path::new(path) } else { Path::new(path).ends_with(suffix) }
    }

    /// Whether the run was of the plan at `path`. A relative path needs half of the step names as further evidence.
    pub(super) fn is_of_plan(&self, path: &str, has_step: impl Fn(&str) -> bool) -> bool {
        let kept_count = self.steps.keys().filter(|step| has_step(step)).count();
        self.matches_path(path) && (self.plan.is_absolute() || kept_count * 2 >= self.steps.len())
    }

    pub(super) fn is_older(&self, path: &Path) -> bool {
        get_modified_ms(path) <= self.started_at
    }

    fn has_written(&self, path: &Path) -> bool {
        let end_ms = self.started_at.saturating_add(self.duration_ms).saturating_add(CLOCK_TOLERANCE_MS);
        (self.started_at.saturating_sub(CLOCK_TOLERANCE_MS)..=end_ms).contains(&get_modified_ms(path))
    }
}

fn get_modified_ms(path: &Path) -> u64 {
    let modified = path.metadata().and_then(|metadata| metadata.modified()).unwrap_or(UNIX_EPOCH);
    modified.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}

/// Runs once for each plan, before the plan is registered.
pub struct Adoption<'a> {
    pub run: &'a ReleasedRun,
    pub inventory: &'a Inventory,
    pub state: &'a State,
    pub machine: &'a Machine,
}

impl Adoption<'_> {
    /// `services` are those that the step's grants name.
    pub fn adopt_step(&self, step: &str, services: &BTreeSet<String>) -> Result<()> {
        let mut claims = Vec::new();
        for name in services {
            if self.state.part("services").read(&format!("{name}.json"))?.is_some() {
                claims.push((Resource::new(Kind::Service, name), Claim::default()));
            }
        }
        for directory in ["sysctl.d", "modules-load.d"] {
            let path = format!("/etc/{directory}/zz-bootwright-{step}.conf");
            if let Some(content) = self.machine.read_file(&path)? {
                let claim = Claim { digests: [Digest::of(&content).hex()].into(), ..Claim::default() };
                claims.push((Resource::new(Kind::Fragment, &path), claim));
            }
        }
        let records = self.state.of_step(step);
        let disks: BTreeMap<String, String> = records.load("host-disks")?.unwrap_or_default();
        if !disks.is_empty() {
            let table = self.machine.read_file(fstab::PATH)?.unwrap_or_default();
            for (source, mount_point) in fstab::list_own_lines(&table) {
                if let Some((device, uuid)) = disks.iter().find(|(_, uuid)| source == format!("UUID={uuid}")) {
                    let claim = Claim { source: Some(device.clone()), uuid: Some(uuid.clone()), ..Claim::default() };
                    claims.push((Resource::new(Kind::Mount, &mount_point), claim));
                    claims.push((Resource::new(Kind::FstabLine, &mount_point), Claim::default()));
                }
            }
        }
        let status = self.run.steps.get(step).and_then(|step| step.status);
        self.inventory.adopt(step, claims, matches!(status, Some(Status::Changed | Status::Unchanged)))
    }

    /// For the plan of the released run: adopts the steps that have left it, and the services that the run started.
    pub fn adopt_remainder(&self) -> Result<()> {
        for step in self.run.steps.keys().filter(|step| !self.inventory.has_step(step)) {
            self.adopt_step(step, &BTreeSet::new())?;
        }
        let records = self.state.part("services");
        let mut claims = Vec::new();
        for (key, _) in records.sizes() {
            let Some(name) = key.strip_suffix(".json") else { continue };
            let service = Resource::new(Kind::Service, name);
            let is_of_run = self.run.steps.contains_key(name) || self.run.has_written(&records.path(&key));
            if is_of_run && !self.inventory.has_owner(&service) {
                claims.push((service, Claim::default()));
            }
        }
        self.inventory.adopt(UNKNOWN_STEP, claims, false)
    }
}
