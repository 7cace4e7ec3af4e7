//! The identity of each plan that has run with this state directory.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::released::ReleasedRun;
use crate::boot::{PLAN_DIRECTORY, PLAN_FILE, USER_DATA_DIRECTORY};
use crate::digest::fingerprint;
use crate::error::Result;
use crate::paths;
use crate::plan::Plan;
use crate::state::State;

const KEY: &str = "plans.json";

#[derive(Default, Serialize, Deserialize)]
pub struct Registry {
    pub plans: Vec<PlanRecord>,
    /// The last run of release 0.1.0, if that release used this state directory.
    pub released: Option<ReleasedRun>,
    /// A plan has been recognized as the plan of that run, so no other is.
    #[serde(default)]
    pub has_released_plan: bool,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct PlanRecord {
    pub id: String,
    name: Option<String>,
    /// The paths that it was run from. A plan that came through a pipe has none.
    paths: BTreeSet<String>,
    /// The digest of each step's definition at its last run.
    definitions: BTreeMap<String, String>,
    /// The name under which each step keeps records and generates files. It includes steps that have left the plan.
    pub unique_names: BTreeMap<String, String>,
}

/// What identifies a plan that is about to run.
pub struct Description {
    name: Option<String>,
    /// As given, then with links resolved.
    paths: Vec<String>,
    definitions: BTreeMap<String, String>,
}

pub enum Match {
    Same(usize),
    /// A plan with identical steps still exists in another directory.
    Copy(usize),
    New,
}

impl Description {
    /// `None` for a plan that has no file, and so no identity.
    pub fn new(plan: &Plan) -> Option<Self> {
        let file = plan.file.as_ref()?;
        let mut paths = Vec::new();
        for path in [std::path::absolute(file), file.canonicalize()].into_iter().flatten() {
            let is_descriptor = ["/proc", "/dev/fd", "/dev/stdin"].iter().any(|prefix| path.starts_with(prefix));
            if path.is_file() && !is_descriptor {
                paths.push(path.to_string_lossy().into_owned());
            }
        }
        let definitions = plan.steps.iter().map(|step| (step.name.clone(), step.digest_definition(&plan.globals)));
        Some(Self { name: plan.name.clone(), paths, definitions: definitions.collect() })
    }
}

impl PlanRecord {
    fn has_file(&self) -> bool {
        self.paths.iter().any(|path| Path::new(path).exists())
    }

    /// Whether nothing identifies it any more. Another plan may take over its resources.
    pub fn is_abandoned(&self) -> bool {
        self.name.is_none() && !self.has_file()
    }

    pub fn describe(&self) -> String {
        self.name.clone().or_else(|| self.paths.first().cloned()).unwrap_or_else(|| self.id.clone())
    }

    /// The number of unchanged steps, if `description` keeps most of the step names and half of those steps are unchanged.
    fn count_shared_steps(&self, description: &Description) -> Option<usize> {
        let kept_count = self.definitions.keys().filter(|step| description.definitions.contains_key(*step)).count();
        let is_unchanged = |(step, digest): &(&String, &String)| description.definitions.get(*step) == Some(*digest);
        let unchanged_count = self.definitions.iter().filter(is_unchanged).count();
        (kept_count * 2 > self.definitions.len() && unchanged_count * 2 >= kept_count).then_some(unchanged_count)
    }
}

impl Registry {
    pub fn load(state: &State) -> Result<Self> {
        match state.load(KEY)? {
            Some(registry) => Ok(registry),
            None => Ok(Self { released: ReleasedRun::load(state), ..Self::default() }),
        }
    }

    pub fn save(&self, state: &State) -> Result<()> {
        if self.plans.is_empty() && self.released.is_none() { Ok(()) } else { state.save(KEY, self) }
    }

