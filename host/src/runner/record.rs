//! The record of a run, which `status` reads while it goes on and afterwards.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::Orphan;
use crate::error::Result;
use crate::events::Status;
use crate::machine::real::processes;
use crate::machine::{Instance, Services};
use crate::state::State;

const KEY: &str = "last-run.json";
/// Keeps the sums of a damaged record's times from overflowing.
const LONGEST_MS: u64 = 1 << 42;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    Running,
    /// It has failed for now, and will go again.
    Retrying,
    Ok,
    Failed,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct RunRecord {
    pub status: Phase,
    /// What there is to say beyond the steps.
    pub note: Option<String>,
    pub plan: Option<String>,
    /// Milliseconds since 1970.
    pub started_at: u64,
    pub duration_ms: u64,
    pub steps: indexmap::IndexMap<String, StepRecord>,
    #[serde(default)]
    pub orphans: Vec<Orphan>,
    /// The boot and the process that ran it.
    epoch: String,
    process: Option<Instance>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct StepRecord {
    /// `None` until it has ended.
    pub status: Option<Status>,
    pub started_ms: Option<u64>,
    pub duration_ms: u64,
    pub error: Option<String>,
    /// While it runs: what it last said it was doing, or warned of.
    pub doing: Option<String>,
    pub waited_for: Vec<String>,
    /// The services that were running when it succeeded.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub services: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_optional: bool,
}

fn unix_millis() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

impl RunRecord {
    pub(super) fn new(status: Phase, note: Option<String>) -> Self {
        let (epoch, process) = (processes::epoch(), processes::instance(std::process::id()));
        Self {
            status,
            note,
            plan: None,
            started_at: unix_millis(),
            duration_ms: 0,
            steps: Default::default(),
            orphans: Vec::new(),
            epoch,
            process,
        }
    }

    /// For a boot that ends before it has a plan to run.
    pub fn conclude_without_plan(state: &State, status: Phase, note: String) -> Result<()> {
        let _held = state.lock()?;
        Self::new(status, Some(note)).store(state)
    }

    /// Only a verdict is synced: after a power cut, no run is going on.
    pub(super) fn store(&self, state: &State) -> Result<()> {
        let save = || if self.has_ended() { state.save(KEY, self) } else { state.save_unsynced(KEY, self) };
        // On a full disk, no record is better than an older run's verdict, and its space may do for this one.
        save().or_else(|_| state.remove(KEY).and_then(|()| save()))
    }

    /// The run that is going on, or else the last.
    pub fn load(state: &State) -> Result<Option<Self>> {
        let Some(mut record) = state.load::<Self>(KEY)? else { return Ok(None) };
        for step in record.steps.values_mut() {
            step.started_ms = step.started_ms.map(|start| start.min(LONGEST_MS));
            step.duration_ms = step.duration_ms.min(LONGEST_MS);
        }
        if record.has_ended() {
            return Ok(Some(record));
        } else if record.is_of_this_boot() && record.process.is_some_and(processes::is_alive) {
            record.duration_ms = unix_millis().saturating_sub(record.started_at);
        } else if state.load::<Self>(KEY)?.is_some_and(|now| now.has_ended() || now.process != record.process) {
            // It ended while we looked.
            return Self::load(state);
        } else {
            record.status = Phase::Failed;
            record.note = Some("the run was killed, or the machine went down, before it ended".into());
            for step in record.steps.values_mut().filter(|step| step.status.is_none()) {
                step.status = Some(if step.started_ms.is_some() { Status::Failed } else { Status::Blocked });
                step.error =
                    Some(step.doing.take().map_or("it was cut off".into(), |doing| format!("it was cut off: {doing}")));
            }
        }
        for step in record.steps.values_mut().filter(|step| step.status.is_none()) {
            step.duration_ms = record.duration_ms.saturating_sub(step.started_ms.unwrap_or(u64::MAX));
        }
        Ok(Some(record))
    }

    /// Whether `status` must look at the machine: the run succeeded in starting services on this boot.
    pub fn has_services(&self) -> bool {
        self.has_ended() && self.is_of_this_boot() && self.steps.values().any(|step| !step.services.is_empty())
    }

    /// Shows a step as failed if one of its services has stopped since the run.
    pub async fn check_services(&mut self, services: &dyn Services) -> Result<()> {
        for step in self.steps.values_mut() {
            for name in &step.services {
                if services.running(name).await?.is_none() {
                    step.status = Some(Status::Failed);
                    step.error =
                        Some(format!("the service {name} is no longer running. Run the plan again to start it"));
                    if !step.is_optional {
                        self.status = Phase::Failed;
                    }
                }
            }
        }
        Ok(())
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.status, Phase::Ok | Phase::Failed)
    }

    pub fn is_by(&self, pid: u32) -> bool {
        self.process.is_some_and(|process| process.pid == pid)
    }

    pub fn is_of_this_boot(&self) -> bool {
        self.epoch == processes::epoch()
    }

    /// The steps that made the run as long as it was: the last to end, and back through what each waited for longest.
    pub fn critical_path(&self) -> Vec<&str> {
        let latest = |names: Vec<&String>| {
            let ends = names.into_iter().filter_map(|name| self.steps.get_key_value(name));
            ends.filter_map(|(name, step)| Some((step.started_ms? + step.duration_ms, step.started_ms, name)))
                .max()
                .map(|(.., name)| name.as_str())
        };
        let back = std::iter::successors(latest(self.steps.keys().collect()), |name| {
            latest(self.steps[*name].waited_for.iter().collect())
        });
        let mut path: Vec<&str> = back.take(self.steps.len()).collect();
        path.reverse();
        path
    }
}
