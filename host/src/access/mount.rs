//! The `mount` import, apart from formatting. The rules that keep data safe are here, out of any plugin's hands.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::Arc;

use super::resolve::{Follow, Place, locate};
use super::volume::is_kernel_name;
use super::write::Wanted;
use super::{Access, fstab};
use crate::error::{Error, IoContext, Result, optional};
use crate::grants::{Grants, MountGrant, Use, mount_covers};
use crate::machine::{Directory, Disk, Filesystem, Mount, MountPoint, Signature, Staged, Tag};
use crate::paths;
use crate::wit::mount::Mounted;

/// The record of the filesystem that the step last mounted from each device name.
const MOUNTED: &str = "host-disks";

impl Access {
    pub async fn mount(&self, device: &str, at: &str, options: Vec<String>) -> Result<bool> {
        let grant = self.mount_grant(device, at, &options)?;
        let (disk, filesystem) = self.filesystem(&grant.device).await?;
        let lock = self.shared().lock("mounts".into()).await;
        let existing_mount = self.ensure_mounted(grant, &disk, &filesystem, options.clone())?;
        self.label_mount_root(&grant.at)?;
        self.forget_format(&disk)?;
        let has_changed = match &existing_mount {
            Some(mount) => self.update_mount_options(mount, &options)?,
            None if self.is_dry_run() => true,
            None => {
                self.log().changed(&format!("mounted {device} at {at}"));
                self.record_mount_options(&self.mount_point(&grant.at)?.path, hardened(options))?;
                true
            }
        };
        drop(lock);
        if existing_mount.is_none() && !filesystem.uuid.is_empty() {
            self.detect_clones(&filesystem).await?;
        }
        let mut known: BTreeMap<String, String> = self.records().load(MOUNTED)?.unwrap_or_default();
        known.insert(grant.device.clone(), filesystem.uuid);
        self.records().save(MOUNTED, &known)?;
        Ok(has_changed)
    }

    pub async fn mount_briefly(&self, device: &str, at: &str) -> Result<()> {
        let grant = self.mount_grant(device, at, &["ro".into()])?;
        let (disk, filesystem) = self.filesystem(&grant.device).await?;
        self.withhold_result(format_args!("mount {device} at {at} to read it"))?;
        let _held = self.shared().lock("mounts".into()).await;
        // If it is there already, a killed run left it.
        self.ensure_mounted(grant, &disk, &filesystem, vec!["ro".into(), "noexec".into()])?;
        self.brief_mounts.lock().unwrap().insert(grant.at.clone());
        Ok(())
    }

    pub async fn unmount(&self, at: &str) -> Result<()> {
        if !self.brief_mounts.lock().unwrap().remove(&paths::normal(at)?) {
            return Err(Error::denied(format!("denied: unmount {at}. A step ends only its own brief mounts")));
        }
        let _held = self.shared().lock("mounts".into()).await;
        self.machine().disks.unmount(&self.mount_point(at)?.path)
    }

    /// The caller holds the `mounts` lock. Returns the mount if the disk was mounted there already.
    fn ensure_mounted(
        &self,
        grant: &MountGrant,
        disk: &Disk,
        filesystem: &Filesystem,
        options: Vec<String>,
    ) -> Result<Option<Mount>> {
        let mut place = self.mount_point(&grant.at)?;
        let find_mount =
            || self.machine().disks.mounts().map(|mounts| mounts.into_iter().rfind(|mount| mount.at == place.path));
        let mut mount = find_mount()?;
        if mount.as_ref().is_some_and(|mount| mount.kind == "autofs") {
            // An access triggers the automount. If that fails, the mount point is reported as occupied.
            let _ = place.enter().and_then(|directory| directory.list());
            mount = find_mount()?;
        }
        let mount = mount.filter(|mount| mount.is_of_disk(disk));
        if mount.is_none()
            && let Some(point) = self.prepare_point(&mut place, grant)?
        {
            let point = MountPoint { directory: &*point, path: &place.path };
            let mounted = self.machine().disks.mount(disk, &filesystem.kind, point, &hardened(options));
            mounted.map_err(|error| error.about(format_args!("{} at {}", grant.device, grant.at)))?;
        }
        Ok(mount)
    }

    pub async fn bind(&self, source: &str, at: &str) -> Result<bool> {
        let grant = self.mount_grant(source, at, &[])?;
        let from = self.reach(source, Use::Write, Follow::All)?;
        self.spare_state(&from)?;
        let directory = from.enter().cannot(format_args!("bind {source}"))?;
        let _held = self.shared().lock("mounts".into()).await;
        let mut place = self.mount_point(&grant.at)?;
        let identity = |place: &Place| place.stat().ok().flatten().map(|stat| (stat.device, stat.inode));
        if identity(&place) == identity(&from) {
            return Ok(false);
        }
        let Some(point) = self.prepare_point(&mut place, grant)? else { return Ok(true) };
        self.machine()
            .disks
            .bind(&*directory, MountPoint { directory: &*point, path: &place.path })
            .map_err(|error| error.about(format_args!("{source} at {at}")))?;
        self.log().changed(&format!("bound {source} at {at}"));
        Ok(true)
    }

