//! Files, through the `*at` system calls.

use std::any::Any;
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use rustix::fs::{self as sys, AtFlags, FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::process::geteuid;

use crate::error::optional;
use crate::machine::{Directory, File, FileKind, Owner, Staged, Stat, metadata};

struct RealDirectory(OwnedFd);

pub fn open_directory(path: &Path) -> io::Result<Arc<dyn Directory>> {
    let fd = sys::open(path, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
    Ok(Arc::new(RealDirectory(fd)))
}

fn descriptor(directory: &dyn Directory) -> io::Result<&OwnedFd> {
    let real = (directory as &dyn Any).downcast_ref::<RealDirectory>();
    real.map(|real| &real.0).ok_or_else(|| Errno::XDEV.into())
}

/// A path to exactly this directory, for calls that take no descriptor.
pub fn descriptor_path(directory: &dyn Directory) -> io::Result<String> {
    Ok(format!("/proc/self/fd/{}", descriptor(directory)?.as_raw_fd()))
}

pub fn sync_directory(path: &Path) -> io::Result<()> {
    open_directory(path)?.sync()
}

/// Durably replaces one of the host's own files, unless it is right already. True if it wrote.
pub fn replace_file(path: &Path, bytes: &[u8], mode: u32) -> io::Result<bool> {
    if optional(fs::read(path))?.is_some_and(|old| old == bytes) && fs::metadata(path)?.mode() & 0o7777 == mode {
        return Ok(false);
    }
    let (directory, name) = split(path)?;
    let directory = make_directories(directory)?;
    // Only root can give a file to another user.
    let old = optional(directory.stat(name))?.filter(|old| old.kind == FileKind::File && geteuid().is_root());
    let (staged, mut file) = Staged::file(directory, name, "")?;
    file.write_all(bytes)?;
    metadata::set_mode_and_owner(&*file, Some(mode), old.map(|old| old.owner))?;
    staged.commit_durably(&*file)?;
    Ok(true)
}

fn split(path: &Path) -> io::Result<(&Path, &str)> {
    path.parent().zip(path.file_name().and_then(|name| name.to_str())).ok_or_else(|| Errno::INVAL.into())
}

pub fn make_directories(path: &Path) -> io::Result<Arc<dyn Directory>> {
    match optional(open_directory(path))? {
        Some(directory) => Ok(directory),
        None => split(path).and_then(|(parent, name)| make_directories(parent)?.enter_or_make(name, 0o755)),
    }
}

fn kind(file_type: FileType) -> FileKind {
    match file_type {
        FileType::RegularFile => FileKind::File,
        FileType::Directory => FileKind::Directory,
        FileType::Symlink => FileKind::Link,
        _ => FileKind::Other,
    }
}

fn convert(stat: sys::Stat) -> Stat {
    Stat {
        kind: kind(FileType::from_raw_mode(stat.st_mode)),
        size: stat.st_size as u64,
        mode: stat.st_mode & 0o7777,
        owner: Owner { uid: stat.st_uid, gid: stat.st_gid },
        modified: (stat.st_mtime.max(0) as u64).saturating_mul(1_000_000_000).saturating_add(stat.st_mtime_nsec),
        device: stat.st_dev,
        inode: stat.st_ino,
    }
}

fn utf8(name: &std::ffi::CStr) -> io::Result<String> {
    name.to_str().map(Into::into).map_err(|_| io::Error::other(format!("the name {name:?} is not UTF-8")))
}

impl RealDirectory {
    fn open_at(&self, name: &str, flags: OFlags) -> io::Result<OwnedFd> {
        Ok(sys::openat(&self.0, name, flags | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::RUSR | Mode::WUSR)?)
    }

    fn open_file(&self, name: &str, access_mode: OFlags) -> io::Result<fs::File> {
        let plain = |stat: Stat| match stat.kind {
            FileKind::File | FileKind::Directory => Ok(()),
            _ => Err(io::Error::other("it is not a regular file")),
        };
        // Before, since opening a device is an effect; after, since the entry may have been swapped.
        plain(self.stat(name)?)?;
        let file = fs::File::from(self.open_at(name, access_mode | OFlags::NONBLOCK | OFlags::NOCTTY)?);
        plain(file.stat()?)?;
        Ok(file)
    }

    fn reopen(&self) -> io::Result<OwnedFd> {
        self.open_at(".", OFlags::RDONLY | OFlags::DIRECTORY)
    }
}

impl Directory for RealDirectory {
    fn stat(&self, name: &str) -> io::Result<Stat> {
        Ok(convert(sys::statat(&self.0, name, AtFlags::SYMLINK_NOFOLLOW)?))
    }

    fn enter(&self, name: &str) -> io::Result<Arc<dyn Directory>> {
        Ok(Arc::new(Self(self.open_at(name, OFlags::PATH | OFlags::DIRECTORY)?)))
    }

    fn list(&self) -> io::Result<Vec<(String, FileKind)>> {
        let mut entries = Vec::new();
        for entry in sys::Dir::new(self.reopen()?)? {
            let entry = entry?;
            let name = utf8(entry.file_name())?;
            match entry.file_type() {
                _ if name == "." || name == ".." => {}
                FileType::Unknown => entries.push((name.clone(), self.stat(&name)?.kind)),
                known => entries.push((name, kind(known))),
            }
        }
        Ok(entries)
    }

    fn read_link(&self, name: &str) -> io::Result<String> {
        utf8(&sys::readlinkat(&self.0, name, Vec::new())?)
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn File>> {
        Ok(Box::new(self.open_file(name, OFlags::RDONLY)?))
    }

    fn open_for_writing(&self, name: &str) -> io::Result<fs::File> {
        self.open_file(name, OFlags::WRONLY)
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn File>> {
        Ok(Box::new(fs::File::from(self.open_at(name, OFlags::RDWR | OFlags::CREATE | OFlags::EXCL)?)))
    }

    fn make_directory(&self, name: &str, mode: u32) -> io::Result<()> {
        Ok(sys::mkdirat(&self.0, name, Mode::from_raw_mode(mode & 0o755 | 0o700))?)
    }

    fn symlink(&self, name: &str, target: &str) -> io::Result<()> {
        Ok(sys::symlinkat(target, &self.0, name)?)
    }

    fn hard_link(&self, existing: &str, name: &str) -> io::Result<()> {
        Ok(sys::linkat(&self.0, existing, &self.0, name, AtFlags::empty())?)
    }

    fn rename(&self, name: &str, to: &dyn Directory, to_name: &str) -> io::Result<()> {
        Ok(sys::renameat(&self.0, name, descriptor(to)?, to_name)?)
    }

    fn rename_to_new(&self, name: &str, to_name: &str) -> io::Result<()> {
        Ok(sys::renameat_with(&self.0, name, &self.0, to_name, sys::RenameFlags::NOREPLACE)?)
    }

    fn remove_file(&self, name: &str) -> io::Result<()> {
        Ok(sys::unlinkat(&self.0, name, AtFlags::empty())?)
    }

    fn remove_directory(&self, name: &str) -> io::Result<()> {
        Ok(sys::unlinkat(&self.0, name, AtFlags::REMOVEDIR)?)
    }

    fn sync(&self) -> io::Result<()> {
        Ok(sys::fsync(self.reopen()?)?)
    }

    fn sync_filesystem(&self) -> io::Result<()> {
        Ok(sys::syncfs(self.reopen()?)?)
    }
}

impl File for fs::File {
    fn stat(&self) -> io::Result<Stat> {
        Ok(convert(sys::fstat(self)?))
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        FileExt::read_at(self, buffer, offset)
    }

    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        FileExt::write_all_at(self, bytes, offset)
    }

    fn set_modified(&self, time: u64) -> io::Result<()> {
        fs::File::set_modified(self, UNIX_EPOCH + Duration::from_nanos(time))
    }

    fn set_mode(&self, mode: u32) -> io::Result<()> {
        self.set_permissions(Permissions::from_mode(mode))
    }

    fn set_owner(&self, owner: Owner) -> io::Result<()> {
        std::os::unix::fs::fchown(self, Some(owner.uid), Some(owner.gid))
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_all()
    }

    fn get_descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.as_fd())
    }
}