    pub fn find_plan(&self, description: &Description) -> Match {
        let records = || self.plans.iter().enumerate();
        if description.name.is_some()
            && let Some((index, _)) = records().find(|(_, record)| record.name == description.name)
        {
            return Match::Same(index);
        }
        for path in &description.paths {
            let has_other_name = |record: &PlanRecord| record.name.is_some() && description.name.is_some();
            if let Some((index, _)) =
                records().find(|(_, record)| record.paths.contains(path) && !has_other_name(record))
            {
                return Match::Same(index);
            }
        }
        // `install` and `boot` store a copy of a plan, and leave the original where it is.
        let boot_paths = [PLAN_DIRECTORY, USER_DATA_DIRECTORY].map(|directory| paths::join(directory, PLAN_FILE));
        let is_installed = description.name.is_none() && description.paths.iter().any(|path| boot_paths.contains(path));
        let unnamed = || records().filter(|(_, record)| record.name.is_none());
        let moved = unnamed().filter(|(_, record)| is_installed || !record.has_file());
        let candidates = moved.filter_map(|(index, record)| Some((record.count_shared_steps(description)?, index)));
        if let Some((_, index)) = candidates.max() {
            return Match::Same(index);
        }
        let is_identical =
            |record: &PlanRecord| !record.definitions.is_empty() && record.definitions == description.definitions;
        let Some((index, original)) = unnamed().find(|(_, record)| is_identical(record)) else { return Match::New };
        let is_beside_original =
            |path: &String| original.paths.iter().any(|other| paths::split(other).0 == paths::split(path).0);
        match description.name {
            Some(_) => Match::New,
            None if description.paths.iter().any(is_beside_original) => Match::Same(index),
            None => Match::Copy(index),
        }
    }

    /// Returns the index of the new record. Its id is reproducible, so that an interrupted first run gets it again.
    pub fn add_plan(&mut self, description: &Description) -> usize {
        let seed = description.name.as_ref().or(description.paths.first()).cloned().unwrap_or_default();
        let mut id = fingerprint(&[&seed])[..8].to_owned();
        while self.plans.iter().any(|record| record.id == id) {
            id = fingerprint(&[&id])[..8].to_owned();
        }
        self.plans.push(PlanRecord { id, ..PlanRecord::default() });
        self.plans.len() - 1
    }

    /// Whether the last run of release 0.1.0 was of this plan.
    pub fn is_released_plan(&self, description: &Description) -> bool {
        let has_step = |step: &str| description.definitions.contains_key(step);
        let run = self.released.as_ref().filter(|_| !self.has_released_plan);
        run.is_some_and(|run| description.paths.iter().any(|path| run.is_of_plan(path, has_step)))
    }

    /// Brings the record at `index` up to date, and gives each new step its unique name.
    pub fn update_plan(&mut self, index: usize, description: &Description) {
        // A file that has not changed since the released run keeps its records, even if another plan ran first.
        let released_run = self
            .released
            .as_ref()
            .filter(|run| description.paths.iter().any(|path| run.matches_path(path) && run.is_older(Path::new(path))));
        let taken: HashSet<&String> = self.plans.iter().flat_map(|record| record.unique_names.values()).collect();
        let mut new_names = Vec::new();
        for step in description.definitions.keys().filter(|step| !self.plans[index].unique_names.contains_key(*step)) {
            // Release 0.1.0 kept the records of all plans under the plain name.
            let is_plain = !taken.contains(step) || released_run.is_some_and(|run| run.steps.contains_key(step));
            let unique_name = if is_plain { step.clone() } else { format!("{step}-{}", self.plans[index].id) };
            new_names.push((step.clone(), unique_name));
        }
        for record in &mut self.plans {
            record.paths.retain(|path| !description.paths.contains(path));
        }
        let record = &mut self.plans[index];
        record.paths.retain(|path| Path::new(path).exists());
        record.paths.extend(description.paths.iter().cloned());
        record.name = description.name.clone().or(record.name.take());
        record.definitions.clone_from(&description.definitions);
        record.unique_names.extend(new_names);
    }
}
