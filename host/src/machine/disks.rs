//! Block devices and mounts.

use async_trait::async_trait;
use sha2::{Digest, Sha256};

use super::Directory;
use crate::error::Result;
pub use crate::wit::mount::Filesystem;

/// What a block device was seen to hold.
#[derive(Clone)]
pub struct Disk {
    pub node: String,
    /// The device number, as in [`Mount::device`].
    pub id: u64,
    pub signature: Signature,
}

#[derive(Clone)]
pub enum Signature {
    Filesystem(Filesystem),
    /// Something else that is known, in words.
    Other(String),
    /// No signature, yet mounted, or held by a device or a program.
    Busy,
    /// No signature, yet not zeros.
    Noise,
    Zeros,
}

/// How far a disk's bytes are those that an mkfs leaves when it is cut off.
pub enum Remains {
    /// Its superblock says that it is still being made, and so it has never been mounted.
    InProgress {
        uuid: String,
        busy: bool,
    },
    /// Zeros where the superblock belongs and nearly everywhere else, and spare superblocks with these UUIDs.
    Sparse {
        spare_uuids: Vec<String>,
    },
    Other,
}

#[derive(Clone)]
pub struct Mount {
    pub source: String,
    pub at: String,
    pub kind: String,
    pub device: u64,
    /// It shows a directory of the filesystem other than its root, as a bind mount or a subvolume may.
    pub is_subdirectory: bool,
    /// As the kernel lists them, without `rw`.
    pub options: Vec<String>,
}

impl Mount {
    /// For a mount that is not real.
    pub fn create_stub(source: &str, at: &str, kind: &str, device: u64, options: &[String]) -> Self {
        let (source, at, kind) = (source.into(), at.into(), kind.into());
        Self { source, at, kind, device, is_subdirectory: false, options: options.to_vec() }
    }

    pub fn is_of_disk(&self, disk: &Disk) -> bool {
        // Each btrfs subvolume has an anonymous device number.
        if self.kind == "btrfs" && self.source == disk.node {
            return true;
        }
        self.device == disk.id && !self.is_subdirectory
    }
}

/// Whether only mount(8) and systemd interpret the option.
pub fn is_userspace_option(option: &str) -> bool {
    ["defaults", "nofail", "auto", "noauto", "_netdev", "nouser"].contains(&option)
        || ["x-", "X-", "comment="].iter().any(|prefix| option.starts_with(prefix))
}

/// What a filesystem is known by.
#[derive(Clone, Copy)]
pub enum Tag<'a> {
    Uuid(&'a str),
    Label(&'a str),
    PartitionUuid(&'a str),
    PartitionLabel(&'a str),
}

impl Tag<'_> {
    pub fn get_value(&self) -> &str {
        let (Self::Uuid(value) | Self::Label(value) | Self::PartitionUuid(value) | Self::PartitionLabel(value)) = self;
        value
    }
}

#[derive(Clone, Copy)]
pub struct MountPoint<'a> {
    pub directory: &'a dyn Directory,
    /// With no link in it.
    pub path: &'a str,
}

impl Filesystem {
    /// For a format that is not really done. The UUID derives from the device's name.
    pub fn made_up(kind: &str, device: &str) -> Self {
        Self { kind: kind.into(), uuid: uuid_text(&Sha256::digest(device)) }
    }
}

/// Of the first 16 bytes.
pub(super) fn uuid_text(bytes: &[u8]) -> String {
    [0..4, 4..6, 6..8, 8..10, 10..16].map(|part| hex::encode(&bytes[part])).join("-")
}

#[async_trait]
pub trait Disks: Send + Sync {
    /// `None` if no device is attached at this path.
    async fn survey(&self, device: &str) -> Result<Option<Disk>>;
    /// The paths of the attached devices that hold this filesystem.
    async fn find(&self, tag: Tag<'_>) -> Result<Vec<String>>;
    async fn format(&self, disk: &Disk, kind: &str, options: &[String]) -> Result<()>;
    /// What tells it from every other disk, under any name. `None` if nothing does, or if no format is ever cut off.
    fn identity(&self, _: &Disk) -> Option<String> {
        None
    }
    async fn remains(&self, _: &Disk) -> Result<Remains> {
        Ok(Remains::Other)
    }
    /// Waits until all that has been written is durable.
    fn flush(&self) {}
    /// Omits a mount that another hides.
    fn mounts(&self) -> Result<Vec<Mount>>;
    fn mount(&self, disk: &Disk, kind: &str, at: MountPoint<'_>, options: &[String]) -> Result<()>;
    /// Of `kept_options`, which the mount already has, only the kernel's flags are passed again.
    fn remount(&self, _at: &str, _kept_options: &[String], _options: &[String]) -> Result<()> {
        Ok(())
    }
    /// `at` has no link in it.
    fn unmount(&self, at: &str) -> Result<()>;
    fn bind(&self, source: &dyn Directory, at: MountPoint<'_>) -> Result<()>;
    /// As `unmount`, but a mount that is in use is kept, and gives false.
    fn unmount_if_idle(&self, at: &str) -> Result<bool> {
        self.unmount(at).map(|()| true)
    }
}
