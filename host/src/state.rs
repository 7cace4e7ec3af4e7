//! The state directory: small records, each replaced atomically.
//!
//! ```text
//! v1/lock                   held for the length of a run, and not empty until it has ended
//! v1/last-run.json          what `status` shows
//! v1/instance               the last value of the plan's `instance`
//! v1/plans.json             each plan's identity, and the unique names of its steps
//! v1/inventory/PLAN.STEP    the resources that a step created
//! v1/steps/STEP/done        a finished `once` or `per-instance` step
//! v1/steps/STEP/host-*      what the host noted for the step
//! v1/steps/STEP/own-*       the plugin's private store
//! v1/services/NAME*         what a service was started with, and its process
//! v1/formats/DISK           a format that has begun
//! v1/cache/HASH, .crc32     compiled outside plugins
//! v1/cache/PIN.wasm, .json  fetched plugins, and their manifests
//! ```

use std::collections::HashMap;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Error, IoContext, Result, optional};
use crate::machine::{Staged, real};

pub const ROOT_STATE: &str = "/var/lib/bootwright";
const FORMAT: &str = "v1";
/// A run that was just killed, or a child that it was starting, holds the lock for a moment longer.
const LOCK_PATIENCE: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub struct State {
    top: PathBuf,
    directory: PathBuf,
    keeping: Keeping,
    hold: Arc<Mutex<Weak<Hold>>>,
}

/// The lock on the directory.
pub struct Hold(File);

impl Drop for Hold {
    fn drop(&mut self) {
        // If this fails, the next run only syncs for nothing.
        let _ = self.0.set_len(0);
    }
}

#[derive(Clone)]
enum Keeping {
    OnDisk,
    /// What is on the disk is read, and writes are dropped.
    ReadOnly,
    InMemory(Arc<Mutex<HashMap<PathBuf, Vec<u8>>>>),
}

impl State {
    /// Touches nothing.
    pub fn at(top: PathBuf) -> Self {
        Self { directory: top.join(FORMAT), top, keeping: Keeping::OnDisk, hold: Arc::default() }
    }

    /// For a simulated machine.
    pub fn in_memory() -> Self {
        Self { keeping: Keeping::InMemory(Arc::default()), ..Self::at(ROOT_STATE.into()) }
    }

    /// For a dry run.
    pub fn read_only(self) -> Self {
        Self { keeping: Keeping::ReadOnly, ..self }
    }

    pub fn is_read_only(&self) -> bool {
        matches!(self.keeping, Keeping::ReadOnly)
    }

    pub fn is_on_disk(&self) -> bool {
        matches!(self.keeping, Keeping::OnDisk)
    }

