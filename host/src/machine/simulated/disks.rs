//! Disks whose filesystems are trees in memory.

use std::collections::BTreeMap;
use std::sync::Mutex;

use async_trait::async_trait;
use tokio::time::Instant;

use super::files::{Node, Tree};
use super::{ROOT, World};
use crate::error::{Error, IoContext, Result};
use crate::machine::{Directory, Disk, Disks, Filesystem, Mount, MountPoint, Signature, Tag};

const FILESYSTEMS: [&str; 7] = ["ext2", "ext3", "ext4", "xfs", "btrfs", "vfat", "iso9660"];

struct Volume {
    disk: Disk,
    label: Option<String>,
    tree: Tree,
    attaches: Instant,
}

pub struct SimulatedDisks {
    volumes: Mutex<BTreeMap<String, Volume>>,
    /// Each with the directory that it covers.
    mounts: Mutex<Vec<(Mount, Node)>>,
}

impl SimulatedDisks {
    pub fn new(world: &World) -> Result<Self> {
        let mut volumes = BTreeMap::new();
        for (node, given) in &world.script.disks {
            let tree = Tree::new();
            world.write_all(&tree, &given.files, "/", ROOT)?;
            let signature = match given.holds.as_deref().unwrap_or(if given.files.is_empty() {
                "blank"
            } else {
                "ext4"
            }) {
                "blank" => Signature::Zeros,
                "noise" => Signature::Noise,
                kind if FILESYSTEMS.contains(&kind) => {
                    let made_up = Filesystem::made_up(kind, node);
                    Signature::Filesystem(Filesystem { uuid: given.uuid.clone().unwrap_or(made_up.uuid), ..made_up })
                }
                other => Signature::Other(format!("it holds {other}")),
            };
            let disk = Disk { node: node.clone(), id: tree.device(), signature };
            volumes.insert(
                node.clone(),
                Volume { disk, label: given.label.clone(), tree, attaches: world.start + given.attaches_after.0 },
            );
        }
        Ok(Self { volumes: Mutex::new(volumes), mounts: Mutex::default() })
    }

    fn attach(&self, root: Node, source: &str, kind: &str, at: MountPoint<'_>, options: &[String]) -> Result<()> {
        let device = root.stat(".").cannot("mount")?.device;
        let covered = Node::of(at.directory).cannot("mount")?.clone();
        covered.cover(Some(root));
        self.mounts.lock().unwrap().push((Mount::create_stub(source, at.path, kind, device, options), covered));
        Ok(())
    }

    fn with_volume<T>(&self, disk: &Disk, work: impl FnOnce(&mut Volume) -> T) -> Result<T> {
        self.volumes
            .lock()
            .unwrap()
            .get_mut(&disk.node)
            .map(work)
            .ok_or_else(|| Error::not_found(format!("there is no device {}", disk.node)))
    }
}

#[async_trait]
impl Disks for SimulatedDisks {
    async fn survey(&self, device: &str) -> Result<Option<Disk>> {
        let volumes = self.volumes.lock().unwrap();
        Ok(volumes.get(device).filter(|volume| volume.attaches <= Instant::now()).map(|volume| volume.disk.clone()))
    }

    async fn find(&self, tag: Tag<'_>) -> Result<Vec<String>> {
        let has_tag = |volume: &&Volume| match (tag, &volume.disk.signature) {
            (Tag::Uuid(uuid), Signature::Filesystem(filesystem)) => filesystem.uuid == uuid,
            (Tag::Label(label), Signature::Filesystem(_)) => volume.label.as_deref() == Some(label),
            _ => false,
        };
        let volumes = self.volumes.lock().unwrap();
        Ok(volumes
            .values()
            .filter(|volume| volume.attaches <= Instant::now())
            .filter(has_tag)
            .map(|volume| volume.disk.node.clone())
            .collect())
    }

    async fn format(&self, disk: &Disk, kind: &str, _: &[String]) -> Result<()> {
        self.with_volume(disk, |volume| {
            volume.disk.signature = Signature::Filesystem(Filesystem::made_up(kind, &disk.node));
            if kind == "ext4" { volume.tree.0.make_directory("lost+found", 0o700).cannot("format") } else { Ok(()) }
        })?
    }

    fn mounts(&self) -> Result<Vec<Mount>> {
        Ok(self.mounts.lock().unwrap().iter().map(|(mount, _)| mount.clone()).collect())
    }

    fn mount(&self, disk: &Disk, kind: &str, at: MountPoint<'_>, options: &[String]) -> Result<()> {
        self.attach(self.with_volume(disk, |volume| volume.tree.0.clone())?, &disk.node, kind, at, options)
    }

    fn bind(&self, source: &dyn Directory, at: MountPoint<'_>) -> Result<()> {
        self.attach(Node::of(source).cannot("bind")?.clone(), "none", "none", at, &[])
    }

    fn unmount(&self, at: &str) -> Result<()> {
        self.mounts
            .lock()
            .unwrap()
            .extract_if(.., |(mount, _)| mount.at == at)
            .for_each(|(_, covered)| covered.cover(None));
        Ok(())
    }
}
