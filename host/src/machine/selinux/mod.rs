//! SELinux labels for new files. The kernel labels a temporary file by its directory, and a rename changes no label,
//! so the label for the final path is looked up in the policy and set explicitly, as `restorecon` would.

mod file_contexts;

use std::ffi::CStr;
use std::fs;
use std::io;
use std::os::fd::BorrowedFd;
use std::sync::LazyLock;

use rustix::fs::{self as sys, StatVfsMountFlags, XattrFlags};
use rustix::io::Errno;
use rustix::process::geteuid;

use super::metadata::get_attribute;
use super::real::descriptor_path;
use super::{Directory, File, FileKind};
use crate::error::optional;
use crate::paths;

pub(super) const ATTRIBUTE: &CStr = c"security.selinux";

/// As in libselinux, a read-only selinuxfs, such as a container has, counts as disabled.
pub fn is_enabled() -> bool {
    static ENABLED: LazyLock<bool> = LazyLock::new(|| {
        sys::statvfs("/sys/fs/selinux/enforce").is_ok_and(|mount| !mount.f_flag.contains(StatVfsMountFlags::RDONLY))
    });
    *ENABLED
}

/// Returns the attribute value that the policy gives to `name` in `directory`.
fn find_default_label(directory: &dyn Directory, name: &str, kind: FileKind) -> io::Result<Option<Vec<u8>>> {
    if !is_enabled() {
        return Ok(None);
    }
    // A simulated directory has no descriptor.
    let Ok(link) = descriptor_path(directory) else { return Ok(None) };
    let path = paths::join(&fs::read_link(link)?.to_string_lossy(), name);
    Ok(file_contexts::find_context(&path, kind)?.map(|context| format!("{context}\0").into_bytes()))
}

/// Gives `file` the policy's label for `name` in `directory`.
pub(super) fn apply_default_label(file: &dyn File, directory: &dyn Directory, name: &str) -> io::Result<()> {
    if let Some(descriptor) = file.get_descriptor().filter(|_| is_enabled())
        && let Some(label) = find_default_label(directory, name, file.stat()?.kind)?
    {
        set_label(descriptor, &label)?;
    }
    Ok(())
}

/// Gives the symbolic link `temporary_name` the policy's label for `name`.
pub(super) fn apply_default_link_label(directory: &dyn Directory, temporary_name: &str, name: &str) -> io::Result<()> {
    let Some(label) = find_default_label(directory, name, FileKind::Link)? else { return Ok(()) };
    let path = format!("{}/{temporary_name}", descriptor_path(directory)?);
    check_relabel_result(sys::lsetxattr(path, ATTRIBUTE, &label, XattrFlags::empty()), &label)
}

/// Labels the root of the filesystem mounted at `name` and its `lost+found`, unless the root has a label already.
/// Returns whether it did.
pub fn label_mount_root(directory: &dyn Directory, name: &str) -> io::Result<bool> {
    let root = directory.open(name)?;
    let Some(descriptor) = root.get_descriptor() else { return Ok(false) };
    if get_label(descriptor)?.is_some() || sys::fstatvfs(descriptor)?.f_flag.contains(StatVfsMountFlags::RDONLY) {
        return Ok(false);
    }
    // The root comes last, since its label marks the work as done.
    let entered = directory.enter(name)?;
    if let Some(lost_and_found) = optional(entered.open("lost+found"))? {
        apply_default_label(&*lost_and_found, &*entered, "lost+found")?;
    }
    apply_default_label(&*root, directory, name)?;
    root.sync()?;
    Ok(get_label(descriptor)?.is_some())
}

/// The kernel reports the type `unlabeled_t` for a file that has no label.
pub(super) fn get_label(file: BorrowedFd<'_>) -> io::Result<Option<Vec<u8>>> {
    let is_labeled = |label: &Vec<u8>| !label.split(|byte| matches!(byte, b':' | 0)).any(|part| part == b"unlabeled_t");
    Ok(get_attribute(file, ATTRIBUTE)?.filter(is_labeled))
}

pub(super) fn set_label(file: BorrowedFd<'_>, label: &[u8]) -> io::Result<()> {
    if get_attribute(file, ATTRIBUTE)?.is_some_and(|current| current == label) {
        return Ok(());
    }
    check_relabel_result(sys::fsetxattr(file, ATTRIBUTE, label, XattrFlags::empty()), label)
}

fn check_relabel_result(result: Result<(), Errno>, label: &[u8]) -> io::Result<()> {
    match result {
        // A filesystem without labels, or one mounted with `context=`, has one label for all files.
        Ok(()) | Err(Errno::NOTSUP) => Ok(()),
        // An unprivileged user or a container may not relabel files, which then keep the kernel's label.
        Err(Errno::ACCESS | Errno::PERM) if !is_enabled() || !geteuid().is_root() => Ok(()),
        Err(error) => {
            let label = String::from_utf8_lossy(label);
            let message = format!("cannot set the SELinux label {}: {error}", label.trim_end_matches('\0'));
            Err(io::Error::new(error.kind(), message))
        }
    }
}