    fn memory(&self) -> Option<MutexGuard<'_, HashMap<PathBuf, Vec<u8>>>> {
        if let Keeping::InMemory(records) = &self.keeping { Some(records.lock().unwrap()) } else { None }
    }

    pub fn top(&self) -> &Path {
        &self.top
    }

    /// The records in a subdirectory.
    pub fn part(&self, name: &str) -> Self {
        Self { directory: self.directory.join(name), ..self.clone() }
    }

    pub fn of_step(&self, step: &str) -> Self {
        self.part("steps").part(step)
    }

    pub fn path(&self, key: &str) -> PathBuf {
        self.directory.join(key)
    }

    /// A share in the lock, if this process has it.
    pub fn held(&self) -> Option<Arc<Hold>> {
        self.hold.lock().unwrap().upgrade()
    }

    /// Makes the directory, and holds it until the last share is dropped.
    pub fn lock(&self) -> Result<Option<Arc<Hold>>> {
        let held = self.held();
        if held.is_some() || !self.is_on_disk() {
            return Ok(held);
        }
        let top = self.top.display();
        let making = DirBuilder::new().recursive(true).mode(0o700).create(&self.directory);
        making.cannot(format_args!("make the state directory {top}"))?;
        if !self.is_private() {
            return Err(Error::failed(format!(
                "other users can write to {}: make it yours with mode 0700, or choose another --state-dir",
                self.directory.display()
            )));
        }
        let file = File::options().append(true).create(true).open(self.path("lock"));
        let file = file.cannot(format_args!("open the lock in {top}"))?;
        let start = Instant::now();
        while let Err(refusal) = file.try_lock() {
            match refusal {
                TryLockError::WouldBlock if start.elapsed() < LOCK_PATIENCE => std::thread::sleep(LOCK_PATIENCE / 50),
                TryLockError::WouldBlock => {
                    return Err(Error::transient(format!(
                        "another run holds {top}: wait for it, or choose another --state-dir"
                    )));
                }
                TryLockError::Error(cause) => return Err(cause).cannot(format_args!("lock {top}")),
            }
        }
        // A killed run may have renamed a file and not synced it. This run would find it right, and record that.
        if file.metadata().is_ok_and(|found| found.len() > 0) {
            rustix::fs::sync();
        }
        file.set_len(1).cannot(format_args!("lock {top}"))?;
        let hold = Arc::new(Hold(file));
        *self.hold.lock().unwrap() = Arc::downgrade(&hold);
        Ok(Some(hold))
    }

    /// Whether only this user can have put anything here.
    pub fn is_private(&self) -> bool {
        let ours =
            |found: fs::Metadata| found.uid() == rustix::process::geteuid().as_raw() && found.mode() & 0o022 == 0;
        self.memory().is_none() && fs::symlink_metadata(self.top.join(FORMAT)).is_ok_and(ours)
    }

    pub fn read(&self, key: &str) -> Result<Option<Vec<u8>>> {
        let path = self.path(key);
        if let Some(records) = self.memory() {
            return Ok(records.get(&path).cloned());
        }
        optional(fs::read(&path)).cannot(format_args!("read {}", path.display()))
    }

    pub fn write(&self, key: &str, bytes: &[u8]) -> Result<()> {
        let path = self.path(key);
        if !self.is_on_disk() {
            self.memory().map(|mut records| records.insert(path, bytes.into()));
            return Ok(());
        }
        let write = || -> io::Result<()> {
            let first = !self.directory.exists();
            real::replace_file(&path, bytes, 0o600)?;
            // `lock` made the top directories without a sync, as most runs store nothing.
            if first {
                self.top.ancestors().take_while(|above| above.is_absolute()).try_for_each(real::sync_directory)?;
            }
            Ok(())
        };
        write().cannot(format_args!("write {}", path.display()))
    }

    pub fn remove(&self, key: &str) -> Result<()> {
        let path = self.path(key);
        if !self.is_on_disk() {
            self.memory().map(|mut records| records.remove(&path));
            return Ok(());
        }
        let removed = fs::remove_file(&path).and_then(|()| real::sync_directory(&self.directory));
        optional(removed).map(drop).cannot(format_args!("remove {}", path.display()))
    }

    pub fn load<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let damaged = |cause| {
            let path = self.path(key);
            Error::failed(format!("{} is damaged ({cause}): remove it to forget what it recorded", path.display()))
        };
        self.read(key)?.map(|bytes| serde_json::from_slice(&bytes).map_err(damaged)).transpose()
    }

    pub fn save<T: Serialize>(&self, key: &str, value: &T) -> Result<()> {
        self.write(key, &serde_json::to_vec(value).map_err(Error::failed)?)
    }

    /// For a record that is worth nothing after a power cut.
    pub fn save_unsynced<T: Serialize>(&self, key: &str, value: &T) -> Result<()> {
        if !self.is_on_disk() {
            return Ok(());
        }
        let write = || {
            let (staged, mut file) = Staged::file(real::make_directories(&self.directory)?, key, "")?;
            file.write_all(&serde_json::to_vec(value)?)?;
            staged.commit()
        };
        write().cannot(format_args!("write {}", self.path(key).display()))
    }

    /// The name and size of each record.
    pub fn sizes(&self) -> Vec<(String, u64)> {
        if let Some(records) = self.memory() {
            let name = |path: &Path| Some(path.strip_prefix(&self.directory).ok()?.to_str()?.into());
            return records.iter().filter_map(|(path, bytes)| Some((name(path)?, bytes.len() as u64))).collect();
        }
        let entries = fs::read_dir(&self.directory).into_iter().flatten().flatten();
        entries
            .filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry.metadata().ok()?.len())))
            .collect()
    }
}
