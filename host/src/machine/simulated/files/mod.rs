//! Files in memory, which fail as the kernel's do.

mod handle;
mod tree;

use std::any::Any;
use std::collections::BTreeMap;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

use rustix::io::Errno;

use self::handle::Handle;
pub use self::tree::Tree;
use super::ROOT;
use crate::machine::{Directory, File, FileKind, Owner, Stat};

const MAX_NAME: usize = 255;

/// Gives inodes and devices their numbers, and changes their times.
fn next_number() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(1_700_000_000_000_000_000);
    LAST.fetch_add(1, Relaxed)
}

struct Device {
    id: u64,
    free: AtomicU64,
}

struct Inode {
    number: u64,
    device: Arc<Device>,
    data: Mutex<Data>,
}

struct Data {
    kind: FileKind,
    mode: u32,
    owner: Owner,
    modified: u64,
    /// A file's content, or a link's target.
    bytes: Vec<u8>,
    /// How much of it counts against the device.
    charged: u64,
    entries: BTreeMap<String, Node>,
    /// The root of what is mounted here.
    cover: Option<Node>,
    /// The real file or directory that has yet to be read.
    unread: Option<PathBuf>,
}

#[derive(Clone)]
pub struct Node(Arc<Inode>);

impl Node {
    fn new(device: &Arc<Device>, kind: FileKind, mode: u32) -> Self {
        let (bytes, charged, entries, cover, unread) = Default::default();
        let data = Data { kind, mode, owner: ROOT, modified: next_number(), bytes, charged, entries, cover, unread };
        Self(Arc::new(Inode { number: next_number(), device: device.clone(), data: Mutex::new(data) }))
    }

    pub fn of(directory: &dyn Directory) -> io::Result<&Self> {
        (directory as &dyn Any).downcast_ref().ok_or_else(|| Errno::XDEV.into())
    }

    /// What cannot be read of a real directory is not shown.
    fn data(&self) -> MutexGuard<'_, Data> {
        let mut data = self.0.data.lock().unwrap();
        match data.unread.take() {
            Some(path) if data.kind == FileKind::File => data.bytes = std::fs::read(path).unwrap_or_default(),
            Some(path) => {
                for entry in std::fs::read_dir(path).into_iter().flatten().flatten() {
                    let (Ok(name), Ok(found)) = (entry.file_name().into_string(), entry.path().metadata()) else {
                        continue;
                    };
                    if found.is_dir() || found.is_file() {
                        let kind = if found.is_dir() { FileKind::Directory } else { FileKind::File };
                        let node = data
                            .entries
                            .entry(name)
                            .or_insert_with(|| Self::new(&self.0.device, kind, found.mode() & 0o755));
                        node.0.data.lock().unwrap().unread = Some(entry.path());
                    }
                }
            }
            None => {}
        }
        data
    }

    pub fn set(&self, mode: u32, owner: Owner) {
        let mut data = self.data();
        (data.mode, data.owner) = (mode, owner);
    }

    pub fn cover(&self, root: Option<Self>) {
        self.data().cover = root;
    }

    fn kind(&self) -> FileKind {
        self.0.data.lock().unwrap().kind
    }

    fn into_directory(self) -> io::Result<Self> {
        if self.kind() == FileKind::Directory { Ok(self) } else { Err(Errno::NOTDIR.into()) }
    }

    fn entry(&self, name: &str) -> io::Result<Self> {
        match name {
            "." => Ok(self.clone()),
            _ if name.len() > MAX_NAME => Err(Errno::NAMETOOLONG.into()),
            _ => self.data().entries.get(name).cloned().ok_or_else(|| Errno::NOENT.into()),
        }
    }

    /// Passes into what is mounted on it.
    fn child(&self, name: &str) -> io::Result<Self> {
        let entry = self.entry(name)?;
        let cover = entry.0.data.lock().unwrap().cover.clone();
        Ok(cover.unwrap_or(entry))
    }

    fn add(&self, name: &str, kind: FileKind, mode: u32) -> io::Result<Self> {
        self.insert(name, Self::new(&self.0.device, kind, mode))
    }

    fn insert(&self, name: &str, node: Self) -> io::Result<Self> {
        match self.data().entries.entry(name.into()) {
            _ if name.len() > MAX_NAME => Err(Errno::NAMETOOLONG.into()),
            std::collections::btree_map::Entry::Vacant(vacancy) if name != "." => Ok(vacancy.insert(node).clone()),
            _ => Err(Errno::EXIST.into()),
        }
    }

    /// Whether it may give up its name to a directory, or to something else.
    fn check_removable(&self, as_directory: bool) -> io::Result<()> {
        let data = self.data();
        match (data.kind == FileKind::Directory, as_directory) {
            (true, false) => Err(Errno::ISDIR.into()),
            (false, true) => Err(Errno::NOTDIR.into()),
            _ if data.cover.is_some() => Err(Errno::BUSY.into()),
            _ if !data.entries.is_empty() => Err(Errno::NOTEMPTY.into()),
            _ => Ok(()),
        }
    }

    fn remove(&self, name: &str, as_directory: bool) -> io::Result<()> {
        self.entry(name)?.check_removable(as_directory)?;
        self.data().entries.remove(name);
        Ok(())
    }

    /// Looks only at what has been read: `other` could not have been reached through the rest.
    fn holds(&self, other: &Self) -> bool {
        let children: Vec<Self> = self.0.data.lock().unwrap().entries.values().cloned().collect();
        Arc::ptr_eq(&self.0, &other.0) || children.iter().any(|child| child.holds(other))
    }

    fn metadata(&self) -> Stat {
        let Data { kind, mode, owner, modified, ref bytes, .. } = *self.data();
        Stat { kind, size: bytes.len() as u64, mode, owner, modified, device: self.0.device.id, inode: self.0.number }
    }
}

