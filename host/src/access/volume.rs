//! How /etc/fstab identifies a volume: the source of a new line, and whether an existing line means the same volume.

use std::collections::BTreeSet;

use super::resolve::{Follow, locate};
use super::{Access, fstab};
use crate::error::{Error, Result};
use crate::machine::{Disk, Filesystem, Signature, Tag, is_userspace_option};
use crate::paths::{self, escape_field, unescape_field};

/// The record of the filesystem UUIDs that the step has seen on several devices at once.
const CLONES_RECORD: &str = "host-cloned-uuids";
/// Where udev names a device by its hardware, which a clone does not share.
const HARDWARE_LINKS: [&str; 2] = ["/dev/disk/by-id", "/dev/disk/by-path"];
/// Names that the kernel hands out in the order that it finds disks.
const KERNEL_NAMES: [&str; 9] = ["sd", "vd", "xvd", "hd", "nvme", "mmcblk", "loop", "nbd", "dm-"];

pub(super) fn is_kernel_name(device: &str) -> bool {
    let (directory, name) = paths::split(device);
    directory == "/dev" && KERNEL_NAMES.iter().any(|prefix| name.starts_with(prefix))
}

/// For a source such as `LABEL=data` or `/dev/disk/by-label/data`.
fn parse_tag(source: &str) -> Option<Tag<'_>> {
    let (kind, value) = match source.strip_prefix("/dev/disk/by-") {
        Some(rest) => rest.split_once('/')?,
        None => source.split_once('=')?,
    };
    match &*kind.to_ascii_lowercase() {
        "uuid" => Some(Tag::Uuid(value)),
        "label" => Some(Tag::Label(value)),
        "partuuid" => Some(Tag::PartitionUuid(value)),
        "partlabel" => Some(Tag::PartitionLabel(value)),
        _ => None,
    }
}

impl Access {
    /// The devices that hold `filesystem`, if there are several. From then on, its UUID identifies none of them.
    pub(super) async fn detect_clones(&self, filesystem: &Filesystem) -> Result<Vec<String>> {
        let nodes = self.machine().disks.find(Tag::Uuid(&filesystem.uuid)).await?;
        if nodes.len() < 2 {
            return Ok(Vec::new());
        }
        let mut cloned_uuids = self.load_cloned_uuids()?;
        cloned_uuids.insert(filesystem.uuid.clone());
        self.records().save(CLONES_RECORD, &cloned_uuids).map(|()| nodes)
    }

    pub(super) fn load_cloned_uuids(&self) -> Result<BTreeSet<String>> {
        Ok(self.records().load(CLONES_RECORD)?.unwrap_or_default())
    }

    /// The first field of a line for `disk`, which the plan calls `device`.
    pub(super) async fn choose_fstab_source(
        &self,
        device: &str,
        disk: &Disk,
        filesystem: &Filesystem,
    ) -> Result<String> {
        let (clones, uuid) = (self.detect_clones(filesystem).await?, &filesystem.uuid);
        // If `device` is a tag, udev has picked any one of the clones.
        if (!clones.is_empty() || self.load_cloned_uuids()?.contains(uuid))
            && parse_tag(device).is_none()
            && let Some(link) = self.find_stable_link(device, disk)
        {
            return Ok(escape_field(&link));
        }
        if clones.is_empty() {
            return Ok(format!("UUID={}", escape_field(uuid)));
        }
        Err(Error::failed(format!(
            "{} have the same filesystem UUID {uuid}, so {} cannot identify {device}. Name the device by its link in \
             /dev/disk/by-id, give one filesystem a new UUID (`tune2fs -U random`, `xfs_admin -U generate`), or set \
             `persist: false`",
            clones.join(" and "),
            fstab::PATH
        )))
    }

