//! Mounts that take protected paths out of a confined program's grants. All run inside the new root.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Mode, OFlags};
use rustix::mount::MountFlags;

use super::bindings::Bindings;
use super::mounts::{self, Permit};
use super::root;
use crate::error::{IoContext, Result, optional};
use crate::machine::Confinement;
use crate::paths;

/// In ascending order of strictness. Each makes the path a mount point, which cannot be renamed or removed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Restriction {
    /// For an ancestor of a protected path.
    Pinned,
    /// No entry of the directory can be created, removed or renamed. Existing entries stay writable.
    Sealed,
    ReadOnly,
}

pub fn protect_paths(confinement: &Confinement, bindings: &Bindings) -> Result<()> {
    for (path, restriction) in list_restrictions(confinement, bindings) {
        match restriction {
            Restriction::Pinned => rustix::mount::mount_bind_recursive(path, path).map_err(Into::into),
            Restriction::Sealed => seal_directory(path),
            Restriction::ReadOnly => mounts::bind_read_only(path),
        }
        .cannot(format_args!("protect {}", path.display()))?;
    }
    let proc_mounts = list_host_proc_mounts().cannot("read /proc/self/mountinfo")?;
    for hidden in confinement.hidden.iter().chain(&proc_mounts).filter(|hidden| Path::new(hidden).is_dir()) {
        mounts::tmpfs(hidden, c"mode=0", MountFlags::RDONLY).cannot(format_args!("hide {hidden}"))?;
    }
    Ok(())
}

/// Sorted with parents first. Creates missing directories that are needed as mount points.
fn list_restrictions<'a>(confinement: &'a Confinement, bindings: &Bindings) -> BTreeMap<&'a Path, Restriction> {
    let mut restrictions = BTreeMap::new();
    let mut restrict = |path: &'a Path, restriction: Restriction| {
        for ancestor in path.ancestors().filter(|ancestor| bindings.is_writable(ancestor)) {
            let strictest = restrictions.entry(ancestor).or_insert(Restriction::Pinned);
            if ancestor == path {
                *strictest = restriction.max(*strictest);
            }
        }
    };
    for hidden in confinement.hidden.iter().map(Path::new).filter(|path| bindings.is_writable(path)) {
        // The program has no more permissions than the launcher, so it cannot create what this cannot.
        if fs::create_dir_all(hidden).is_ok() {
            restrict(hidden, Restriction::Pinned);
        }
    }
    for path in confinement.protected.iter().map(Path::new).filter(|path| bindings.is_writable(path)) {
        let is_mountable = path.symlink_metadata().is_ok_and(|metadata| !metadata.is_symlink());
        if is_mountable {
            restrict(path, Restriction::ReadOnly);
        }
        if !is_mountable || confinement.seal_parents {
            // If this fails, the nearest existing ancestor is sealed instead.
            let _ = path.parent().map(fs::create_dir_all);
            if let Some(directory) = path.ancestors().skip(1).find(|ancestor| ancestor.is_dir()) {
                restrict(directory, Restriction::Sealed);
            }
        }
    }
    restrictions
}

fn seal_directory(directory: &Path) -> io::Result<()> {
    let writable = root::open_without_symlinks(directory)?;
    mounts::bind_read_only(directory)?;
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let bind_entry = || {
            let source = rustix::fs::openat(&writable, entry.file_name(), flags, Mode::empty())?;
            if FileType::from_raw_mode(rustix::fs::fstat(&source)?.st_mode) == FileType::Symlink {
                return Ok(());
            }
            let mount_point = root::open_without_symlinks(&entry.path())?;
            mounts::attach_to_descriptor(&mounts::clone_tree(source, Permit::Data)?, mount_point)
        };
        optional(bind_entry())?;
    }
    Ok(())
}

/// A granted directory may contain another mount of the host's /proc, as a chroot does.
fn list_host_proc_mounts() -> io::Result<Vec<String>> {
    let table = String::from_utf8_lossy_owned(fs::read("/proc/self/mountinfo")?);
    let proc_lines = table.lines().filter(|line| line.contains(" - proc "));
    let mount_points = proc_lines.filter_map(|line| line.split(' ').nth(4)).map(paths::unescape_field);
    Ok(mount_points.filter(|mount_point| !paths::within(mount_point, "/proc")).collect())
}

/// Covers each existing file or socket with a device node that cannot be opened.
pub fn mask_files(files: &[PathBuf]) -> Result<()> {
    for path in files {
        let mask_file = || {
            let file = root::open_without_symlinks(path)?;
            let file_type = FileType::from_raw_mode(rustix::fs::fstat(&file)?.st_mode);
            if matches!(file_type, FileType::CharacterDevice | FileType::Directory) {
                return Ok(());
            }
            let mask = mounts::clone_tree(root::open_path("/dev/null".as_ref())?, Permit::Reading)?;
            mounts::attach_to_descriptor(&mask, file)
        };
        if path.symlink_metadata().is_ok_and(|metadata| !metadata.is_symlink()) {
            optional(mask_file()).cannot(format_args!("mask {}", path.display()))?;
        }
    }
    Ok(())
}