impl Drop for Inode {
    fn drop(&mut self) {
        self.device.free.fetch_add(self.data.get_mut().map_or(0, |data| data.charged), Relaxed);
    }
}

impl Directory for Node {
    fn stat(&self, name: &str) -> io::Result<Stat> {
        Ok(self.child(name)?.metadata())
    }

    fn enter(&self, name: &str) -> io::Result<Arc<dyn Directory>> {
        Ok(Arc::new(self.child(name)?.into_directory()?))
    }

    fn list(&self) -> io::Result<Vec<(String, FileKind)>> {
        Ok(self.data().entries.iter().map(|(name, node)| (name.clone(), node.kind())).collect())
    }

    fn read_link(&self, name: &str) -> io::Result<String> {
        let link = Some(self.child(name)?).filter(|node| node.kind() == FileKind::Link).ok_or(Errno::INVAL)?;
        Ok(String::from_utf8_lossy(&link.data().bytes).into())
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn File>> {
        match self.child(name)? {
            node if node.kind() == FileKind::Link => Err(io::Error::other("it is not a regular file")),
            node => Ok(Box::new(Handle { node, position: 0 })),
        }
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn File>> {
        Ok(Box::new(Handle { node: self.add(name, FileKind::File, 0o600)?, position: 0 }))
    }

    fn make_directory(&self, name: &str, mode: u32) -> io::Result<()> {
        self.add(name, FileKind::Directory, mode & 0o755 | 0o700).map(drop)
    }

    fn symlink(&self, name: &str, target: &str) -> io::Result<()> {
        self.add(name, FileKind::Link, 0o777).map(|link| link.data().bytes = target.into())
    }

    fn hard_link(&self, existing: &str, name: &str) -> io::Result<()> {
        let node = Some(self.entry(existing)?).filter(|node| node.kind() != FileKind::Directory).ok_or(Errno::PERM)?;
        self.insert(name, node).map(drop)
    }

    fn rename(&self, name: &str, to: &dyn Directory, to_name: &str) -> io::Result<()> {
        let (node, to) = (self.entry(name)?, Self::of(to)?);
        if self.0.device.id != to.0.device.id {
            return Err(Errno::XDEV.into());
        } else if node.holds(to) {
            return Err(Errno::INVAL.into());
        } else if node.data().cover.is_some() {
            return Err(Errno::BUSY.into());
        }
        match crate::error::optional(to.entry(to_name))? {
            Some(old) if Arc::ptr_eq(&old.0, &node.0) => return Ok(()),
            Some(old) => old.check_removable(node.kind() == FileKind::Directory)?,
            None => {}
        }
        to.data().entries.insert(to_name.into(), node);
        self.data().entries.remove(name);
        Ok(())
    }

    fn rename_to_new(&self, name: &str, to_name: &str) -> io::Result<()> {
        if self.entry(to_name).is_ok() { Err(Errno::EXIST.into()) } else { self.rename(name, self, to_name) }
    }

    fn remove_file(&self, name: &str) -> io::Result<()> {
        self.remove(name, false)
    }

    fn remove_directory(&self, name: &str) -> io::Result<()> {
        self.remove(name, true)
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }

    fn sync_filesystem(&self) -> io::Result<()> {
        Ok(())
    }
}
