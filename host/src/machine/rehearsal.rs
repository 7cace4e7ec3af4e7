//! What a throwaway machine cannot have for real. Every disk is there and starts blank, and the
//! kernel takes any setting.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;

use super::{Directory, Disk, Disks, Filesystem, Kernel, Mount, MountPoint, Signature, Tag};
use crate::error::Result;

/// What was not real, for the report.
pub type Simulated = Arc<Mutex<Vec<String>>>;

pub struct RehearsalDisks {
    real: Box<dyn Disks>,
    simulated: Simulated,
    disks: Mutex<HashMap<String, Disk>>,
    mounts: Mutex<Vec<Mount>>,
}

impl RehearsalDisks {
    pub fn new(real: Box<dyn Disks>, simulated: Simulated) -> Self {
        Self { real, simulated, disks: Mutex::default(), mounts: Mutex::default() }
    }

    fn note(&self, text: String) {
        self.simulated.lock().unwrap().push(text);
    }
}

#[async_trait]
impl Disks for RehearsalDisks {
    async fn survey(&self, device: &str) -> Result<Option<Disk>> {
        let mut disks = self.disks.lock().unwrap();
        let id = u64::MAX - disks.len() as u64;
        let blank = || Disk { node: device.into(), id, signature: Signature::Zeros };
        Ok(Some(disks.entry(device.into()).or_insert_with(blank).clone()))
    }

    async fn find(&self, _: Tag<'_>) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn format(&self, disk: &Disk, kind: &str, _: &[String]) -> Result<()> {
        let signature = Signature::Filesystem(Filesystem::made_up(kind, &disk.node));
        self.disks.lock().unwrap().insert(disk.node.clone(), Disk { signature, ..disk.clone() });
        self.note(format!("the disk {}, blank at first, and its format as {kind}", disk.node));
        Ok(())
    }

    fn mounts(&self) -> Result<Vec<Mount>> {
        Ok(self.mounts.lock().unwrap().clone())
    }

    fn mount(&self, disk: &Disk, kind: &str, at: MountPoint<'_>, options: &[String]) -> Result<()> {
        let at = at.path.to_owned();
        self.note(format!("the mount of {} at {at}, which is a plain directory", disk.node));
        self.mounts.lock().unwrap().push(Mount::create_stub(&disk.node, &at, kind, disk.id, options));
        Ok(())
    }

    fn unmount(&self, at: &str) -> Result<()> {
        self.mounts.lock().unwrap().retain(|mount| mount.at != at);
        Ok(())
    }

    fn bind(&self, source: &dyn Directory, at: MountPoint<'_>) -> Result<()> {
        self.real.bind(source, at)
    }
}

const SWAP_OFF: &str = "turning swap off";

pub struct RehearsalKernel {
    simulated: Simulated,
    settings: Mutex<HashMap<String, String>>,
}

impl RehearsalKernel {
    pub fn new(simulated: Simulated) -> Self {
        Self { simulated, settings: Mutex::default() }
    }

    /// True the first time.
    fn note(&self, text: String) -> bool {
        let mut notes = self.simulated.lock().unwrap();
        let new = !notes.contains(&text);
        notes.extend(new.then_some(text));
        new
    }
}

#[async_trait]
impl Kernel for RehearsalKernel {
    fn setting(&self, path: &str) -> Option<String> {
        self.settings.lock().unwrap().get(path).cloned()
    }

    fn set(&self, path: &str, value: &str) -> Result<()> {
        self.settings.lock().unwrap().insert(path.into(), value.into());
        self.note(format!("the kernel setting {path} = {value}"));
        Ok(())
    }

    async fn load_module(&self, name: &str) -> Result<bool> {
        Ok(self.note(format!("loading the kernel module {name}")))
    }

    fn has_module(&self, _: &str) -> bool {
        false
    }

    fn is_swapping(&self) -> Result<bool> {
        Ok(!self.simulated.lock().unwrap().iter().any(|note| note == SWAP_OFF))
    }

    async fn stop_swap(&self) -> Result<()> {
        self.note(SWAP_OFF.into());
        Ok(())
    }
}