    pub async fn persist(&self, device: &str, at: &str, options: Vec<String>) -> Result<bool> {
        let grant = self.mount_grant(device, at, &options)?;
        let (disk, filesystem) = self.filesystem(&grant.device).await?;
        if filesystem.uuid.is_empty() {
            return Err(Error::failed(format!("{device} has no UUID to list it by: set `persist: false`")));
        }
        let _held = self.shared().lock("mounts".into()).await;
        let point = self.mount_point(&grant.at)?;
        // The next boot mounts what is listed, and must hide nothing either.
        if !self.machine().disks.mounts()?.iter().any(|mount| mount.at == point.path) {
            self.check_vacant(&point, grant)?;
        }
        let mut line = None;
        if !self.has_equivalent_line(&disk, &filesystem.kind, &point.path, &options).await? {
            let source = self.choose_fstab_source(&grant.device, &disk, &filesystem).await?;
            line = Some(fstab::format_line(&source, &point.path, &filesystem.kind, &hardened(options)));
        }
        let listed = self.edit_fstab(|old| Ok(fstab::replace_own_line(old, &point.path, line.as_deref())))?;
        if listed && !self.is_dry_run() {
            self.log().changed(&format!("listed {at} in {}", fstab::PATH));
        }
        Ok(listed)
    }

    /// The caller holds the `mounts` lock. False if the edit changes nothing.
    pub(super) fn edit_fstab(&self, edit: impl FnOnce(&[u8]) -> Result<Vec<u8>>) -> Result<bool> {
        let old = self.machine().read_file(fstab::PATH)?.unwrap_or_default();
        let new = edit(&old)?;
        if new == old {
            return Ok(false);
        }
        let mut place =
            locate(self.machine(), fstab::PATH, Follow::All).cannot(format_args!("write {}", fstab::PATH))?;
        if self.is_dry_run() {
            return Ok(self.withholds(format_args!(
                "write {}{}",
                fstab::PATH,
                self.difference(&place, &mut &*new, 0o644)
            )));
        }
        let mut write = || {
            place.make_parents()?;
            let (staged, mut file) = Staged::file(place.directory.clone(), &place.name, &self.writer())?;
            file.write_all(&new)?;
            Wanted::default().replacing(place.stat()?, 0o644).apply(&*file)?;
            staged.commit_durably(&*file)
        };
        write().cannot(format_args!("write {}", fstab::PATH))?;
        Ok(true)
    }

    pub fn list_mounts(&self) -> Result<Vec<Mounted>> {
        let points = self.grants.mount.iter().map(|grant| Ok(self.mount_point(&grant.at)?.path));
        let points = points.collect::<Result<Vec<_>>>()?;
        let mounts = self.machine().disks.mounts()?.into_iter().filter(|mount| points.contains(&mount.at));
        Ok(mounts.map(|mount| Mounted { source: mount.source, at: mount.at, kind: mount.kind }).collect())
    }

    fn mount_grant(&self, device: &str, at: &str, options: &[String]) -> Result<&MountGrant> {
        let (device, at) = (paths::normal(device)?, paths::normal(at)?);
        let asked = MountGrant { device, at, options: options.to_vec(), hide_files: false };
        let covering = self.grants.mount.iter().filter(|grant| mount_covers(grant, &asked));
        covering.max_by_key(|grant| grant.hide_files).ok_or_else(|| {
            let request = format!("mount {} at {}", asked.device, asked.at);
            Grants { mount: vec![asked], ..Grants::default() }.denial(request)
        })
    }

    async fn only_disk_with(&self, tag: Tag<'_>) -> Result<Option<String>> {
        let name = tag.get_value();
        let mut nodes = self.machine().disks.find(tag).await?;
        if nodes.len() > 1 {
            return Err(Error::failed(format!(
                "{} all hold the filesystem {name}: detach all but one",
                nodes.join(", ")
            )));
        }
        Ok(nodes.pop())
    }

