//! A step's only way to the machine. Each effect is judged here, above the seam, and then done.

mod accounts;
mod claims;
mod deadline;
mod download;
mod format;
mod fs;
pub mod fstab;
#[cfg(test)]
mod fuzz;
mod http;
mod kernel;
mod lines;
mod liveness;
mod mount;
mod parents;
mod placeholder;
mod preview;
mod private_data;
mod process;
mod protection;
mod remount;
mod removal;
mod resolve;
mod rollback;
mod search_path;
mod service;
mod store;
mod volume;
mod write;
mod write_conflicts;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use self::deadline::Deadline;
pub use self::download::Editor;
pub use self::http::is_transient;
pub use self::liveness::Ensured;
use self::preview::{Doubt, Preview};
pub use self::process::find_program;
pub use self::protection::{ExternalStep, InputKind, Protection};
pub use self::removal::get_removal_order;
pub use self::resolve::{Follow, locate};
use crate::error::{Error, Result};
use crate::events::StepLog;
use crate::grants::{Grants, RequestedGrants};
use crate::inventory::{Inventory, Resource};
use crate::machine::Machine;
use crate::state::State;

/// What all the steps of a run share.
pub struct Shared {
    pub machine: Machine,
    pub state: State,
    pub inventory: Inventory,
    /// Held while a fragment or a shared file is compared, changed and entered into the inventory.
    file_claims: Mutex<()>,
    /// Trees that no grant reaches, by their real paths.
    pub protected: Vec<String>,
    /// Trees that an outside step may write, by name and by real path. No grant follows a link below one.
    /// A link that is such a tree can only have been made to lead into that step's own grants.
    pub outside_writes: Vec<String>,
    pub protection: Protection,
    pub write_claims: write_conflicts::WriteClaims,
    pub downloads: download::Registry,
    /// Present in a dry run.
    preview: Option<Preview>,
    kernel_settings: kernel::AppliedSettings,
    /// Whatever needs more than one call to stay true is done under a named lock.
    locks: Mutex<HashMap<String, Arc<tokio::sync::Mutex<()>>>>,
}

impl Shared {
    /// A state that is only to be read makes the run a dry one.
    pub fn new<'a>(
        machine: Machine,
        state: State,
        protected: &[&str],
        outside_writes: impl Iterator<Item = &'a String>,
    ) -> Self {
        let real = |path: &str| locate(&machine, path, Follow::All).map_or_else(|_| path.into(), |place| place.path);
        let protected = protected.iter().map(|path| real(path)).collect();
        let outside_writes = outside_writes.flat_map(|path| [path.clone(), real(path)]).collect();
        let preview = state.is_read_only().then(Preview::default);
        Self {
            machine,
            inventory: Inventory::new(&state),
            file_claims: Mutex::default(),
            state,
            protected,
            outside_writes,
            protection: Protection::default(),
            write_claims: write_conflicts::WriteClaims::default(),
            preview,
            kernel_settings: Mutex::default(),
            locks: Mutex::default(),
            downloads: Default::default(),
        }
    }

    pub fn get_step_records(&self, step: &str) -> State {
        self.state.of_step(&self.inventory.get_unique_name(step))
    }

    pub async fn lock(&self, name: String) -> tokio::sync::OwnedMutexGuard<()> {
        let lock = {
            let mut locks = self.locks.lock().unwrap();
            locks.retain(|_, lock| Arc::strong_count(lock) > 1);
            locks.entry(name).or_default().clone()
        };
        lock.lock_owned().await
    }
}

/// One round of one step.
pub struct Round {
    pub shared: Arc<Shared>,
    pub log: StepLog,
    pub deadline: Deadline,
    /// The latest time that a response's `Retry-After` has named.
    retry_at: Mutex<Option<tokio::time::Instant>>,
    /// The services that it has ensured.
    pub services: Mutex<HashMap<String, Ensured>>,
    deployments: Mutex<BTreeMap<String, rollback::Deployment>>,
    /// The mounts that it no longer declares, and that were in use.
    pub busy_mounts: Mutex<Vec<Resource>>,
    doubt: Doubt,
    /// What a program that is still running last wrote to its standard error, for a time-out to quote.
    complaint: Mutex<String>,
    /// A program has run, and what it wrote may not be on the disks yet.
    unflushed: AtomicBool,
}

impl Round {
    pub fn start(shared: Arc<Shared>, log: StepLog, timeout: Option<std::time::Duration>) -> Arc<Self> {
        Self::until(shared, log, Deadline::start(timeout))
    }