    fn find_stable_link(&self, device: &str, disk: &Disk) -> Option<String> {
        let mut candidates = Vec::from_iter((!is_kernel_name(device)).then(|| device.to_owned()));
        for directory in HARDWARE_LINKS {
            let entries = locate(self.machine(), directory, Follow::All).and_then(|resolved| resolved.enter()?.list());
            let names: BTreeSet<String> = entries.unwrap_or_default().into_iter().map(|(name, _)| name).collect();
            candidates.extend(names.iter().map(|name| paths::join(directory, name)));
        }
        candidates.into_iter().find(|link| self.resolve_path(link).is_some_and(|path| path == disk.node))
    }

    fn resolve_path(&self, path: &str) -> Option<String> {
        locate(self.machine(), path, Follow::All).ok().map(|resolved| resolved.path)
    }

    /// Whether a line that bootwright did not write mounts `disk` at `at` during boot. Fails if such a line has that
    /// mount point and does anything else.
    pub(super) async fn has_equivalent_line(
        &self,
        disk: &Disk,
        kind: &str,
        at: &str,
        options: &[String],
    ) -> Result<bool> {
        let content = self.machine().read_file(fstab::PATH)?.unwrap_or_default();
        let mut is_found = false;
        for entry in fstab::list_foreign_entries(&content) {
            // Only a path with the same last component is resolved: another could be on an unreachable server.
            let may_be_alias = paths::split(&entry.at).1 == paths::split(at).1
                || self.grants.mount.iter().any(|grant| grant.at == entry.at);
            if entry.at != at && !(may_be_alias && self.resolve_path(&entry.at).as_deref() == Some(at)) {
                continue;
            }
            let is_absent = |option: &str| !entry.options.contains(&option);
            let is_at_boot = is_absent("noauto")
                || !is_absent("x-systemd.automount")
                || options.iter().any(|option| option == "noauto");
            let has_kind = entry.kind.split(',').any(|listed| listed == kind || listed == "auto" || listed.is_empty());
            let defect = match self.count_named_devices(entry.source, disk).await? {
                0 => "is another device",
                2.. => "matches several devices",
                1 if !has_kind => "has another filesystem type there",
                1 if !is_at_boot => "has `noauto` there",
                1 => {
                    let is_missing = |option: &&String| is_absent(option) && !is_userspace_option(option);
                    if let Some(option) = options.iter().find(is_missing) {
                        self.log().warn(&format!("the line for {at} in {} lacks the option {option}", fstab::PATH));
                    }
                    is_found = true;
                    continue;
                }
            };
            return Err(Error::failed(format!(
                "{} mounts {} at {at}, on a line that bootwright did not write, and that source {defect}. Remove that \
                 line, or set `persist: false`",
                fstab::PATH,
                entry.source
            )));
        }
        Ok(is_found)
    }

    /// How many devices `source` names, or 0 if `disk` is not among them.
    async fn count_named_devices(&self, source: &str, disk: &Disk) -> Result<usize> {
        let source = unescape_field(source).replace(['"', '\''], "");
        let source = source.strip_prefix("ID=").map_or_else(|| source.clone(), |id| paths::join(HARDWARE_LINKS[0], id));
        let mut nodes = match parse_tag(&source) {
            Some(tag) => self.machine().disks.find(tag).await?,
            None => Vec::new(),
        };
        if nodes.is_empty() && source.starts_with('/') {
            nodes.extend(self.resolve_path(&source));
        }
        // blkid does not list a device that the plan names by a node of its own, or that a dry run would format.
        if let (true, Some(Tag::Uuid(uuid)), Signature::Filesystem(filesystem)) =
            (nodes.is_empty(), parse_tag(&source), &disk.signature)
        {
            return Ok(usize::from(uuid == filesystem.uuid));
        }
        for node in &nodes {
            let is_disk = *node == disk.node
                || self
                    .machine()
                    .disks
                    .survey(node)
                    .await
                    .is_ok_and(|found| found.is_some_and(|found| found.id == disk.id));
            if is_disk {
                return Ok(nodes.len());
            }
        }
        Ok(0)
    }
}
