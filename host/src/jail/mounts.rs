//! Mounts as descriptors: copied while the old root is in sight, attached once it is not.

use std::fs;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;

use rustix::fs::{CWD, FileType};
use rustix::mount::{self, FsMountFlags, FsOpenFlags, MountAttrFlags, MountFlags, MoveMountFlags, OpenTreeFlags};

use super::root::open_without_symlinks;

#[derive(Clone, Copy, PartialEq)]
pub enum Permit {
    Reading,
    /// Reading and writing, but no device and no setuid.
    Data,
    /// Using a device, but not changing its node.
    Device,
}

/// A detached copy of the mounts at and below `source`.
pub fn clone_tree(source: impl AsFd, permit: Permit) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_RECURSIVE;
    let tree = mount::open_tree(source, "", flags | OpenTreeFlags::AT_EMPTY_PATH)?;
    let attr_set = libc::MOUNT_ATTR_NOSUID
        | if permit == Permit::Device { 0 } else { libc::MOUNT_ATTR_NODEV }
        | if permit == Permit::Data { 0 } else { libc::MOUNT_ATTR_RDONLY };
    set_attributes(&tree, attr_set, 0, libc::AT_RECURSIVE).map(|()| tree)
}

/// A detached, writable copy of the mount at `directory`, without the mounts below it.
pub fn clone_writable(directory: impl AsFd) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_EMPTY_PATH;
    let tree = mount::open_tree(directory, "", flags)?;
    set_attributes(&tree, 0, libc::MOUNT_ATTR_RDONLY, 0).map(|()| tree)
}

/// Leaves the mounts below `mount_point` as they are.
pub fn set_read_only(mount_point: &Path) -> io::Result<()> {
    set_attributes(&open_without_symlinks(mount_point)?, libc::MOUNT_ATTR_RDONLY, 0, 0)
}

/// Covers `path` with a read-only copy of itself.
pub fn bind_read_only(path: &Path) -> io::Result<()> {
    let original = open_without_symlinks(path)?;
    attach_to_descriptor(&clone_tree(&original, Permit::Reading)?, original)
}

fn set_attributes(tree: &OwnedFd, attr_set: u64, attr_clr: u64, flags: libc::c_int) -> io::Result<()> {
    // A copy of a shared mount is its peer, so a mount on the copy would also appear on the host.
    let attributes = libc::mount_attr { attr_set, attr_clr, propagation: libc::MS_PRIVATE, userns_fd: 0 };
    let flags = flags | libc::AT_EMPTY_PATH;
    // SAFETY: the path and the attributes outlive the call, which only reads them.
    let status = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            tree.as_raw_fd(),
            c"".as_ptr(),
            flags,
            &attributes,
            size_of_val(&attributes),
        )
    };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// A /proc for this PID namespace. The kernel gives one only while another is in full view.
pub fn new_proc() -> io::Result<OwnedFd> {
    let context = mount::fsopen("proc", FsOpenFlags::FSOPEN_CLOEXEC)?;
    mount::fsconfig_create(&context)?;
    let attributes =
        MountAttrFlags::MOUNT_ATTR_NOSUID | MountAttrFlags::MOUNT_ATTR_NODEV | MountAttrFlags::MOUNT_ATTR_NOEXEC;
    Ok(mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, attributes)?)
}

pub fn tmpfs(at: impl AsRef<Path>, options: &std::ffi::CStr, flags: MountFlags) -> io::Result<()> {
    Ok(mount::mount("tmpfs", at.as_ref(), "tmpfs", flags | MountFlags::NOSUID | MountFlags::NODEV, options)?)
}

pub fn attach_to_descriptor(tree: &OwnedFd, mount_point: impl AsFd) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(mount::move_mount(tree, "", mount_point, "", flags)?)
}

/// Makes the mount point if it is missing.
pub fn attach(tree: &OwnedFd, at: &Path) -> io::Result<()> {
    if !at.exists() {
        at.parent().map_or(Ok(()), fs::create_dir_all)?;
        match FileType::from_raw_mode(rustix::fs::fstat(tree)?.st_mode) {
            FileType::Directory => fs::create_dir(at)?,
            _ => drop(fs::File::create(at)?),
        }
    }
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_SYMLINKS;
    Ok(mount::move_mount(tree, "", CWD, at, flags)?)
}
