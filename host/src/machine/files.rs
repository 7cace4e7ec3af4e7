//! Files as handles. No call takes a path or follows a link, so what was judged is what is used.

use std::any::Any;
use std::io::{self, Read, Seek, Write};
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use super::{metadata, selinux};
pub use crate::wit::fs::FileKind;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner {
    pub uid: u32,
    pub gid: u32,
}

#[derive(Clone, Copy)]
pub struct Stat {
    pub kind: FileKind,
    pub size: u64,
    pub mode: u32,
    pub owner: Owner,
    /// Nanoseconds since 1970.
    pub modified: u64,
    pub device: u64,
    pub inode: u64,
}

/// Each `name` is one entry of this directory, or `.` for the directory itself.
pub trait Directory: Any + Send + Sync {
    fn stat(&self, name: &str) -> io::Result<Stat>;
    /// Fails with `NotADirectory` for anything else, a link to a directory included.
    fn enter(&self, name: &str) -> io::Result<Arc<dyn Directory>>;
    fn list(&self) -> io::Result<Vec<(String, FileKind)>>;
    fn read_link(&self, name: &str) -> io::Result<String>;
    /// Opens a regular file or a directory, to read it or to change its attributes.
    fn open(&self, name: &str) -> io::Result<Box<dyn File>>;
    /// Opens a regular file to overwrite it in place. Only a real machine has files that need this.
    fn open_for_writing(&self, _name: &str) -> io::Result<std::fs::File> {
        Err(io::ErrorKind::Unsupported.into())
    }
    /// Makes a file that did not exist, with mode 0600, open for reading and writing.
    fn create(&self, name: &str) -> io::Result<Box<dyn File>>;
    /// Others' and the group's right to write are left out of the mode.
    fn make_directory(&self, name: &str, mode: u32) -> io::Result<()>;
    fn symlink(&self, name: &str, target: &str) -> io::Result<()>;
    /// Gives the file `existing` a second name in this directory.
    fn hard_link(&self, existing: &str, name: &str) -> io::Result<()>;
    fn rename(&self, name: &str, to: &dyn Directory, to_name: &str) -> io::Result<()>;
    /// Within this directory. Fails if `to_name` is taken.
    fn rename_to_new(&self, name: &str, to_name: &str) -> io::Result<()>;
    fn remove_file(&self, name: &str) -> io::Result<()>;
    fn remove_directory(&self, name: &str) -> io::Result<()>;
    /// Makes the directory's entries durable.
    fn sync(&self) -> io::Result<()>;
    /// Makes all of its filesystem durable: cheaper than a sync for each of many files.
    fn sync_filesystem(&self) -> io::Result<()>;

    /// Enters a directory, first making it durably with this mode if it is missing.
    fn enter_or_make(&self, name: &str, mode: u32) -> io::Result<Arc<dyn Directory>> {
        // With its mode from the start: no later run would correct a parent that a killed one left.
        match self.make_directory(name, mode) {
            Ok(()) => {
                let created = self.open(name)?;
                metadata::set_mode_and_owner(&*created, Some(mode), None)?;
                selinux::apply_default_label(&*created, &*self.enter(".")?, name)?;
                self.sync()?;
            }
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            Err(error) => return Err(error),
        }
        self.enter(name)
    }
}

pub trait File: Read + Write + Seek + Send + Sync {
    fn stat(&self) -> io::Result<Stat>;
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize>;
    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
    /// In nanoseconds since 1970.
    fn set_modified(&self, time: u64) -> io::Result<()>;
    fn set_mode(&self, mode: u32) -> io::Result<()>;
    fn set_owner(&self, owner: Owner) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
    /// Returns `None` for a simulated file, which has no extended attributes or inode flags.
    fn get_descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }
}
