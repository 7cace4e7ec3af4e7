//! File metadata: mode, owner, ACLs, extended attributes and inode flags, and how a replacement inherits them.

use std::ffi::CStr;
use std::io;
use std::os::fd::BorrowedFd;

use rustix::buffer::spare_capacity;
use rustix::fs::{self as sys, IFlags, XattrFlags};
use rustix::io::Errno;

use super::{Directory, File, FileKind, Owner, Stat, acl, selinux};
use crate::error::optional;

const SETGID: u32 = 0o2000;
const OWNER_WRITE: u32 = 0o200;
/// The kernel's limit on an attribute's value, and on a list of names.
const MAX_ATTRIBUTE_BYTES: usize = 64 << 10;

/// The first three belong to the old content; like setuid, capabilities must not pass to new content. The last is
/// XFS's alias of the access ACL.
const EXCLUDED_ATTRIBUTES: [&CStr; 4] =
    [c"security.capability", c"security.ima", c"security.evm", c"trusted.SGI_ACL_FILE"];
const INHERITED_FLAGS: IFlags =
    IFlags::COMPRESSED.union(IFlags::NOATIME).union(IFlags::NOCOW).union(IFlags::NODUMP).union(IFlags::SYNC);

/// A directory keeps its setgid bit under a new mode, as with chmod(1).
pub fn with_directory_setgid(mode: u32, current: &Stat) -> u32 {
    if current.kind == FileKind::Directory { mode | current.mode & SETGID } else { mode }
}

/// `None` leaves that attribute as it is.
pub fn set_mode_and_owner(file: &dyn File, mode: Option<u32>, owner: Option<Owner>) -> io::Result<()> {
    let current = file.stat()?;
    let owner = owner.filter(|owner| *owner != current.owner);
    if let Some(owner) = owner {
        file.set_owner(owner)?;
    }
    // chown clears setuid and setgid.
    match mode.map(|mode| with_directory_setgid(mode, &current)) {
        Some(mode) if mode != current.mode || owner.is_some() => file.set_mode(mode),
        _ => Ok(()),
    }
}

/// Returns the permission bits that give a file with no ACL no wider access than `file`, whose group bits may be a mask.
pub fn get_mode_without_acl(file: &dyn File) -> io::Result<u32> {
    let mode = file.stat()?.mode & 0o777;
    let Some(descriptor) = file.get_descriptor() else { return Ok(mode) };
    let acl = get_attribute(descriptor, acl::ACCESS_ATTRIBUTE)?;
    Ok(acl.map_or(mode, |acl| mode & (0o707 | acl::get_group_permissions(&acl) << 3)))
}

/// Returns the permissions that the default ACL of `directory` gives new entries, if it has one.
pub fn get_default_acl_mode(directory: &dyn Directory) -> Option<u32> {
    let opened = directory.open(".").ok()?;
    let acl = get_attribute(opened.get_descriptor()?, acl::DEFAULT_ATTRIBUTE).ok()??;
    Some(acl::get_mode(&acl))
}

/// Prepares `file` to become `name` in `directory`, and leaves its mode and owner as they are. It gets the ACL,
/// extended attributes, SELinux label and inode flags of the regular file there, or else the policy's label.
///
/// Returns whether anything but the label changed.
pub fn inherit(file: &dyn File, directory: &dyn Directory, name: &str) -> io::Result<bool> {
    let Some(descriptor) = file.get_descriptor() else { return Ok(false) };
    let old_file = match optional(directory.stat(name))? {
        Some(Stat { kind: FileKind::File, .. }) => optional(directory.open(name))?,
        _ => None,
    };
    let Some(old) = old_file.as_ref().and_then(|old| old.get_descriptor()) else {
        return selinux::apply_default_label(file, directory, name).map(|()| false);
    };
    let flags_changed = copy_flags(old, descriptor)?;
    match selinux::get_label(old)? {
        Some(label) => selinux::set_label(descriptor, &label)?,
        None => selinux::apply_default_label(file, directory, name)?,
    }
    let mode = file.stat()?.mode;
    let attributes_changed = copy_attributes(old, descriptor, mode)?;
    Ok(copy_acl(old, descriptor, mode)? || attributes_changed || flags_changed)
}