    /// The disk that a name stands for. Once the step has mounted a filesystem from it, that is the
    /// disk with this filesystem, whatever the kernel calls it now.
    pub(super) async fn disk(&self, device: &str) -> Result<Option<Disk>> {
        let disks = &self.machine().disks;
        let mut named = disks.survey(&self.resolve_grant(device, Follow::All)?.path).await?;
        // Early in a boot, and in a container, no udev has made the link.
        if let (None, ("/dev/disk/by-label", label)) = (&named, paths::split(device))
            && let Some(node) = self.only_disk_with(Tag::Label(label)).await?
        {
            named = disks.survey(&node).await?;
        }
        if let (Some(preview), Some(disk)) = (&self.shared().preview, &named)
            && let Some(filesystem) = preview.formatted.lock().unwrap().get(&disk.id)
        {
            return Ok(Some(Disk { signature: Signature::Filesystem(filesystem.clone()), ..disk.clone() }));
        }
        let known: BTreeMap<String, String> = self.records().load(MOUNTED)?.unwrap_or_default();
        let Some(uuid) = known.get(device).filter(|uuid| !uuid.is_empty()) else { return Ok(named) };
        if matches!(&named, Some(Disk { signature: Signature::Filesystem(found), .. }) if found.uuid == *uuid) {
            return Ok(named);
        }
        // Another device with a cloned UUID holds other data.
        if !self.load_cloned_uuids()?.contains(uuid)
            && let Some(node) = self.only_disk_with(Tag::Uuid(uuid)).await?
        {
            self.log().warn(&format!("the filesystem {uuid} has moved from {device} to {node}, and is used there"));
            return disks.survey(&node).await;
        }
        if named.is_some() && is_kernel_name(device) {
            return Err(Error::transient(format!(
                "{device} is another disk now, and is left alone: the filesystem {uuid} that it held is not attached. \
                 To use a new disk, name it by its path under /dev/disk"
            )));
        }
        Ok(named)
    }

    pub(super) async fn attached(&self, device: &str) -> Result<Disk> {
        self.disk(device).await?.ok_or_else(|| Error::not_found(format!("there is no device {device}")))
    }

    async fn filesystem(&self, device: &str) -> Result<(Disk, Filesystem)> {
        let disk = self.attached(device).await?;
        match disk.signature.clone() {
            Signature::Filesystem(filesystem) => Ok((disk, filesystem)),
            _ => Err(Error::failed(format!("{device} holds no filesystem to mount"))),
        }
    }

    pub(super) fn mount_point(&self, at: &str) -> Result<Place> {
        let place = self.resolve_grant(at, Follow::All)?;
        fstab::check_point(&place.path)?;
        self.check_entry_replaceable(&place.path)?;
        match self.shared().protected.iter().find(|tree| paths::overlap(tree, &place.path)) {
            Some(tree) => Err(Error::denied(format!("denied: a mount at {at} would cover bootwright's own {tree}"))),
            None => Ok(place),
        }
    }

    pub(super) fn check_vacant(&self, point: &Place, grant: &MountGrant) -> Result<()> {
        let MountGrant { device, at, hide_files, .. } = grant;
        let mounts = self.machine().disks.mounts()?;
        if let Some(other) = mounts.iter().rfind(|mount| mount.at == point.path) {
            return Err(Error::failed(format!(
                "{} is mounted at {at} already, so {device} is left alone. Unmount it, or choose another mount point",
                other.source
            )));
        }
        if let Some(child) = mounts.iter().find(|mount| paths::within(&mount.at, &point.path)) {
            return Err(Error::failed(format!(
                "mounting {device} at {at} would hide the mount of {} at {}. Unmount that, and mount it after this one",
                child.source, child.at
            )));
        }
        let entries =
            optional(point.enter().and_then(|directory| directory.list())).cannot(format_args!("list {at}"))?;
        match entries.unwrap_or_default().first() {
            Some((name, _)) if !hide_files => Err(Error::failed(format!(
                "mounting {device} would hide the files in {at}, such as {name}. Move them, or set `hide-files: true`"
            ))),
            _ => Ok(()),
        }
    }

    /// `None` in a dry run.
    fn prepare_point(&self, point: &mut Place, grant: &MountGrant) -> Result<Option<Arc<dyn Directory>>> {
        self.check_vacant(point, grant)?;
        if self.withholds_at(point, format_args!("mount {} at {}", grant.device, grant.at)) {
            return Ok(None);
        }
        let made = self.create_directory(point, Wanted::default()).and_then(|()| point.enter());
        made.map(Some).cannot(format_args!("make the mount point {}", grant.at))
    }
}

pub(super) fn hardened(mut options: Vec<String>) -> Vec<String> {
    for (default, opposite) in [("nosuid", "suid"), ("nodev", "dev")] {
        if !options.iter().any(|option| option == default || option == opposite) {
            options.push(default.into());
        }
    }
    // mount(8) would read it as `suid,dev`, undoing what came before.
    options.retain(|option| option != "defaults");
    options
}