    /// One that a download outlasts for as long as it keeps moving.
    pub fn patient(shared: Arc<Shared>, log: StepLog, patience: std::time::Duration) -> Arc<Self> {
        Self::until(shared, log, Deadline::movable(patience))
    }

    fn until(shared: Arc<Shared>, log: StepLog, deadline: Deadline) -> Arc<Self> {
        Arc::new(Self {
            shared,
            log,
            deadline,
            retry_at: Mutex::default(),
            services: Mutex::default(),
            deployments: Mutex::default(),
            busy_mounts: Mutex::default(),
            doubt: Doubt::default(),
            complaint: Mutex::default(),
            unflushed: false.into(),
        })
    }

    /// Comes before a record of the step's progress, which must not outlive a power cut that its programs' work does not.
    pub fn flush_programs(&self) {
        if self.unflushed.swap(false, Relaxed) {
            self.shared.machine.disks.flush();
        }
    }

    /// Ends the work at the deadline, quoting what the step last said it was doing.
    pub async fn bounded<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            result = work => result,
            () = self.doubt.gave_up.notified() => Err(Error::failed("a dry run does not wait")),
            () = self.deadline.passed() => {
                let doing = self.log.latest_progress();
                let doing = if doing.is_empty() { ". Raise `timeout` if it needs longer".into() } else { format!(", {doing}") };
                let complaint = self.complaint.lock().unwrap();
                Err(Error::transient(format!("timed out after {}{doing}{complaint}", humantime::format_duration(self.deadline.limit()))))
            }
        }
    }
}

/// One call of a plugin, with what it holds.
pub struct Access {
    pub round: Arc<Round>,
    grants: Grants,
    /// A granted path may be a link, so what is opened must lie within the ceiling too.
    ceiling: Option<Arc<Grants>>,
    /// Set if the caller is an external step.
    external: std::sync::OnceLock<ExternalStep>,
    /// Only `run` may store anything.
    may_remember: bool,
    /// Set when a path was refused, which in `grants` means "ask me again".
    pub path_denied: AtomicBool,
    pub requested_grants: RequestedGrants,
    /// The mount points that it may unmount.
    brief_mounts: Mutex<HashSet<String>>,
}

impl Access {
    fn new(round: Arc<Round>, grants: Grants, ceiling: Option<Arc<Grants>>, may_remember: bool) -> Arc<Self> {
        Arc::new(Self {
            round,
            grants,
            ceiling,
            external: std::sync::OnceLock::new(),
            may_remember,
            path_denied: false.into(),
            requested_grants: RequestedGrants::default(),
            brief_mounts: Mutex::default(),
        })
    }

    pub fn for_run(round: Arc<Round>, grants: Grants, ceiling: Option<Arc<Grants>>) -> Arc<Self> {
        Self::new(round, grants, ceiling, true)
    }

    /// For `describe` and `grants`, which may read what was granted so far and do nothing else.
    pub fn for_deciding(round: Arc<Round>, so_far: &Grants, ceiling: Option<Arc<Grants>>) -> Arc<Self> {
        Self::new(round, so_far.reading_only(), ceiling, false)
    }

    /// Whether both what was asked for and the ceiling say so.
    fn all_layers(&self, holds: impl Fn(&Grants) -> bool) -> bool {
        holds(&self.grants) && self.ceiling.as_deref().is_none_or(holds)
    }

    fn shared(&self) -> &Shared {
        &self.round.shared
    }

    fn machine(&self) -> &Machine {
        &self.shared().machine
    }

    pub fn log(&self) -> &StepLog {
        &self.round.log
    }

    /// The step's own records.
    fn records(&self) -> State {
        self.shared().get_step_records(&self.log().step)
    }

    /// Names the step's temporary files, apart from those of other steps and of runs with other state.
    fn writer(&self) -> String {
        format!("{}/{}", self.shared().state.top().display(), self.log().step)
    }

    /// Does work that waits on a disk, away from the threads that run plugins.
    pub async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let access = self.clone();
        // A deadline or a signal cannot stop it, so neither the step's next round nor another run may begin meanwhile.
        let held = (self.shared().lock(format!("work {}", self.log().step)).await, self.shared().state.held());
        let guarded = move || {
            let _held = held;
            work(&access)
        };
        tokio::task::spawn_blocking(guarded).await.map_err(Error::failed)?
    }
}