fn copy_flags(old: BorrowedFd<'_>, new: BorrowedFd<'_>) -> io::Result<bool> {
    // Not every filesystem has inode flags.
    let flags = sys::ioctl_getflags(old).unwrap_or(IFlags::empty());
    for (flag, description, letter) in [(IFlags::IMMUTABLE, "immutable", 'i'), (IFlags::APPEND, "append-only", 'a')] {
        if flags.contains(flag) {
            return Err(io::Error::other(format!("the file is {description}; run `chattr -{letter}` on it first")));
        }
    }
    let inherited = flags & INHERITED_FLAGS;
    // These flags are storage hints, and some cannot be set on a file that already has content.
    let set_flags = |current| sys::ioctl_setflags(new, current | inherited);
    Ok(!inherited.is_empty() && sys::ioctl_getflags(new).and_then(set_flags).is_ok())
}

/// The ACL is adapted to `mode` first, so that the new file is never more accessible than its mode says.
fn copy_acl(old: BorrowedFd<'_>, new: BorrowedFd<'_>, mode: u32) -> io::Result<bool> {
    match get_attribute(old, acl::ACCESS_ATTRIBUTE)? {
        Some(mut acl) => {
            acl::set_mode(&mut acl, mode);
            set_attribute(new, acl::ACCESS_ATTRIBUTE, &acl)
        }
        // The directory's default ACL would grant access that the old file did not.
        None if get_attribute(new, acl::ACCESS_ATTRIBUTE)?.is_some() => {
            sys::fremovexattr(new, acl::ACCESS_ATTRIBUTE)?;
            Ok(true)
        }
        None => Ok(false),
    }
}

fn copy_attributes(old: BorrowedFd<'_>, new: BorrowedFd<'_>, mode: u32) -> io::Result<bool> {
    let mut names = Vec::with_capacity(MAX_ATTRIBUTE_BYTES);
    match sys::flistxattr(old, spare_capacity(&mut names)) {
        Ok(_) | Err(Errno::NOTSUP) => {}
        Err(error) => return Err(error.into()),
    }
    let mut changed = false;
    for name in names.split_inclusive(|byte| *byte == 0).filter_map(|name| CStr::from_bytes_with_nul(name).ok()) {
        if EXCLUDED_ATTRIBUTES.contains(&name) || [acl::ACCESS_ATTRIBUTE, selinux::ATTRIBUTE].contains(&name) {
            continue;
        }
        let Some(value) = get_attribute(old, name)? else { continue };
        // Setting a `user.` attribute requires write permission.
        if mode & OWNER_WRITE == 0 {
            sys::fchmod(new, (mode | OWNER_WRITE).into())?;
        }
        changed |= set_attribute(new, name, &value)?;
        if mode & OWNER_WRITE == 0 {
            sys::fchmod(new, mode.into())?;
        }
    }
    Ok(changed)
}

pub(super) fn get_attribute(file: BorrowedFd<'_>, name: &CStr) -> io::Result<Option<Vec<u8>>> {
    let mut value = Vec::new();
    let read = sys::fgetxattr_query(file, name).and_then(|size| {
        value.reserve(size + 1);
        sys::fgetxattr(file, name, spare_capacity(&mut value))
    });
    match read {
        Ok(_) => Ok(Some(value)),
        Err(Errno::NODATA | Errno::NOTSUP) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

/// Returns whether the attribute changed.
fn set_attribute(file: BorrowedFd<'_>, name: &CStr, value: &[u8]) -> io::Result<bool> {
    if get_attribute(file, name)?.is_some_and(|current| current == value) {
        return Ok(false);
    }
    match sys::fsetxattr(file, name, value, XattrFlags::empty()) {
        Ok(()) => Ok(true),
        // The old file is then a mount point from another filesystem, and keeps its attributes by being overwritten.
        Err(Errno::NOTSUP) => Ok(false),
        Err(error) => Err(io::Error::new(error.kind(), format!("cannot preserve the attribute {name:?}: {error}"))),
    }
}
