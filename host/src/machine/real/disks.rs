//! Block devices and mounts.

use std::ffi::CString;
use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use async_trait::async_trait;
use rustix::fs::CWD;
use rustix::mount::{MountFlags, MoveMountFlags, UnmountFlags};

use super::files::descriptor_path;
use super::programs::{RealPrograms, complaint};
use super::{mountinfo, survey};
use crate::error::{Error, IoContext, Result, optional};
use crate::jail::mounts;
use crate::machine::{Directory, Disk, Disks, Mount, MountPoint, Remains, Signature, Tag, is_userspace_option};

pub struct RealDisks(pub(super) RealPrograms);

#[async_trait]
impl Disks for RealDisks {
    async fn survey(&self, device: &str) -> Result<Option<Disk>> {
        let action = format!("probe {device}, so it is left alone");
        let Some(metadata) = optional(fs::metadata(device)).cannot(&action)? else { return Ok(None) };
        if !metadata.file_type().is_block_device() {
            return Err(Error::failed(format!("{device} is not a block device")));
        }
        let size = match File::open(device).and_then(|mut file| file.seek(SeekFrom::End(0))) {
            // A node with nothing behind it yet.
            Ok(0) => return Ok(None),
            Err(cause) if cause.raw_os_error() == Some(libc::ENXIO) => return Ok(None),
            size => size.cannot(&action)?,
        };
        let id = metadata.rdev();
        let output = self.0.tool(&["blkid", "--probe", "--output", "export", device]).await?;
        let signed = match output.status {
            0 => survey::signature(&String::from_utf8_lossy(&output.stdout)),
            8 => Some(Signature::Other("it holds several conflicting signatures".into())),
            // blkid says the same of a device that it could not read, so this proves nothing yet.
            2 => None,
            _ => return Err(complaint("blkid", &output).about(format_args!("cannot {action}"))),
        };
        let signature = match signed {
            Some(signature) => signature,
            None => reading(device, move |device| survey::examine_unsigned(device, id, size)).await?,
        };
        Ok(Some(Disk { node: device.into(), id, signature }))
    }

    async fn find(&self, tag: Tag<'_>) -> Result<Vec<String>> {
        let (key, name) = match tag {
            Tag::Uuid(uuid) => ("UUID", uuid),
            Tag::Label(label) => ("LABEL", label),
            Tag::PartitionUuid(uuid) => ("PARTUUID", uuid),
            Tag::PartitionLabel(label) => ("PARTLABEL", label),
        };
        let token = format!("{key}={name}");
        let argv = ["blkid", "--cache-file", "/dev/null", "--output", "device", "--match-token", &token];
        let output = self.0.tool(&argv).await?;
        match output.status {
            0 | 2 => {
                let nodes = String::from_utf8_lossy(&output.stdout);
                Ok(nodes.lines().filter(|node| !survey::is_component(node)).map(Into::into).collect())
            }
            _ => Err(complaint("blkid", &output)),
        }
    }

    async fn format(&self, disk: &Disk, kind: &str, options: &[String]) -> Result<()> {
        let program = format!("mkfs.{kind}");
        let options = options.iter().map(String::as_str);
        let argv: Vec<&str> = [&*program, "-q"].into_iter().chain(options).chain([&*disk.node]).collect();
        self.0.tool_checked(&argv).await.map(drop)
    }

    fn identity(&self, disk: &Disk) -> Option<String> {
        survey::identity(disk.id)
    }

    async fn remains(&self, disk: &Disk) -> Result<Remains> {
        reading(&disk.node, survey::remains).await
    }

    fn flush(&self) {
        rustix::fs::sync();
    }

    fn mounts(&self) -> Result<Vec<Mount>> {
        let table = fs::read("/proc/self/mountinfo").cannot("list the mounts")?;
        Ok(mountinfo::parse_visible_mounts(&String::from_utf8_lossy(&table)))
    }

    fn mount(&self, disk: &Disk, kind: &str, at: MountPoint<'_>, options: &[String]) -> Result<()> {
        let (flags, data) = split_options(options);
        let mount = || -> io::Result<()> {
            Ok(rustix::mount::mount(&disk.node, descriptor_path(at.directory)?, kind, flags, &*CString::new(data)?)?)
        };
        mount()
            .cannot("mount")
            .map_err(|error| Error::failed(format!("{}. See the options and `dmesg`", error.message)))
    }

    fn remount(&self, at: &str, kept_options: &[String], options: &[String]) -> Result<()> {
        let ((flags, _), (_, data)) = (split_options(&[kept_options, options].concat()), split_options(options));
        rustix::mount::mount_remount(at, flags, data).map_err(|cause| {
            Error::failed(format!(
                "cannot remount {at} with the options {}: {cause}. See `dmesg`, or unmount it and run again",
                options.join(",")
            ))
        })
    }

    fn unmount_if_idle(&self, at: &str) -> Result<bool> {
        match rustix::mount::unmount(at, UnmountFlags::NOFOLLOW) {
            Err(rustix::io::Errno::BUSY) => Ok(false),
            result => result.map(|()| true).cannot(format_args!("unmount {at}")),
        }
    }

    fn unmount(&self, at: &str) -> Result<()> {
        // Lazily, since a program that another step is starting holds copies of our descriptors.
        let unmounted = rustix::mount::unmount(at, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW);
        unmounted.cannot(format_args!("unmount {at}"))
    }

    fn bind(&self, source: &dyn Directory, at: MountPoint<'_>) -> Result<()> {
        let bind = || -> io::Result<()> {
            let tree = mounts::clone_tree(File::open(descriptor_path(source)?)?, mounts::Permit::Data)?;
            let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_SYMLINKS;
            Ok(rustix::mount::move_mount(tree, "", CWD, descriptor_path(at.directory)?, flags)?)
        };
        bind().cannot("bind")
    }
}

async fn reading<T: Send + 'static>(
    device: &str,
    read: impl FnOnce(&str) -> io::Result<T> + Send + 'static,
) -> Result<T> {
    let node = device.to_owned();
    let found = tokio::task::spawn_blocking(move || read(&node)).await.map_err(Error::failed)?;
    found.cannot(format_args!("probe {device}, so it is left alone"))
}

/// The kernel's flags, and the text for the filesystem. Options for mount(8) and systemd are dropped.
fn split_options(options: &[String]) -> (MountFlags, String) {
    const FLAGS: [(&str, &str, MountFlags); 12] = [
        ("ro", "rw", MountFlags::RDONLY),
        ("nosuid", "suid", MountFlags::NOSUID),
        ("nodev", "dev", MountFlags::NODEV),
        ("noexec", "exec", MountFlags::NOEXEC),
        ("sync", "async", MountFlags::SYNCHRONOUS),
        ("dirsync", "nodirsync", MountFlags::DIRSYNC),
        ("noatime", "atime", MountFlags::NOATIME),
        ("nodiratime", "diratime", MountFlags::NODIRATIME),
        ("relatime", "norelatime", MountFlags::RELATIME),
        ("strictatime", "nostrictatime", MountFlags::STRICTATIME),
        ("lazytime", "nolazytime", MountFlags::LAZYTIME),
        ("nosymfollow", "symfollow", MountFlags::NOSYMFOLLOW),
    ];
    let (mut flags, mut data) = (MountFlags::empty(), Vec::new());
    for option in options {
        match FLAGS.iter().find(|(on, off, _)| option == on || option == off) {
            Some((on, _, flag)) => flags.set(*flag, option == on),
            None if is_userspace_option(option) => {}
            None => data.push(&**option),
        }
    }
    (flags, data.join(","))
}
